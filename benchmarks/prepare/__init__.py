"""Lay out the training and evaluation data from the public corpora's own downloads. See docs/data.md."""

"""Readers and writers of annotations, manifests and tables."""

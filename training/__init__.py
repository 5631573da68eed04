"""Scripts that make the shipped weights. Run each from the root of the clone with `python -m`."""

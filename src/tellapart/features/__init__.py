"""Frame-level acoustic features."""

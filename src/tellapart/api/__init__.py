"""The public functions, one for each command, in modules by topic."""

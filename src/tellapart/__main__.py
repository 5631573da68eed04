"""`python -m tellapart`, for a machine whose scripts directory is not in PATH."""

from tellapart.cli import main

main()

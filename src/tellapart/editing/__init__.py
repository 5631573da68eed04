"""Turn a request of `fix` or of the review page into a stored correction, and report what it changed."""

"""Audio decoding, mixing and writing. No other package uses the codec libraries."""

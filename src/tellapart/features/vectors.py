"""Normalization, splitting and sampling of sequences of vectors."""

import numpy as np

from tellapart.records import Floats, Indices


def l2_normalize(vectors: Floats) -> Floats:
    """Scale `vectors` to unit L2 norm along the last axis. A zero vector stays zero."""
    normalized: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-12))
    return normalized


def split_windows(frames: Floats, window_frames: int) -> list[Floats]:
    """Split `frames` into windows of equal length, as close to `window_frames` as possible."""
    return np.array_split(frames, max(1, round(len(frames) / window_frames)))


def sample_evenly(total_count: int, sample_count: int) -> Indices:
    """Return the middle index of each of `sample_count` equal parts of `range(total_count)`."""
    return ((np.arange(sample_count) + 0.5) * total_count / sample_count).astype(np.intp)

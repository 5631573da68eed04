"""Interval arithmetic, and the conversion between seconds and frame or sample indices.

`Spans` is an array of shape (n, 2) holding start and end in seconds. All functions return spans that are sorted,
disjoint and non-empty.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Spans = NDArray[np.float64]
Mask = NDArray[np.bool_]

FRAME_RATE = 100
"""The default frame rate in Hz. Frame i covers i / 100 to (i + 1) / 100 s."""

_DECIMALS = 9  # far below one sample period, far above floating-point error


def seconds_to_index(seconds: ArrayLike, rate: float) -> NDArray[np.int64]:
    """Return the index of the nearest sample or frame boundary at `rate` Hz."""
    return np.asarray(np.rint(np.asarray(seconds, np.float64) * rate), np.int64)


def _to_spans(pairs: ArrayLike) -> Spans:
    return np.round(np.asarray(pairs, np.float64).reshape(-1, 2), _DECIMALS)


def union(*groups: ArrayLike, max_gap: float = 0.0) -> Spans:
    """Return the union of groups of (start, end) pairs, with gaps of up to `max_gap` seconds filled."""
    spans = np.concatenate([_to_spans(group) for group in (*groups, ())])
    spans = spans[spans[:, 1] > spans[:, 0]]
    if not len(spans):
        return spans
    spans = spans[np.argsort(spans[:, 0])]
    running_end = np.maximum.accumulate(spans[:, 1])
    is_gap = np.round(spans[1:, 0] - running_end[:-1], _DECIMALS) > max_gap
    return np.column_stack([spans[np.r_[True, is_gap], 0], running_end[np.r_[is_gap, True]]])


def find_overlap(*groups: ArrayLike, min_count: int) -> Spans:
    """Return the intervals covered by at least `min_count` of the groups."""
    spans = np.concatenate([union(group) for group in (*groups, ())])
    boundaries, boundary_indices = np.unique(spans.ravel(), return_inverse=True)
    counts = np.cumsum(np.bincount(boundary_indices, np.tile([1, -1], len(spans))))
    return union(np.column_stack([boundaries[:-1], boundaries[1:]])[counts[:-1] >= min_count])


def intersect(first: ArrayLike, second: ArrayLike) -> Spans:
    """Return the intersection of two groups of spans."""
    return find_overlap(first, second, min_count=2)


def subtract(spans: ArrayLike, removed: ArrayLike) -> Spans:
    """Return the set difference of `spans` and `removed`."""
    return intersect(spans, np.r_[-np.inf, union(removed).ravel(), np.inf])


def select_overlapping(spans: Spans, others: Spans) -> Spans:
    """Return, unclipped, the rows of `spans` that intersect any row of `others`."""
    return spans[np.searchsorted(others[:, 0], spans[:, 1]) > np.searchsorted(others[:, 1], spans[:, 0], "right")]


def dilate(spans: ArrayLike, seconds: float) -> Spans:
    """Extend each span by `seconds` on both sides, clamped at zero. A negative value erodes it."""
    return union(np.maximum(union(spans) + np.array([-seconds, seconds]), 0))


def filter_by_duration(spans: Spans, min_seconds: float) -> Spans:
    """Return the spans with a duration of at least `min_seconds`."""
    return spans[np.round(spans[:, 1] - spans[:, 0], _DECIMALS) >= min_seconds]


def to_tuples(spans: ArrayLike) -> tuple[tuple[float, float], ...]:
    """Convert spans to tuples of Python floats, which are hashable and serializable."""
    return tuple((start, end) for start, end in np.asarray(spans).tolist())


def sum_durations(spans: Spans) -> float:
    """Return the total duration in seconds."""
    return float((spans[:, 1] - spans[:, 0]).sum())


def measure_coverage(intervals: NDArray[np.float64], spans: Spans) -> NDArray[np.float64]:
    """Return the seconds of `spans` within each of `intervals` (n, 2), which may be unsorted and overlap."""
    if not len(spans):
        return np.zeros(len(intervals))
    cumulative_seconds = np.r_[0, np.cumsum(spans[:, 1] - spans[:, 0])].repeat(2)[1:-1]
    return np.asarray(np.diff(np.interp(intervals, spans.ravel(), cumulative_seconds))[:, 0].round(6))


def mask_to_spans(mask: Mask, rate: float = FRAME_RATE) -> Spans:
    """Convert the runs of true frames in `mask` to spans."""
    return _to_spans(np.flatnonzero(np.diff(mask, prepend=False, append=False)) / rate)


def spans_to_mask(spans: ArrayLike, frame_count: int, rate: float = FRAME_RATE) -> Mask:
    """Return a mask of `frame_count` frames that is true within `spans`."""
    mask = np.zeros(frame_count, bool)
    for start, end in np.maximum(seconds_to_index(_to_spans(spans), rate), 0):
        mask[start:end] = True
    return mask

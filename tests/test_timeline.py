"""Property tests of the interval arithmetic against sets of frame indices."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tellapart import timeline

FRAME_COUNT = 60
frame_indices = st.integers(0, FRAME_COUNT)
# Ends are sums of floats, so equal times differ in their last bits. Spans are unsorted, and may be empty or reversed.
span_lists = st.lists(
    st.tuples(frame_indices, frame_indices).map(lambda pair: (pair[0] / 100, 0.7 + pair[1] * 0.01 - 0.7)), max_size=6
)


def to_frames(spans):
    return {index for start, end in spans for index in range(round(start * 100), round(end * 100))}


def assert_covers_frames(spans, expected):
    """Assert that `spans` is sorted, disjoint and non-empty, and covers exactly the `expected` frames."""
    assert spans.shape[1:] == (2,)
    assert (np.diff(spans.ravel()) > 0.009).all()
    assert to_frames(spans) == expected


@given(span_lists, span_lists)
def test_union_intersect_and_subtract_match_set_operations(first, second):
    assert_covers_frames(timeline.union(first, second), to_frames(first) | to_frames(second))
    assert_covers_frames(timeline.intersect(first, second), to_frames(first) & to_frames(second))
    assert_covers_frames(timeline.subtract(first, second), to_frames(first) - to_frames(second))


@given(st.lists(span_lists, max_size=4), st.integers(1, 3))
def test_find_overlap_counts_each_group_once(groups, min_count):
    counts = Counter(index for group in groups for index in to_frames(group))
    expected = {index for index, count in counts.items() if count >= min_count}
    assert_covers_frames(timeline.find_overlap(*groups, min_count=min_count), expected)


@given(span_lists, st.integers(0, 9))
def test_union_fills_gaps_up_to_max_gap(spans, gap_frames):
    frames = to_frames(spans)
    expected = {index for a in frames for b in frames if b - a <= gap_frames + 1 for index in range(a, b + 1)}
    assert_covers_frames(timeline.union(spans, max_gap=gap_frames / 100), expected)


@given(span_lists, st.integers(0, 9))
def test_dilate_extends_or_erodes_spans(spans, radius):
    frames, offsets = to_frames(spans), range(-radius, radius + 1)
    dilated = {index + offset for index in frames for offset in offsets if index + offset >= 0}
    eroded = {index for index in frames if all(index + offset in frames for offset in offsets)}
    assert_covers_frames(timeline.dilate(spans, radius / 100), dilated)
    assert_covers_frames(timeline.dilate(spans, -radius / 100), eroded)


@given(span_lists, span_lists, st.integers(1, 20))
def test_filters_return_whole_spans(first, second, min_frames):
    spans, others = timeline.union(first), timeline.union(second)
    long_spans = [span for span in spans.tolist() if len(to_frames([span])) >= min_frames]
    overlapping_spans = [span for span in spans.tolist() if to_frames([span]) & to_frames(others)]
    assert timeline.filter_by_duration(spans, min_frames / 100).tolist() == long_spans
    assert timeline.select_overlapping(spans, others).tolist() == overlapping_spans


@given(span_lists)
def test_spans_round_trip_through_mask(spans):
    mask = timeline.spans_to_mask(spans, FRAME_COUNT)
    assert set(np.flatnonzero(mask)) == to_frames(spans)
    np.testing.assert_array_equal(timeline.mask_to_spans(mask), timeline.union(spans))
    assert round(timeline.sum_durations(timeline.union(spans)) * 100) == mask.sum()


@given(span_lists, span_lists)
def test_measure_coverage_counts_shared_frames(first, second):
    intervals = np.sort(np.reshape(first, (-1, 2)))
    expected = [len(to_frames([interval]) & to_frames(second)) / 100 for interval in intervals]
    np.testing.assert_allclose(timeline.measure_coverage(intervals, timeline.union(second)), expected, atol=1e-6)

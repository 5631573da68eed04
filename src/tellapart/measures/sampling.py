"""Subsample speech segments, so that the cost per speaker is bounded."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from tellapart.audio.mixdown import extract_spans
from tellapart.measures.records import Segment
from tellapart.records import AudioStream
from tellapart.timeline import Spans


def split_spans(spans: Spans, max_seconds: float) -> Spans:
    """Split each span longer than `max_seconds` into equal parts."""
    boundaries = (np.linspace(start, end, math.ceil((end - start) / max_seconds) + 1) for start, end in spans)
    return np.array([part for edges in boundaries for part in pairwise(edges)]).reshape(-1, 2)


def select_evenly(durations: ArrayLike, max_seconds: float) -> list[int]:
    """Return the indices of evenly spaced segments whose `durations` sum to about `max_seconds`."""
    seconds = np.asarray(durations, np.float64)
    quotas = (np.cumsum(seconds) - seconds) * max_seconds / max(seconds.sum(), max_seconds)
    indices, selected_seconds = [], 0.0
    for index, quota in enumerate(quotas):
        if selected_seconds <= quota + 1e-6:
            indices.append(index)
            selected_seconds += seconds[index]
    return indices


def extract_segments(audio: AudioStream, spans: Spans) -> Iterator[Segment]:
    return map(Segment, spans[:, 0].tolist(), extract_spans(audio, spans))

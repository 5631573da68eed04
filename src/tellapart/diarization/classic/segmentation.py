"""Speaker change detection (section 4.3), by comparing the i-vectors on both sides of each step boundary."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tellapart.diarization.classic.config import DEFAULT_CONFIG, ClassicConfig
from tellapart.diarization.classic.frontend import STEP_SECONDS, SpeechSteps
from tellapart.records import Floats, Indices


def compute_similarity_curve(steps: SpeechSteps, config: ClassicConfig = DEFAULT_CONFIG) -> Floats:
    """Return the cosine similarity of the left and right windows at each step boundary, (steps - 1,).

    One boundary's right window is a later boundary's left window, so each is embedded once. Edge windows are shorter.
    """
    width = round(config.window_seconds / STEP_SECONDS)
    starts = np.arange(1 - width, len(steps))
    embeddings = steps.embed_windows(np.maximum(starts, 0), np.minimum(starts + width, len(steps)), approximate=True)
    curve: Floats = np.vecdot(embeddings[:-width], embeddings[width:])
    return curve


def find_change_points(curve: Floats, config: ClassicConfig = DEFAULT_CONFIG) -> Indices:
    """Return the indices of the steps that follow a local minimum of `curve` below the threshold."""
    radius = round(config.minimum_search_seconds / STEP_SECONDS / 2)
    padded = np.pad(curve, (radius, radius + 1), constant_values=np.inf)
    is_minimum = sliding_window_view(padded, 2 * radius + 1)[:-1].argmin(1) == radius
    return np.flatnonzero(is_minimum & (curve < config.change_threshold)) + 1


def find_segment_edges(steps: SpeechSteps, config: ClassicConfig) -> Indices:
    """Return the segment edges from 0 to `len(steps)`. A change point or a pause ends a segment."""
    change_points = find_change_points(compute_similarity_curve(steps, config), config)
    return np.unique(np.r_[change_points, np.flatnonzero(steps.follows_pause), len(steps)])

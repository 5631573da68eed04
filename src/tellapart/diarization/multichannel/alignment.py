"""Estimate the start delay and the clock drift between two recorders, from the sound that both picked up.

Each window of one track is located in the other by cross-correlating their spectral flux. The lags lie on a line,
whose intercept is the delay and whose slope is the drift. RANSAC (Fischler and Bolles 1981) fits it despite outliers.
"""

import numpy as np

from tellapart import timeline
from tellapart.diarization.multichannel.alternation import (
    TURN_FRAMES,
    check_alternation,
    detect_activity,
    have_equal_duration,
)
from tellapart.diarization.multichannel.bleed import LogSpectra
from tellapart.diarization.multichannel.lag_search import (
    MIN_CORRELATION,
    TOLERANCE_FRAMES,
    WINDOW_FRAMES,
    Frames,
    compute_flux,
    correlate_flux,
    measure_lags,
)
from tellapart.records import TrackAlignment
from tellapart.timeline import FRAME_RATE, Spans

_MIN_WINDOW_COUNT = 2
_MAX_ECHO_FRAMES = FRAME_RATE  # the round trip of a call
_DOMINANCE_PERCENTILE = 15


def _is_mutual(reference: LogSpectra, track: LogSpectra, lag: int) -> bool:
    """Return whether each microphone picks up the other's wearer at `lag`. A call's echo goes only one way."""
    frame_count = min(len(reference) - max(0, lag), len(track) - max(0, -lag))
    first, second = reference[max(0, lag) :][:frame_count], track[max(0, -lag) :][:frame_count]
    differences = first.mean(1, np.float32) - second.mean(1, np.float32)
    low, high = np.percentile(differences, [_DOMINANCE_PERCENTILE, 100 - _DOMINANCE_PERCENTILE])
    first, second = compute_flux(first), compute_flux(second)
    masks = differences <= low, differences >= high
    return all(correlate_flux(first[mask], second[mask]) >= MIN_CORRELATION for mask in masks)


def _is_replay(reference: LogSpectra, track: LogSpectra, lag: int, offset: float) -> bool:
    """Return whether the match at `lag` is one clip that was played at different times on the two sides of a call."""
    if abs(lag - offset * FRAME_RATE) <= TURN_FRAMES:
        return False
    if not check_alternation(detect_activity(reference), detect_activity(track) + offset):
        return False
    return have_equal_duration(reference, track) or not _is_mutual(reference, track, lag)


def _find_misaligned_spans(reference: LogSpectra, track: LogSpectra, starts: Frames, lags: Frames) -> Spans:
    """Return the frames of `track` around each window at `starts` that does not match `reference` at `lags`.

    They extend into the nearest windows that do match, because the break may lie anywhere between.
    """
    is_match = np.zeros(len(starts), bool)
    for index, (start, reference_start) in enumerate(np.rint([starts, starts + lags]).astype(int).T):
        window = track[start:][:WINDOW_FRAMES]
        candidates = (reference[max(0, reference_start + error) :][:WINDOW_FRAMES] for error in (-1, 0, 1))
        is_match[index] = any(correlate_flux(window, candidate) >= MIN_CORRELATION for candidate in candidates)
    windows = np.column_stack([starts, starts + WINDOW_FRAMES])
    unconfirmed = timeline.subtract([(0, len(track))], windows[is_match])
    return timeline.dilate(timeline.select_overlapping(unconfirmed, windows[~is_match]), WINDOW_FRAMES)


def estimate_alignment(reference: LogSpectra, track: LogSpectra, offset: float) -> TrackAlignment:
    """Align `track` with `reference`, both (frames, bands). `track` is declared to start `offset` seconds later.

    Tracks with no sound in common stay as declared. Each then holds only its own speakers.
    """
    if min(len(reference), len(track)) < _MIN_WINDOW_COUNT * WINDOW_FRAMES:
        return TrackAlignment()
    reference_flux, track_flux, expected_lag = compute_flux(reference), compute_flux(track), offset * FRAME_RATE
    starts, lags, is_inlier = measure_lags(reference_flux, track_flux, round(expected_lag))
    if is_inlier.sum() < _MIN_WINDOW_COUNT:
        return TrackAlignment()
    centres = starts + WINDOW_FRAMES / 2
    slope, lag = np.polyfit(centres[is_inlier], lags[is_inlier], 1).tolist()
    if abs(slope) * np.ptp(centres[is_inlier]) <= TOLERANCE_FRAMES:
        slope, lag = 0.0, round(np.median(lags[is_inlier]))
        if abs(lag - expected_lag) < TOLERANCE_FRAMES:
            lag = expected_lag
        elif abs(lag - expected_lag) < _MAX_ECHO_FRAMES and not _is_mutual(reference, track, lag):
            return TrackAlignment()
    if _is_replay(reference, track, round(np.median(lags[is_inlier])), offset):
        return TrackAlignment()
    fitted_lags = np.where(is_inlier, lags, lag + slope * centres)
    misaligned_spans = _find_misaligned_spans(reference_flux, track_flux, starts, fitted_lags) / FRAME_RATE
    return TrackAlignment(True, (lag - expected_lag) / FRAME_RATE, 1 + slope, timeline.to_tuples(misaligned_spans))

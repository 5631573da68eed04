"""Syllable nuclei as voiced intensity peaks (de Jong and Wempe 2009), and diadochokinetic measures."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter, find_peaks, peak_widths, sosfilt

from tellapart.features.levels import compute_frame_power, power_to_db
from tellapart.features.pitch import estimate_periodicity
from tellapart.measures.records import MeasureValues, Segment
from tellapart.records import SAMPLE_RATE, Floats
from tellapart.timeline import FRAME_RATE

Nuclei = NDArray[np.float64]
"""(syllables, 2): the onset time in seconds, and the peak level in dB."""

_VOWEL_BAND_HZ = (300, 2000)  # above nasal murmur, below frication, and within the telephone band
_SMOOTHING_KERNEL = np.hanning(7)[1:-1] / 3  # sums to one
_MIN_PROMINENCE_DB = 2.0
_PEAK_RANGE_DB = 25.0  # below the loudest nuclei
_MIN_DISTANCE_FRAMES = 8
_MIN_PERIODICITY = 0.5
_VOICING_OFFSETS = np.array([-1, 0, 1, 2])  # frames around a peak; one of them must be voiced
_ONSET_DROP_DB = 6.0

_DDK_PROMINENCE_DB = 4.0  # a stop closure separates repeated syllables, while a vowel can have a shallow dip
_MIN_DDK_COUNT = 6
_MAX_INTERVAL_FACTOR = 2.5  # times the median interval; a longer interval is a breath between two trials


@cache
def _design_band_filter() -> NDArray[np.float64]:
    return np.asarray(butter(2, _VOWEL_BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos"))


def _compute_band_intensity(samples: Floats) -> Floats:
    """Return the smoothed level, with two extra frames at each end, so that a peak at an end has a prominence."""
    band = sosfilt(_design_band_filter(), samples).astype(np.float32)
    return power_to_db(np.convolve(compute_frame_power(band), _SMOOTHING_KERNEL).astype(np.float32))


def detect_nuclei(segment: Segment, min_prominence_db: float = _MIN_PROMINENCE_DB) -> Nuclei:
    """Return the voiced intensity peaks of `segment`, at any level; `select_loud_nuclei` removes the faint ones."""
    contour, margin = _compute_band_intensity(segment.samples), len(_SMOOTHING_KERNEL) // 2
    peaks, properties = find_peaks(contour, distance=_MIN_DISTANCE_FRAMES, prominence=min_prominence_db)
    drops_db = np.minimum(properties["prominences"] / 2, _ONSET_DROP_DB)
    onsets = peak_widths(contour, peaks, 1, (drops_db, properties["left_bases"], properties["right_bases"]))[2]
    frame_indices = np.clip(peaks[:, None] - margin + _VOICING_OFFSETS, 0, len(contour) - 2 * margin - 1)
    periodicity = estimate_periodicity(segment.samples, frame_indices.ravel())[1].reshape(frame_indices.shape)
    times = segment.start + np.maximum(onsets - margin + 0.5, 0) / FRAME_RATE
    return np.column_stack([times, contour[peaks]])[(periodicity > _MIN_PERIODICITY).any(1)]


def select_loud_nuclei(nuclei: Nuclei) -> NDArray[np.float64]:
    """Return the sorted times of one speaker's `nuclei`, without those that are far below the loudest."""
    threshold_db = np.percentile(nuclei[:, 1], 95) - _PEAK_RANGE_DB if len(nuclei) else 0
    return np.sort(nuclei[nuclei[:, 1] >= threshold_db, 0])


def measure_ddk(segments: list[Segment]) -> MeasureValues | None:
    """Return the measures of the trial with the most syllables, or None if it has fewer than `_MIN_DDK_COUNT`."""
    times = select_loud_nuclei(np.concatenate([detect_nuclei(segment, _DDK_PROMINENCE_DB) for segment in segments]))
    if len(times) < _MIN_DDK_COUNT:
        return None
    breaks = np.flatnonzero(np.diff(times) > _MAX_INTERVAL_FACTOR * np.median(np.diff(times))) + 1
    if len(trial := max(np.split(times, breaks), key=len)) < _MIN_DDK_COUNT:
        return None
    intervals = np.diff(trial)
    third = round(len(intervals) / 3)
    return {
        "ddk_count": len(trial),
        "ddk_rate": float(1 / intervals.mean()),
        "ddk_interval_cv": float(100 * intervals.std(ddof=1) / intervals.mean()),
        "ddk_slowing": float(100 * (intervals[-third:].mean() / intervals[:third].mean() - 1)),
        "interval_start": float(trial[0]),
        "interval_end": float(trial[-1] + intervals[-1]),
    }

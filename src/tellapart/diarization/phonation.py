"""Detect sustained phonation: a harmonic sound whose level, F0 and spectral envelope stay constant."""

from dataclasses import dataclass

import numpy as np
from numpy.fft import rfft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.audio.mixdown import extract_spans
from tellapart.features.levels import MIN_LEVEL_DB, power_to_db
from tellapart.features.pitch import estimate_periodicity, frame_signal
from tellapart.records import SAMPLE_RATE, AudioStream, Floats, Indices
from tellapart.timeline import FRAME_RATE, Mask, Spans

_SOUND_RANGE_DB = 30.0  # below the loudest frames
_PLATEAU_WINDOW_FRAMES = 41
_PLATEAU_RANGE_DB = 12.0  # a strong amplitude tremor stays within this
_MIN_PLATEAU_SECONDS = 0.8  # longer than the vowels of running speech
_MIN_SNR_DB = 10.0
_MAX_SECONDS = 60.0  # a longer sound is a machine
_PROBE_FRAME_COUNT = 24  # the frames of a plateau that are tested

_MIN_PERIODICITY = 0.5
_F0_TOLERANCE_SEMITONES = 3.0
_SPECTRUM_SAMPLES = 1024
_HARMONIC_RANGE_DB = 35.0
_ENVELOPE_EDGES_HZ = np.array([100, 600, 1000, 1600, 2400, 3400])
_MAX_ENVELOPE_DEVIATION_DB = 3.0

_EDGE_SECONDS = 0.5  # the onset and offset are searched for within this distance of a plateau
_EDGE_RANGE_DB = 20.0
_MAX_DROPOUT_SECONDS = 0.05
_MAX_BREAK_SECONDS = 0.4  # a shorter gap is a voice break within one phonation
_MIN_EMBEDDED_SECONDS = 2.5  # within speech, a shorter phonation may be a filled pause
_MIN_ISOLATED_SHARE = 0.5  # of the recording's sound; above it the recording is a vowel task
_MIN_ATTEMPT_SECONDS = 0.4


@dataclass(frozen=True)
class _VowelCriteria:
    min_voiced_ratio: float = 0.7
    max_f0_hz: float = 450.0  # infant cries and alarms are higher
    min_partial_count: int = 3  # signalling tones have one or two


_ATTEMPT_CRITERIA = _VowelCriteria(min_voiced_ratio=0.3, max_f0_hz=np.inf, min_partial_count=1)


def _smooth_levels(levels_db: Floats) -> Floats:
    """Average the power over 30 ms, which spans two periods of a low voice."""
    return power_to_db(np.convolve(10 ** (levels_db / 10), np.full(3, 1 / 3), "same").astype(np.float32))


def detect_sound(levels_db: Floats) -> Spans:
    """Return the intervals that are well above the noise floor and not far below the loudest frames."""
    if not len(levels_db):
        return timeline.union()
    floor_db, peak_db = np.percentile(levels_db, [5, 99])
    threshold_db = np.clip((floor_db + peak_db) / 2, peak_db - _SOUND_RANGE_DB, peak_db - _PLATEAU_RANGE_DB)
    return timeline.mask_to_spans(levels_db > max(threshold_db, MIN_LEVEL_DB + _SOUND_RANGE_DB))


def _find_plateaus(levels_db: Floats) -> Spans:
    if len(levels_db) < _PLATEAU_WINDOW_FRAMES:
        return timeline.union()
    windows = sliding_window_view(_smooth_levels(levels_db), _PLATEAU_WINDOW_FRAMES)
    minima = windows.min(1)
    is_loud = minima > np.percentile(levels_db, 99) - _SOUND_RANGE_DB
    spans = timeline.mask_to_spans(is_loud & (windows.max(1) - minima < _PLATEAU_RANGE_DB))
    spans[:, 1] += (_PLATEAU_WINDOW_FRAMES - 1) / FRAME_RATE
    return timeline.filter_by_duration(spans[spans[:, 1] - spans[:, 0] <= _MAX_SECONDS], _MIN_PLATEAU_SECONDS)


def _is_near_f0(samples: Floats, frame_indices: Indices, f0_hz: float) -> Mask:
    """Return whether each frame is periodic near `f0_hz`, or an octave away, as in a diplophonic voice."""
    frame_f0_hz, periodicity = estimate_periodicity(samples, frame_indices)
    semitones = (12 * np.log2(frame_f0_hz / f0_hz) + 6) % 12 - 6
    return np.asarray((periodicity > _MIN_PERIODICITY) & (np.abs(semitones) < _F0_TOLERANCE_SEMITONES))


def _has_vowel_spectrum(samples: Floats, frame_indices: Indices, criteria: _VowelCriteria) -> bool:
    frames = frame_signal(samples, _SPECTRUM_SAMPLES)[frame_indices]
    power = np.square(np.abs(rfft(frames * np.hanning(_SPECTRUM_SAMPLES)))).astype(np.float32)
    spectrum_db = power_to_db(power.mean(0))
    is_peak = (spectrum_db[1:-1] > spectrum_db[:-2]) & (spectrum_db[1:-1] >= spectrum_db[2:])
    partial_count = np.count_nonzero(spectrum_db[1:-1][is_peak] > spectrum_db.max() - _HARMONIC_RANGE_DB)
    edges = (_ENVELOPE_EDGES_HZ * _SPECTRUM_SAMPLES / SAMPLE_RATE).astype(int)
    bands_db = power_to_db(np.add.reduceat(power, edges, 1)[:, :-1])
    bands_db -= bands_db.mean(1, keepdims=True)
    is_stationary = np.abs(bands_db - np.median(bands_db, 0)).mean() < _MAX_ENVELOPE_DEVIATION_DB
    return bool(is_stationary and partial_count >= criteria.min_partial_count)


def _find_vowel(samples: Floats, levels_db: Floats, stable_frames: slice, criteria: _VowelCriteria) -> Spans:
    """Return the vowel around the frames `stable_frames`, from onset to offset, or nothing if they are not a vowel."""
    probe_indices = np.linspace(stable_frames.start + 2, stable_frames.stop - 3, _PROBE_FRAME_COUNT).astype(np.int64)
    f0_hz = float(np.percentile(estimate_periodicity(samples, probe_indices)[0], 50, method="nearest"))
    if (
        f0_hz > criteria.max_f0_hz
        or _is_near_f0(samples, probe_indices, f0_hz).mean() < criteria.min_voiced_ratio
        or not _has_vowel_spectrum(samples, probe_indices, criteria)
    ):
        return timeline.union()
    is_vowel = levels_db > np.median(levels_db[stable_frames]) - _EDGE_RANGE_DB
    edge_indices = np.r_[: stable_frames.start, stable_frames.stop : len(levels_db)]
    is_vowel[edge_indices] &= _is_near_f0(samples, edge_indices, f0_hz)
    spans = timeline.union(timeline.mask_to_spans(is_vowel), max_gap=_MAX_DROPOUT_SECONDS)
    return timeline.select_overlapping(spans, np.array([[stable_frames.start, stable_frames.stop]]) / FRAME_RATE)


def _find_vowels(audio: AudioStream, levels_db: Floats, candidates: Spans, criteria: _VowelCriteria) -> Spans:
    contexts = np.clip(candidates + np.array([-_EDGE_SECONDS, _EDGE_SECONDS]), 0, len(levels_db) / FRAME_RATE)
    frame_ranges = timeline.seconds_to_index(np.hstack([contexts, candidates]), FRAME_RATE).tolist()
    vowels = [
        _find_vowel(samples, levels_db[first:stop], slice(start - first, end - first), criteria) + first / FRAME_RATE
        for (first, stop, start, end), samples in zip(frame_ranges, extract_spans(audio, contexts), strict=True)
    ]
    return timeline.union(*vowels, max_gap=_MAX_BREAK_SECONDS)


def _select_above_noise(spans: Spans, levels_db: Floats) -> Spans:
    """Background noise is a plateau too, and can contain a hum or music."""
    if not len(spans):
        return spans
    span_levels_db = [np.median(levels_db[start:end]) for start, end in timeline.seconds_to_index(spans, FRAME_RATE)]
    return np.asarray(spans[np.array(span_levels_db) > np.percentile(levels_db, 5) + _MIN_SNR_DB])


def _select_embedded(spans: Spans, task_spans: Spans, tolerance_seconds: float = 0.0) -> Spans:
    long_spans = timeline.filter_by_duration(spans, _MIN_EMBEDDED_SECONDS - tolerance_seconds)
    return timeline.union(long_spans, timeline.select_overlapping(spans, task_spans))


def detect_phonation(audio: AudioStream, levels_db: Floats, vowel_tasks: ArrayLike = ()) -> Spans:
    """Return the sustained vowels of `audio`, whose frame levels are `levels_db`.

    Within speech, a vowel must last `_MIN_EMBEDDED_SECONDS`. Shorter ones count if they overlap `vowel_tasks`, or if
    the recording consists mostly of vowels. In a task without any, a short or severely dysphonic attempt counts.
    """
    task_spans, sound, plateaus = timeline.union(vowel_tasks), detect_sound(levels_db), _find_plateaus(levels_db)
    min_isolated_seconds = _MIN_ISOLATED_SHARE * timeline.sum_durations(sound)
    if timeline.sum_durations(timeline.dilate(plateaus, _EDGE_SECONDS)) <= min_isolated_seconds:
        # Testing a plateau requires its samples, and a long recording would be decoded again for them.
        plateaus = _select_above_noise(plateaus, levels_db)
        candidates = _select_embedded(timeline.union(plateaus, max_gap=_MAX_BREAK_SECONDS), task_spans, _EDGE_SECONDS)
        plateaus = timeline.select_overlapping(plateaus, candidates)
    spans = _find_vowels(audio, levels_db, plateaus, _VowelCriteria())
    if timeline.sum_durations(spans) <= min_isolated_seconds:
        spans = _select_embedded(_select_above_noise(spans, levels_db), task_spans)
    empty_tasks = timeline.subtract(task_spans, timeline.select_overlapping(task_spans, spans))
    attempts = timeline.intersect(timeline.union(sound, max_gap=_MAX_DROPOUT_SECONDS), empty_tasks)
    attempts = timeline.filter_by_duration(attempts, _MIN_ATTEMPT_SECONDS)
    return timeline.union(spans, _find_vowels(audio, levels_db, attempts, _ATTEMPT_CRITERIA))

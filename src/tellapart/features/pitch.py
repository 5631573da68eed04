"""F0 estimation by normalized autocorrelation (Boersma 1993, without the Viterbi search)."""

from functools import cache

import numpy as np
from numpy.fft import irfft, rfft
from numpy.lib.stride_tricks import sliding_window_view

from tellapart import timeline
from tellapart.records import SAMPLE_RATE, Floats, Indices

HOP_SAMPLES = SAMPLE_RATE // timeline.FRAME_RATE
MIN_F0_HZ = 60
MAX_F0_HZ = 600

_WINDOW_SAMPLES = 720  # nearly three periods at MIN_F0_HZ
_FFT_SIZE = 1024
_FFT_BIN_COUNT = 128  # up to 2 kHz: higher harmonics are too unstable to help
_LAG_RATE = SAMPLE_RATE // 2
_LAGS = np.arange(_LAG_RATE // MAX_F0_HZ - 1, _LAG_RATE // MIN_F0_HZ + 2)
_OCTAVE_COST = 0.04
_VOICING_THRESHOLD = 0.6
_SILENCE_THRESHOLD = 0.03  # relative to the maximum frame amplitude
_BATCH_FRAMES = 256


def frame_signal(samples: Floats, window_samples: int) -> Floats:
    """Return a view (frames, `window_samples`) in which frame i is centered in timeline frame i."""
    padded = np.pad(np.asarray(samples, np.float32), ((window_samples - HOP_SAMPLES) // 2, window_samples))
    return sliding_window_view(padded, window_samples)[::HOP_SAMPLES][: len(samples) // HOP_SAMPLES]


def apply_median_filter(values: Floats, width: int) -> Floats:
    """Return the running median of `values`. `width` must be odd."""
    return np.sort(sliding_window_view(np.pad(values, width // 2, "edge"), width))[:, width // 2]


def _compute_autocorrelation(frames: Floats) -> Floats:
    windowed = frames * np.hanning(_WINDOW_SAMPLES).astype(np.float32)
    spectrum = rfft(windowed, _FFT_SIZE, norm="forward")[..., :_FFT_BIN_COUNT]
    correlation = irfft(np.square(np.abs(spectrum)), _FFT_SIZE * _LAG_RATE // SAMPLE_RATE)
    return np.asarray(correlation[..., _LAGS] / (correlation[..., :1] + 1e-30))


@cache
def _compute_window_autocorrelation() -> Floats:
    return _compute_autocorrelation(np.ones(_WINDOW_SAMPLES, np.float32))


def _find_best_candidates(frames: Floats) -> Floats:
    """Return (3, frames): F0 in Hz and strength of the best parabolically interpolated peak, and the RMS amplitude."""
    correlation = _compute_autocorrelation(frames - frames.mean(1, keepdims=True)) / _compute_window_autocorrelation()
    left, center, right = correlation[:, :-2], correlation[:, 1:-1], correlation[:, 2:]
    is_peak = (center > left) & (center >= right)
    lag_offset = is_peak * (right - left) / np.maximum(4 * center - 2 * (left + right), 1e-9)
    strength = is_peak * np.minimum(center + lag_offset * (right - left) / 4, 1)
    frame_indices, best = np.arange(len(frames)), np.argmax(strength - _OCTAVE_COST * np.log2(_LAGS[1:-1]), 1)
    f0_hz = _LAG_RATE / (_LAGS[1:-1][best] + lag_offset[frame_indices, best])
    return np.array([f0_hz, strength[frame_indices, best], frames.std(1)], np.float32)


def estimate_periodicity(samples: Floats, frame_indices: Indices) -> tuple[Floats, Floats]:
    """Return the best F0 candidate in Hz, and its normalized autocorrelation, of the given timeline frames."""
    frames = frame_signal(samples, _WINDOW_SAMPLES)
    batches = np.split(frame_indices, range(_BATCH_FRAMES, len(frame_indices), _BATCH_FRAMES))
    f0_hz, strength, _ = np.hstack([_find_best_candidates(frames[indices]) for indices in batches])
    return f0_hz, strength


def estimate_pitch(samples: Floats) -> Floats:
    """Return F0 in Hz for each timeline frame of 16 kHz `samples`; 0 marks an unvoiced frame."""
    frames = frame_signal(samples, _WINDOW_SAMPLES)
    if not len(frames):
        return np.zeros(0, np.float32)
    batches = (frames[start : start + _BATCH_FRAMES] for start in range(0, len(frames), _BATCH_FRAMES))
    f0_hz, strength, amplitude = np.hstack([_find_best_candidates(batch) for batch in batches])
    is_voiced = (strength > _VOICING_THRESHOLD) & (amplitude > _SILENCE_THRESHOLD * amplitude.max())
    return apply_median_filter(f0_hz * is_voiced, 5)

"""Blind estimation of the direct-to-reverberant ratio (DRR) of one speaker's speech.

A small network maps two groups of features to the DRR. Spectral ripple: a room's transfer function fluctuates more
the stronger its reverberation is (Jetzt 1979). Decay: reverberation limits how fast a band's level can fall.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct, rfft

from tellapart.records import Floats
from tellapart.speech_models.runtime import WEIGHTS_DIRECTORY

WEIGHTS_PATH = WEIGHTS_DIRECTORY / "reverberation.npz"
MAX_DRR_DB = 20.0
"""The training target for speech without added reverberation, and the upper limit of an estimate."""

_RIPPLE_WINDOW = np.hanning(2048).astype(np.float32)
_RIPPLE_HOP_SAMPLES = 800
_RIPPLE_BANDS = ((32, 224), (224, 416))  # FFT bins: 250 to 1750 Hz and 1750 to 3250 Hz
_QUEFRENCY_EDGES = np.array([6, 15, 30, 60, 105, 192])  # DCT indices of a band: 2, 5, 10, 20, 35 and 64 ms
_RIPPLE_LAGS = ((6, 20), (20, 80))  # frames between the spectra that are correlated: 0.3 to 1 s and 1 to 4 s

_DECAY_WINDOW = np.hanning(256).astype(np.float32)
_DECAY_HOP_SAMPLES = 128
_DECAY_BAND_EDGES = np.array([3, 10, 20, 36, 56])  # FFT bins: 190, 625, 1250, 2250 and 3500 Hz
_DECAY_LAGS = (2, 4, 8, 16)  # frames of 8 ms
_DECAY_PERCENTILES = (2, 10, 90, 98)


def _compute_power(segments: Sequence[Floats], window: Floats, hop_samples: int) -> list[Floats]:
    frames = (sliding_window_view(segment, len(window))[::hop_samples] for segment in segments)
    return [np.asarray(np.square(np.abs(rfft(segment_frames * window))) + 1e-12) for segment_frames in frames]


def _compute_ripple_features(segments: Sequence[Floats]) -> Floats:
    """Return the covariance of the log spectrum's fine structure between different sounds, by band and quefrency.

    Only the channel is common to sounds that are far apart. The lags are bounded because speakers move.
    """
    log_power = np.log(np.concatenate(_compute_power(segments, _RIPPLE_WINDOW, _RIPPLE_HOP_SAMPLES)))
    features = []
    for start, end in _RIPPLE_BANDS:
        cepstra = dct(log_power[:, start:end], norm="ortho")
        sums = np.pad(np.cumsum(cepstra, 0), ((1, 0), (0, 0)))
        for lags in _RIPPLE_LAGS:
            first, last = (np.minimum(np.arange(len(cepstra)) + lag, len(cepstra)) for lag in lags)
            covariance = (cepstra * (sums[last] - sums[first])).sum(0) / max(1, (last - first).sum())
            features.append(np.add.reduceat(covariance, _QUEFRENCY_EDGES[:-1]))
    return np.asarray(np.arcsinh(np.concatenate(features)))


def _compute_decay_features(segments: Sequence[Floats]) -> Floats:
    """Return percentiles of the change in each band's log power over several lags."""
    spectra = _compute_power(segments, _DECAY_WINDOW, _DECAY_HOP_SAMPLES)
    levels = [np.log(np.add.reduceat(power, _DECAY_BAND_EDGES, 1)[:, :-1]) for power in spectra]
    changes = (np.concatenate([level[lag:] - level[:-lag] for level in levels]) for lag in _DECAY_LAGS)
    return np.concatenate([np.percentile(change, _DECAY_PERCENTILES, 0).ravel() for change in changes])


def compute_reverberation_features(segments: Sequence[Floats]) -> Floats:
    """Return the network's input for one speaker's speech `segments`, each of at least 0.25 s."""
    return np.concatenate([_compute_ripple_features(segments), _compute_decay_features(segments)], dtype=np.float32)


@cache
def _load_weights() -> dict[str, Floats]:
    with np.load(WEIGHTS_PATH) as archive:
        return dict(archive)


def estimate_drr(segments: Sequence[Floats]) -> float:
    """Return the DRR in dB of one speaker's speech `segments`, each of at least 0.25 s."""
    weights = _load_weights()
    hidden = np.maximum(weights["hidden_weight"] @ compute_reverberation_features(segments) + weights["hidden_bias"], 0)
    return min(float(weights["output_weight"] @ hidden + weights["output_bias"]), MAX_DRR_DB)

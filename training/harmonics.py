"""Fixed matrices between spectra and pitch candidates, which give the separator a prior on harmonic structure."""

import numpy as np

from tellapart.records import SAMPLE_RATE, Floats
from tellapart.speech_models.separator import HOP_SAMPLES, WINDOW_SAMPLES

PITCH_COUNT = 112
KNOT_COUNT = 28
HARMONIC_BIN_COUNT = 128
"""The bins up to 2.7 kHz, from which pitch salience is computed."""
PHASE_BIN_COUNT = 80
"""The bins up to 1.7 kHz, which have phase features and a complex mask."""

_BIN_HZ = SAMPLE_RATE / WINDOW_SAMPLES
_F0_HZ = np.geomspace(65, 460, PITCH_COUNT)
_FREQUENCIES_HZ = np.arange(HARMONIC_BIN_COUNT)[:, None] * _BIN_HZ
_HARMONIC_NUMBERS = _FREQUENCIES_HZ / _F0_HZ  # (bins, pitches)
_NEAREST_HARMONICS = np.maximum(1, np.rint(_HARMONIC_NUMBERS))
_OFFSETS_HZ = _NEAREST_HARMONICS * _F0_HZ - _FREQUENCIES_HZ
_PEAKS = np.exp(-np.square(_OFFSETS_HZ / (22 + 0.01 * _FREQUENCIES_HZ)) / 2)
_PHASE_ADVANCES = (_PEAKS * np.exp(2j * np.pi * _OFFSETS_HZ * HOP_SAMPLES / SAMPLE_RATE))[:PHASE_BIN_COUNT]
_COMB = np.cos(2 * np.pi * _HARMONIC_NUMBERS) * np.clip(2 * _HARMONIC_NUMBERS - 0.5, 0, 1)


def build_level_filters() -> Floats:
    """Return (bins, pitches, 13): taps on and between the first harmonics, and a comb filter in each of three bands."""
    multiples = 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6
    taps = [np.maximum(0, 1 - np.abs(_FREQUENCIES_HZ - multiple * _F0_HZ) / _BIN_HZ) for multiple in multiples]
    combs = [_COMB * np.maximum(0, 1 - np.abs(_FREQUENCIES_HZ - center) / center) for center in (350, 700, 1330)]
    return np.stack([*taps, *((comb - comb.mean(0)) / 3 for comb in combs)], 2, dtype=np.float32)


def build_phase_filters() -> Floats:
    """Return (2, phase bins, pitches, 3): the expected phase advance of the low, middle and high harmonics."""
    groups = np.digitize(_NEAREST_HARMONICS[:PHASE_BIN_COUNT], [3, 6, 12])
    filters = np.stack([_PHASE_ADVANCES * (groups == group) / 6 for group in range(3)], 2)
    return np.stack([filters.real, filters.imag], dtype=np.float32)


def build_harmonic_templates() -> Floats:
    """Return (pitches, 3, phase bins): each pitch's peaks, and the cosine and sine of their phase advance per hop."""
    return np.stack([_PEAKS[:PHASE_BIN_COUNT].T, _PHASE_ADVANCES.real.T, _PHASE_ADVANCES.imag.T], 1, dtype=np.float32)


def build_interpolation_matrix() -> Floats:
    """Return (knots, pitches): linear interpolation between evenly spaced knots."""
    positions = np.linspace(0, KNOT_COUNT - 1, PITCH_COUNT)
    return np.maximum(0, 1 - np.abs(positions - np.arange(KNOT_COUNT)[:, None])).astype(np.float32)


def build_pitch_kernel() -> Floats:
    """Return (bins, pitches): unit-norm comb filters that score a single speaker's square-root magnitudes."""
    kernel = _COMB / np.sqrt(_FREQUENCIES_HZ + 100)
    return (kernel / np.linalg.norm(kernel, axis=0)).astype(np.float32)

"""Blind estimation of the direct-to-reverberant ratio (DRR) of a sustained vowel.

The aspiration noise between the harmonics is a broadband excitation of the room, so the fine structure that its
spectrum keeps over time is the ripple of the room's transfer function. The variance of that ripple is inversely
proportional to the DRR (Jetzt 1979). The harmonics are not used: a dysphonic voice perturbs them as a room does.

Background noise has no such ripple and would make a room seem dry, so each bin is weighted by the share of its power
that cannot be background noise. An upper bound on that noise gives a lower bound on the DRR.
"""

from collections.abc import Iterator

import numpy as np
from scipy.fft import rfft
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from tellapart.features.pitch import HOP_SAMPLES, apply_median_filter, estimate_periodicity, frame_signal
from tellapart.measures.levels import DIGITAL_SILENCE_DB
from tellapart.measures.reverberation import MAX_DRR_DB
from tellapart.records import SAMPLE_RATE, Floats

_WINDOW = np.blackman(2048).astype(np.float32)
_FFT_SIZE = 4096
_BIN_HZ = SAMPLE_RATE / _FFT_SIZE
_BINS = np.arange(160, 1024)  # 625 to 4000 Hz; the lower limit exceeds any F0
_FLOOR_BINS = np.arange(40, 1800)  # 156 to 7030 Hz, between a microphone's low cut and the anti-aliasing filter
_SMOOTHING_BINS = 9
_NEGLIGIBLE_NOISE_RATIO = 10**-5.5  # to the vowel's power; it can mask only the breath noise of a synthetic vowel
_MIN_RUMBLE_BIN = 5  # 20 Hz
_MAX_RUMBLE_F0_RATIO = 0.4  # below the subharmonic of a diplophonic voice
_RUMBLE_EXPONENT = 1.25  # traffic and ventilation fall by about 4 dB per octave
_BOUND_BIAS_DB = 0.5  # the weights lower the estimate by about this without any added noise
_FRAME_STRIDE = 3
_MIN_LAG = 4  # strides; windows this far apart have independent noise
_DIFFERENCE_BINS = 4  # the second difference at this spacing responds most to reflections of about 30 ms
_MAX_CURVATURE = 4.0  # limits the influence of spectral nulls and of mains hum
_MIN_HARMONIC_DISTANCE_HZ = 32  # beyond the window's main lobe
_MIN_CURVATURE_STD = 1.5  # over time; noise has about 2.5, and a spectral line has none
_MIN_PAIR_COUNT = 20_000  # weighted; with fewer, the error of the covariance exceeds its value in a mild room
_COVARIANCE_AT_0_DB = 3.6  # fitted to real vowels in the synthetic rooms of training/acoustics.py


def _sum_lagged_products(later: Floats, earlier: Floats) -> Floats:
    """Sum, for each bin, the products of two arrays (frames, bins) over all frames at least `_MIN_LAG` apart."""
    return np.asarray((later[_MIN_LAG:] * np.cumsum(earlier, 0)[:-_MIN_LAG]).sum(0))


def _estimate_floor(mean_log_power: Floats, f0_bin_count: int) -> Floats:
    """Return the power between the harmonics at `_FLOOR_BINS`."""
    minima = minimum_filter1d(uniform_filter1d(mean_log_power, _SMOOTHING_BINS), f0_bin_count)
    return np.asarray(np.exp(uniform_filter1d(minima, 2 * f0_bin_count)[_FLOOR_BINS]))


def _iter_noise_bounds(
    floor: Floats, mean_log_power: Floats, f0_bin_count: int, noise_db: float | None
) -> Iterator[Floats]:
    """Yield the most background noise that is plausible at `_FLOOR_BINS`.

    It is a spectrum between white and pink that fits under `floor`, or the extrapolated rumble from below the F0.
    `noise_db` only lowers the second bound, because a noise gate lowers it but not the noise during the vowel.
    """
    pink_bound = np.minimum.accumulate((floor * _FLOOR_BINS)[::-1])[::-1] / _FLOOR_BINS
    bins = np.arange(_MIN_RUMBLE_BIN, max(_MIN_RUMBLE_BIN + 1, int(_MAX_RUMBLE_F0_RATIO * f0_bin_count)))
    rumble = np.mean(np.exp(mean_log_power[bins]) * bins**_RUMBLE_EXPONENT) / _FLOOR_BINS**_RUMBLE_EXPONENT
    bound = np.clip(np.minimum(np.minimum.accumulate(floor), pink_bound), rumble, floor)
    yield bound
    if noise_db is not None and noise_db > DIGITAL_SILENCE_DB:
        total_power = 10 ** (noise_db / 10) * np.square(_WINDOW).sum() * _FFT_SIZE / 2
        yield np.minimum(bound, total_power / _FLOOR_BINS)


def _fit_drr(products: Floats, pair_counts: Floats, weights: Floats) -> float | None:
    """Return the least-squares DRR if each bin's covariance is scaled by its weight, or None from too few pairs."""
    if (pair_count := np.square(weights) @ pair_counts) < _MIN_PAIR_COUNT:
        return None
    covariance = float(weights @ products / pair_count)
    return float(-10 * np.log10(max(covariance / _COVARIANCE_AT_0_DB, 10 ** (-MAX_DRR_DB / 10))))


def estimate_vowel_drr(samples: Floats, noise_db: float | None) -> float | str:
    """Return the DRR in dB of the steady part of a vowel, or the reason why it cannot be estimated.

    `noise_db` is the level of the background around the vowel in dBFS, or None if the recording has none.
    """
    margin = len(_WINDOW) // 2 // HOP_SAMPLES
    frame_indices = np.arange(margin, len(samples) // HOP_SAMPLES - margin, _FRAME_STRIDE)
    f0_bins = apply_median_filter(estimate_periodicity(samples, frame_indices)[0], 5)[:, None] / _BIN_HZ
    spectra = rfft(frame_signal(samples, len(_WINDOW))[frame_indices] * _WINDOW, _FFT_SIZE)
    log_power = np.log(np.square(np.abs(spectra)) + 1e-12)
    curvature = np.roll(log_power, _DIFFERENCE_BINS, 1) - 2 * log_power + np.roll(log_power, -_DIFFERENCE_BINS, 1)
    curvature = np.clip(curvature, -_MAX_CURVATURE, _MAX_CURVATURE)
    # Subharmonics and the sidebands of a tremor repeat at each harmonic, so this subtraction cancels them.
    below, above = (np.take_along_axis(curvature, _BINS + sign * np.rint(f0_bins).astype(int), 1) for sign in (-1, 1))
    ripple = curvature[:, _BINS] - (below + above) / 2
    harmonic_distances_hz = _BIN_HZ * np.abs((_BINS + f0_bins / 2) % f0_bins - f0_bins / 2)
    is_noise = curvature[:, _BINS].std(0) > _MIN_CURVATURE_STD
    mask = (is_noise & (harmonic_distances_hz > _MIN_HARMONIC_DISTANCE_HZ)).astype(np.float32)
    pair_counts = _sum_lagged_products(mask, mask)
    products = _sum_lagged_products(mask * ripple, mask * curvature[:, _BINS])
    if (unweighted_db := _fit_drr(products, pair_counts, np.ones_like(products))) is None:
        return "reverberation cannot be estimated from a vowel without noise between its harmonics"
    mean_log_power, f0_bin_count = log_power.mean(0), int(np.median(f0_bins))
    floor = _estimate_floor(mean_log_power, f0_bin_count + 1)
    for noise_bound in _iter_noise_bounds(floor, mean_log_power, f0_bin_count, noise_db):
        weights = np.square(1 - noise_bound / floor)[_BINS - _FLOOR_BINS[0]]  # the square of the voice's share
        if (weighted_db := _fit_drr(products, pair_counts, weights)) is not None:
            return min(unweighted_db, weighted_db + _BOUND_BIAS_DB)
        if noise_bound.sum() < _NEGLIGIBLE_NOISE_RATIO * np.exp(log_power).mean(0).sum():
            return unweighted_db
    return "reverberation cannot be estimated from a vowel whose breath noise may be masked by background noise"

"""Frame-wise harmonics-to-noise ratio and cepstral peak prominence, vectorised over frames.

Both follow the definitions and default settings of Praat, against which they are tested, and are ten times as fast.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft
from scipy.ndimage import convolve1d

from tellapart.records import SAMPLE_RATE, Floats

_LAG_OVERSAMPLING = 4
_MIN_LAG_SAMPLES = 2
_SILENCE_THRESHOLD = 0.1  # of the segment's peak amplitude

_CEPSTRUM_RATE = 10_000
_CEPSTRUM_WINDOW_SAMPLES = 1000  # a Gaussian window whose effective length is three periods at 60 Hz
_CEPSTRUM_FFT_SIZE = 1024
_PRE_EMPHASIS_HZ = 50
_PEAK_RANGE_HZ = (60, 330)
_QUEFRENCY_KERNEL = np.r_[0.5, np.ones(9), 0.5] / 10  # 1 ms
_TREND_START_BIN = 10  # 1 ms


def _frame_centrally(samples: Floats, window_samples: int, hop_samples: int) -> Floats:
    """Return the complete frames, (frames, `window_samples`), placed symmetrically within `samples`."""
    offset = (len(samples) - window_samples) % hop_samples // 2
    return sliding_window_view(samples, window_samples)[offset::hop_samples]


def _find_peaks(values: Floats) -> tuple[Floats, Floats]:
    """Return the index and height of each row's highest local maximum, by parabolic interpolation."""
    left, center, right = values[:, :-2], values[:, 1:-1], values[:, 2:]
    is_peak = (center > left) & (center >= right)
    offsets = is_peak * (right - left) / np.maximum(4 * center - 2 * (left + right), 1e-12)
    heights = np.where(is_peak, center + offsets * (right - left) / 4, -np.inf)
    rows, columns = np.arange(len(values)), heights.argmax(1)
    return columns + 1 + offsets[rows, columns], heights[rows, columns]


@cache
def _create_lag_interpolator(lag_count: int) -> Floats:
    """Return the matrix that oversamples an even function of lag, by Hann-windowed sinc interpolation."""
    lags = np.arange(1 - lag_count, lag_count)
    targets = np.arange(_MIN_LAG_SAMPLES - 0.5, lag_count - 1, 1 / _LAG_OVERSAMPLING)
    distances, half_widths = lags[:, None] - targets, lag_count - targets
    weights = np.sinc(distances) * (1 + np.cos(np.pi * np.minimum(np.abs(distances) / half_widths, 1))) / 2
    matrix = np.zeros((lag_count, len(targets)), np.float32)
    np.add.at(matrix, np.abs(lags), weights)
    return matrix


def compute_hnr_frames(samples: Floats, floor_hz: float, step_seconds: float) -> Floats:
    """Return the HNR in dB of each non-silent frame, by forward cross-correlation over one period (Boersma 1993)."""
    period = int(SAMPLE_RATE / floor_hz)
    window = period // 2 * 2 - 2
    frames = _frame_centrally(samples - samples.mean(), 2 * period, round(step_seconds * SAMPLE_RATE))
    frames = frames - frames.mean(1, keepdims=True)
    local_peaks = np.abs(frames[:, period // 2 : period // 2 + period]).max(1)
    intensities = local_peaks / max(np.abs(samples - samples.mean()).max(), 1e-10)
    is_audible = intensities > _SILENCE_THRESHOLD
    frames, fft_size = frames[is_audible, : 2 * window], next_fast_len(2 * window, real=True)
    products = irfft(rfft(frames, fft_size) * rfft(frames[:, :window], fft_size).conj(), fft_size)[:, : window + 1]
    cumulative_energy = np.pad(np.cumsum(np.square(frames), 1), ((0, 0), (1, 0)))
    energies = cumulative_energy[:, window:] - cumulative_energy[:, : window + 1]
    correlations = products / np.sqrt(np.maximum(energies * energies[:, :1], 1e-30))
    _, strengths = _find_peaks(correlations @ _create_lag_interpolator(window + 1))
    strengths = strengths[strengths > np.maximum(0, 2 - intensities[is_audible] / _SILENCE_THRESHOLD)]
    strengths = np.minimum(np.minimum(strengths, 1 / strengths), 1 - 1e-6)  # interpolation can overshoot 1
    return np.asarray(10 * np.log10(strengths / (1 - strengths)), np.float32)


def resample_sharply(samples: Floats, sample_rate: int) -> Floats:
    """Resample 16 kHz `samples` down to `sample_rate`, a multiple of 1000, with an ideal low-pass filter."""
    milliseconds = len(samples) * 1000 // SAMPLE_RATE
    padded_milliseconds = next_fast_len(milliseconds + 50, real=True)
    spectrum = rfft(samples, padded_milliseconds * SAMPLE_RATE // 1000, norm="forward")
    resampled = irfft(spectrum, padded_milliseconds * sample_rate // 1000, norm="forward")
    return np.asarray(resampled[: milliseconds * sample_rate // 1000], np.float32)


def compute_cpp_frames(samples: Floats, step_seconds: float) -> Floats:
    """Return each frame's cepstral peak prominence in dB, smoothed over quefrency (Hillenbrand and Houde 1996)."""
    signal = resample_sharply(samples, _CEPSTRUM_RATE)
    signal[1:] -= np.float32(np.exp(-2 * np.pi * _PRE_EMPHASIS_HZ / _CEPSTRUM_RATE)) * signal[:-1]
    frames = _frame_centrally(signal, _CEPSTRUM_WINDOW_SAMPLES, round(step_seconds * _CEPSTRUM_RATE))
    window = np.exp(-48 * np.linspace(-0.5, 0.5, _CEPSTRUM_WINDOW_SAMPLES, dtype=np.float32) ** 2)
    window -= window[0]
    spectra = rfft((frames - frames.mean(1, keepdims=True)) * window, _CEPSTRUM_FFT_SIZE)
    cepstra = np.square(irfft(np.log(np.square(np.abs(spectra)) + 1e-30))[:, : _CEPSTRUM_FFT_SIZE // 2 + 1])
    cepstra_db = 10 * np.log10(convolve1d(cepstra, _QUEFRENCY_KERNEL, mode="nearest") + 1e-30)
    # Theil's incomplete method: the median slope between the two halves, and the median intercept.
    trend_db, bins = cepstra_db[:, _TREND_START_BIN:], np.arange(_TREND_START_BIN, cepstra_db.shape[1])
    half = len(bins) // 2
    slopes = np.median(trend_db[:, -half:] - trend_db[:, :half], 1) / (len(bins) - half)
    intercepts = np.median(trend_db - slopes[:, None] * bins.astype(np.float32), 1)
    first_bin, last_bin = (int(_CEPSTRUM_RATE / frequency_hz) for frequency_hz in reversed(_PEAK_RANGE_HZ))
    peak_bins, peaks_db = _find_peaks(cepstra_db[:, first_bin : last_bin + 2])
    prominences = peaks_db - intercepts - slopes * (first_bin + peak_bins)
    return np.asarray(prominences[np.isfinite(prominences)], np.float32)

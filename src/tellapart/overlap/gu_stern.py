"""Gu and Stern's segmentation of simultaneous speech. Equation numbers refer to their paper.

The paper gives no value except the 20 %. The defaults were tuned on the training voices by `training.dominance`.
"""

from dataclasses import dataclass

import numpy as np

from tellapart.features.pitch import apply_median_filter, estimate_pitch, frame_signal
from tellapart.overlap.frames import WINDOW_SAMPLES, compute_windowed_power
from tellapart.overlap.segmentation import ClusteringConfig, Doubles, find_peaks, get_neighborhoods, standardize_columns
from tellapart.records import Floats, Indices
from tellapart.timeline import Mask

_MASK_FRACTION = 0.2
_FFT_SIZE = 512
_CORRELATION_RADIUS_FRAMES = 5
_CLUSTERING = ClusteringConfig(prior_frames=5.2, ridge=0.099, exponent=1.1)


def compute_mask_features(samples: Floats) -> tuple[Floats, Floats]:
    """Return S(n) and Ratio(n) (equations 4 and 5), from the mask of the strongest 20 % of time-frequency cells."""
    windowed = frame_signal(samples, _FFT_SIZE) * np.hamming(_FFT_SIZE).astype(np.float32)
    magnitude = np.abs(np.fft.rfft(windowed, norm="forward")[:, 1:])
    threshold_rank = int((1 - _MASK_FRACTION) * magnitude.size)
    mask = magnitude > np.partition(magnitude, threshold_rank, None)[threshold_rank]
    low_counts, high_counts = mask.reshape(-1, 2, _FFT_SIZE // 4).sum(2, dtype=np.float32).T
    return low_counts + high_counts, high_counts / np.maximum(low_counts, 1)


def compute_kurtosis(samples: Floats) -> Floats:
    """Return each frame's excess kurtosis (equation 6)."""
    frames = frame_signal(samples, WINDOW_SAMPLES)
    squares = np.square(frames - frames.mean(1, keepdims=True))
    squares /= squares.mean(1, keepdims=True) + np.float32(1e-30)
    return np.asarray(np.square(squares).mean(1) - 3)


def compute_zero_crossing_rate(samples: Floats) -> Floats:
    """Return each frame's ZCR (equation 7)."""
    signs = np.sign(samples)
    return np.asarray(frame_signal(np.abs(np.diff(signs, append=signs[-1:])), WINDOW_SAMPLES).mean(1) / 2)


def _interpolate_log_pitch(f0_hz: Floats) -> Doubles:
    """Return log2 of `f0_hz`, linearly interpolated across unvoiced frames."""
    voiced = np.flatnonzero(f0_hz)
    return np.interp(np.arange(len(f0_hz)), voiced, np.log2(f0_hz[voiced])) if len(voiced) else np.zeros(len(f0_hz))


def _compute_differences(values: Floats | Doubles) -> Doubles:
    return np.asarray(np.diff(values, axis=0, prepend=values[:1]))


def _compute_local_correlation(first: Doubles, second: Doubles) -> Doubles:
    x, y = (standardize_columns(get_neighborhoods(values, _CORRELATION_RADIUS_FRAMES).T) for values in (first, second))
    return np.asarray((x * y).mean(0))


@dataclass(frozen=True)
class GuSternSegmenter:
    """A `Segmenter`. Distances between consecutive frames are in standard deviations."""

    median_radius_frames: int = 1
    silence_cell_count: float = 14.0
    """A frame with a lower S(n) is silent."""
    minimum_radius_frames: int = 4
    min_ratio_jump: float = 0.3
    min_distance: float = 0.097
    """The distance that confirms a first-pass candidate."""
    candidate_distance: float = 0.28
    """A distance peak this high is a candidate by itself."""
    min_spacing_frames: int = 2
    weights: tuple[float, ...] = (1.5, 0.47, 1.1, 0.038, 0.26)
    """Of S(n), Ratio(n), pitch, kurtosis and ZCR."""
    clustering: ClusteringConfig = _CLUSTERING
    max_power_correlation: float = 0.85
    """Candidates whose distance correlates more with the power's change are vetoed. Tuning would disable the veto."""
    transform_features: bool = True
    """Use sqrt S(n), log(1 + Ratio(n)) and interpolated log pitch, and standardise features for the distance."""

    def extract_features(self, samples: Floats) -> Floats:
        """Return S(n), Ratio(n), pitch, kurtosis, ZCR and log power, (frames, 6)."""
        f0_hz = estimate_pitch(samples)
        pitch = _interpolate_log_pitch(f0_hz) if self.transform_features else f0_hz
        waveform_features = pitch, compute_kurtosis(samples), compute_zero_crossing_rate(samples)
        log_power = np.log(compute_windowed_power(samples) + 1e-12)
        return np.array([*compute_mask_features(samples), *waveform_features, log_power], np.float32).T

    def _smooth_mask_features(self, features: Floats) -> tuple[Floats, Floats]:
        cell_counts, ratio = (apply_median_filter(row, 2 * self.median_radius_frames + 1) for row in features.T[:2])
        return cell_counts, np.log1p(ratio) if self.transform_features else ratio

    def _find_candidates(self, features: Floats) -> Mask:
        """First pass: silence boundaries, local minima of S(n), and jumps of Ratio(n)."""
        cell_counts, ratio = self._smooth_mask_features(features)
        is_silent, jumps = cell_counts < self.silence_cell_count, np.abs(_compute_differences(ratio))
        is_local_minimum = find_peaks(-cell_counts, self.minimum_radius_frames) & ~is_silent
        is_jump = find_peaks(jumps, 1) & (jumps > self.min_ratio_jump)
        return np.asarray(np.diff(is_silent, prepend=is_silent[:1]) | is_local_minimum | is_jump)

    def compute_distance_terms(self, features: Floats) -> Doubles:
        """Return the frame-to-frame differences (frames, 3) of pitch, kurtosis and ZCR, whose norm is the distance."""
        vectors = features[:, 2:5]
        if self.transform_features:
            differences = _compute_differences(standardize_columns(vectors) * self.weights[2:])
            return np.asarray(differences / np.linalg.norm(self.weights[2:]))
        return np.asarray(_compute_differences(vectors) / (np.linalg.norm(vectors.std(0)) + 1e-9))

    def detect_changes(self, features: Floats) -> Indices:
        """Second pass: keep the candidates at which pitch, kurtosis and ZCR change independently of the power."""
        distance = np.linalg.norm(self.compute_distance_terms(features), axis=1)
        power_correlation = _compute_local_correlation(distance, np.abs(_compute_differences(features[:, 5])))
        is_distance_peak = find_peaks(distance, 1) & (distance > self.candidate_distance)
        is_candidate = self._find_candidates(features) | is_distance_peak
        strength = get_neighborhoods(distance, 2).max(1)
        strength *= is_candidate & (strength > self.min_distance) & (power_correlation < self.max_power_correlation)
        return np.flatnonzero(find_peaks(strength, self.min_spacing_frames) & (strength > 0))

    def compute_clustering_features(self, features: Floats) -> Doubles:
        cell_counts, ratio = self._smooth_mask_features(features)
        cell_counts = np.sqrt(cell_counts) if self.transform_features else cell_counts
        return standardize_columns(np.column_stack([cell_counts, ratio, features[:, 2:5]])) * self.weights

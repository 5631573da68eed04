"""Gu and Stern's baseline: MFCC features, change detection by the Bayesian information criterion, KL2 clustering.

The defaults were tuned on the training voices by `training.dominance`.
"""

from dataclasses import dataclass

import numpy as np

from tellapart.features.fbank import stream_fbank
from tellapart.features.mfcc import compute_mfcc
from tellapart.overlap.segmentation import ClusteringConfig, Doubles, find_peaks, standardize_columns
from tellapart.records import Floats, Indices

_CLUSTERING = ClusteringConfig(prior_frames=1.5, ridge=1.2, exponent=1.1)


def compute_likelihood_gain(vectors: Doubles, window_frames: int, ridge: float) -> Doubles:
    """Return L1 - L0 (equations 1 and 2) for a change at each frame that has `window_frames` on both sides."""
    augmented = np.column_stack([np.ones(len(vectors)), vectors])
    sums = np.cumsum(np.insert(augmented[:, :, None] * augmented[:, None], 0, 0, axis=0), axis=0)
    floor = np.diag(np.r_[0, np.full(vectors.shape[1], ridge)])
    # With a leading 1 in each vector, the moment matrix has the same determinant as the covariance.
    split, merged = (
        np.linalg.slogdet((sums[length:] - sums[:-length]) / length + floor)[1]
        for length in (window_frames, 2 * window_frames)
    )
    return np.asarray(window_frames * (merged - (split[:-window_frames] + split[window_frames:]) / 2))


@dataclass(frozen=True)
class BicSegmenter:
    """A `Segmenter`."""

    mfcc_order: int = 2
    """The number of coefficients after c0."""
    window_frames: int = 5
    ridge: float = 0.11
    penalty: float = 0.63
    """λ of equation 3."""
    min_spacing_frames: int = 3
    c0_weight: float = 3.0
    clustering: ClusteringConfig = _CLUSTERING

    def extract_features(self, samples: Floats) -> Floats:
        return compute_mfcc(np.concatenate(list(stream_fbank([samples]))))

    def detect_changes(self, features: Floats) -> Indices:
        """Return the positive peaks of equation 3."""
        if len(features) < 2 * self.window_frames:
            return np.zeros(0, np.int64)
        d = self.mfcc_order + 1
        cost = self.penalty / 2 * (d + d * (d + 1) / 2) * np.log(2 * self.window_frames)
        delta_bic = compute_likelihood_gain(self.compute_clustering_features(features), self.window_frames, self.ridge)
        delta_bic -= cost
        return np.flatnonzero(find_peaks(delta_bic, self.min_spacing_frames) & (delta_bic > 0)) + self.window_frames

    def compute_clustering_features(self, features: Floats) -> Doubles:
        weights = np.r_[self.c0_weight, np.ones(self.mfcc_order)]
        return np.asarray(standardize_columns(features[:, : self.mfcc_order + 1]) * weights)

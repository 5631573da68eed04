"""Segments modelled as Gaussians, and their clustering into two speakers (Gu and Stern, section 5)."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tellapart.features.pitch import HOP_SAMPLES
from tellapart.overlap.frames import FrameLabels, compute_windowed_power, mask_silence
from tellapart.records import SAMPLE_RATE, Floats, Indices
from tellapart.timeline import Mask

Doubles = NDArray[np.float64]
Gaussians = tuple[Doubles, Doubles]
"""Means (n, d) and covariances (n, d, d)."""

_MAX_UTTERANCE_SAMPLES = 10 * SAMPLE_RATE  # the paper's statistics are per utterance, so longer input is divided
_MAX_ANCHOR_COUNT = 300  # with more segments, each is compared with a subsample


@dataclass(frozen=True)
class ClusteringConfig:
    """The regularisation of the segment models, and the distance between them."""

    prior_frames: float
    """The weight of a unit covariance prior, which keeps short segments' covariances invertible."""
    ridge: float
    """Added to every variance."""
    exponent: float
    """Applied to each divergence."""


class Segmenter(Protocol):
    """A method that proposes speaker changes and supplies the features for clustering the resulting segments."""

    @property
    def clustering(self) -> ClusteringConfig: ...

    def extract_features(self, samples: Floats) -> Floats:
        """Return (frames, features) for one utterance."""

    def detect_changes(self, features: Floats) -> Indices:
        """Return the frame indices above 0 at which a segment starts."""

    def compute_clustering_features(self, features: Floats) -> Doubles:
        """Return (frames, d), with about unit variance."""


def standardize_columns(values: Floats | Doubles) -> Doubles:
    """Scale each column to zero mean and unit variance."""
    centered = values - values.mean(0, dtype=np.float64)
    return np.asarray(centered / (centered.std(0) + 1e-9))


def get_neighborhoods(values: Floats | Doubles, radius: int) -> Doubles:
    """Return a view (frames, 2 * radius + 1) of the values around each frame."""
    return sliding_window_view(values.take(np.arange(-radius, len(values) + radius), mode="clip"), 2 * radius + 1)


def find_peaks(values: Floats | Doubles, radius: int) -> Mask:
    """Return whether each frame is the first maximum within `radius` frames."""
    return np.asarray(get_neighborhoods(values, radius).argmax(1) == radius)


def fit_gaussians(vectors: Doubles, starts: Indices, config: ClusteringConfig) -> Gaussians:
    """Fit one Gaussian to each segment (equation 8)."""
    counts, identity = np.diff(starts, append=len(vectors)), np.eye(vectors.shape[1])
    means = np.add.reduceat(vectors, starts) / counts[:, None]
    scatter = np.array([rows.T @ rows for rows in np.split(vectors - means.repeat(counts, 0), starts[1:])])
    covariances = (scatter + config.prior_frames * identity) / (counts + config.prior_frames)[:, None, None]
    return means, covariances + config.ridge * identity


def _compute_directed_term(first: Gaussians, second: Gaussians) -> Doubles:
    """Return tr(Cj⁻¹ Ci) + (μi - μj)ᵀ Cj⁻¹ (μi - μj) for each i of `first` and j of `second`."""
    (mu_i, c_i), (mu_j, c_j) = first, second
    precisions = np.linalg.inv(c_j)
    weighted_means = np.einsum("jab,jb->ja", precisions, mu_j)
    moments = c_i + mu_i[:, :, None] * mu_i[:, None]
    traces = moments.reshape(len(mu_i), -1) @ precisions.reshape(len(mu_j), -1).T
    return np.asarray(traces - 2 * mu_i @ weighted_means.T + (mu_j * weighted_means).sum(1))


def compute_divergence(first: Gaussians, second: Gaussians) -> Doubles:
    """Return D(i, j) of equation 10, which equals KL2 of equation 14."""
    terms = _compute_directed_term(first, second) + _compute_directed_term(second, first).T
    return np.asarray(np.maximum(terms / 2 - first[0].shape[1], 0))


def _find_best_partition(distances: Doubles, weights: Doubles) -> Mask:
    """Return the split along the principal axis of `distances` that minimises the within-cluster distance."""
    centering, sqrt_weights = np.eye(len(weights)) - weights, np.sqrt(weights)
    gram = sqrt_weights[:, None] * (centering @ distances @ centering.T) * sqrt_weights
    coordinates = np.linalg.eigh(gram)[1][:, 0] / sqrt_weights
    partitions = coordinates.argsort().argsort() < np.arange(1, len(weights))[:, None]
    membership = np.stack([partitions, ~partitions]) * weights
    costs = (((membership @ distances) * membership).sum(2) / membership.sum(2)).sum(0)
    return np.asarray(partitions[costs.argmin()])


def cluster_segments(vectors: Doubles, changes: Indices, config: ClusteringConfig) -> FrameLabels:
    """Label each frame 0 or 1, constant between consecutive `changes`."""
    starts = np.r_[0, changes]
    counts = np.diff(starts, append=len(vectors))
    if len(starts) == 1:
        return np.zeros(len(vectors), np.int64)
    means, covariances = fit_gaussians(vectors, starts, config)
    anchors = slice(None, None, -(-len(starts) // _MAX_ANCHOR_COUNT))
    distances = compute_divergence((means, covariances), (means[anchors], covariances[anchors])) ** config.exponent
    partition = _find_best_partition(distances[anchors], counts[anchors] / counts[anchors].sum())
    membership = np.stack([partition, ~partition]) * counts[anchors]
    membership = membership / membership.sum(1, keepdims=True)
    dispersion = ((membership @ distances[anchors]) * membership).sum(1) / 2
    return np.asarray((distances @ membership.T - dispersion).argmin(1).repeat(counts))


def segment_and_cluster(samples: Floats, segmenter: Segmenter) -> tuple[Indices, FrameLabels]:
    """Return the proposed changes and the frame labels for at least one frame of `samples` at 16 kHz."""
    utterance_count = -(-len(samples) // _MAX_UTTERANCE_SAMPLES)
    offsets = np.arange(utterance_count) * (len(samples) // HOP_SAMPLES) // utterance_count
    features = [segmenter.extract_features(utterance) for utterance in np.split(samples, offsets[1:] * HOP_SAMPLES)]
    changes = np.concatenate(
        [offset + segmenter.detect_changes(rows) for offset, rows in zip(offsets, features, strict=True)]
    )
    vectors = segmenter.compute_clustering_features(np.concatenate(features))
    return changes, mask_silence(
        cluster_segments(vectors, changes, segmenter.clustering), compute_windowed_power(samples)
    )

"""Operations on a partition of segments into clusters: initialization, reassignment and merging."""

from dataclasses import replace

import numpy as np

from tellapart.clustering import reindex_labels
from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.segments import Segments
from tellapart.features.vectors import l2_normalize
from tellapart.records import Indices

_MIN_SEGMENTS_PER_CLUSTER = 4
_MAX_COOCCURRENCE = 0.25
_RELIABLE_SECONDS = 6


def _keep_min_count(min_count: int, labels: Indices, fallback: Indices) -> Indices:
    return labels if labels.max() + 1 >= min_count else fallback


def reassign_segments(segments: Segments, labels: Indices, min_count: int = 1) -> Indices:
    """Run two k-means iterations with leave-one-out centroids, unless fewer than `min_count` clusters would remain."""
    new_labels = labels
    for _ in range(2):
        new_labels = reindex_labels(segments.compute_centroid_distances(segments.compute_weights(new_labels)).argmin(0))
    return _keep_min_count(min_count, new_labels, labels)


def remove_tiny_clusters(segments: Segments, labels: Indices, min_count: int, config: NeuralConfig) -> Indices:
    """Reassign the segments of clusters below `config.min_cluster_seconds`, keeping `min_count` clusters."""
    weights = segments.compute_weights(labels)
    seconds = weights.sum(1)
    is_kept = seconds >= min(config.min_cluster_seconds, np.sort(seconds)[::-1][:min_count][-1])
    if is_kept.all():
        return labels
    nearest = np.flatnonzero(is_kept)[segments.compute_centroid_distances(weights[is_kept]).argmin(0)]
    return reindex_labels(np.where(is_kept[labels], labels, nearest))


def _cluster_from_farthest_seeds(segments: Segments, seed_count: int) -> Indices:
    """Run spherical k-means from farthest-first seeds, so that a speaker with little speech gets a cluster."""
    embeddings, reliability = segments.embeddings, np.minimum(segments.seconds, 1) ** 0.5
    max_similarity = embeddings @ l2_normalize(segments.seconds @ embeddings)
    seeds = []
    for _ in range(seed_count):
        seeds.append(embeddings[((1 - max_similarity) * reliability).argmax()])
        max_similarity = np.maximum(max_similarity, embeddings @ seeds[-1])
    centroids = np.stack(seeds)
    for _ in range(4):
        labels = reindex_labels((embeddings @ centroids.T).argmax(1))
        centroids = l2_normalize(segments.compute_weights(labels) @ embeddings)
    return labels


def _bisect_largest_cluster(segments: Segments, labels: Indices) -> Indices:
    """Split the largest cluster along its first principal component, which farthest-first seeds tend to miss."""
    members = np.flatnonzero(labels == np.bincount(labels, segments.seconds).argmax())
    points, seconds = segments.whitened_embeddings[members], segments.seconds[members]
    residuals = (points - seconds @ points / seconds.sum()) * seconds[:, None]
    direction = residuals[np.square(residuals).sum(1).argmax()]
    for _ in range(12):
        direction = l2_normalize((residuals @ direction) @ residuals)
    new_labels = labels.copy()
    new_labels[members[residuals @ direction > 0]] = labels.max() + 1
    return reindex_labels(new_labels)


def initialize_labels(segments: Segments, min_count: int, config: NeuralConfig) -> Indices:
    """Return an over-clustering, in which each cluster should contain a single speaker."""
    max_count = 2 + len(segments.starts) // _MIN_SEGMENTS_PER_CLUSTER
    labels = _cluster_from_farthest_seeds(segments, max(min(config.seed_count, max_count), min_count + 2))
    labels = remove_tiny_clusters(segments, reassign_segments(segments, labels, min_count), min_count, config)
    for _ in range(labels.max() + 1, min(config.initial_cluster_count, max_count)):
        labels = _bisect_largest_cluster(segments, labels)
    return remove_tiny_clusters(segments, reassign_segments(segments, labels, min_count), min_count, config)


def _suppress_direction(segments: Segments, labels: Indices, pair: Indices, strength: float) -> Segments:
    """Shrink the whitened space along the difference of the centroids of `pair`, as within-speaker variation.

    This rank-one WCCN update removes a change of channel for all speakers once it is known for one of them. It
    applies only to clusters from different periods: other differences may be due to a second speaker in one cluster.
    """
    weights, points = segments.compute_weights(labels), segments.whitened_embeddings
    seconds = weights.sum(1)
    centroids = weights @ points / seconds[:, None]
    difference = centroids[pair[0]] - centroids[pair[1]]
    between_scatter = seconds[pair].prod() / seconds[pair].sum() * (difference @ difference)
    within_scatter = segments.seconds @ np.square(points - centroids[labels]).mean(1)
    first, second = (np.bincount(segments.local_speakers // 3, row) for row in weights[pair])
    cooccurrence = np.minimum(first * seconds[pair[1]], second * seconds[pair[0]]).sum() / seconds[pair].prod()
    strength *= max(0, 1 - cooccurrence / _MAX_COOCCURRENCE) * min(1, seconds[pair].min() / _RELIABLE_SECONDS) ** 2
    scale = np.float32((1 + strength * between_scatter / (within_scatter + 1e-6)) ** -0.5)
    direction = l2_normalize(difference)
    update = (1 - scale) * np.outer(direction, direction @ segments.whitening)
    return replace(segments, whitening=(segments.whitening - update).astype(np.float32))


def merge_clusters(
    segments: Segments, labels: Indices, pair: Indices, min_count: int, config: NeuralConfig
) -> tuple[Segments, Indices]:
    """Merge the two clusters of `pair`. Return the segments with the adapted whitening, and their new labels."""
    segments = _suppress_direction(segments, labels, pair, config.nuisance_suppression)
    labels = reassign_segments(segments, reindex_labels(np.where(labels == pair[1], pair[0], labels)), min_count)
    return segments, remove_tiny_clusters(segments, labels, min_count, config)

"""Spherical k-means with k-means++ initialization. Equation numbers refer to Zhang, Liu and Jing, section 4.5."""

import numpy as np
from numpy.random import Generator

from tellapart.features.vectors import l2_normalize
from tellapart.records import Floats, Indices

_RESTART_COUNT = 10
_MAX_ITERATIONS = 50
_RELATIVE_TOLERANCE = 1e-5


def reindex_labels(labels: Indices) -> Indices:
    """Map `labels` to consecutive integers from 0, preserving their order."""
    return np.unique(labels, return_inverse=True)[1]


def compute_cosine_distances(vectors: Floats, centroids: Floats) -> Floats:
    """Return (1 - cos) / 2 (equation 4) between unit `vectors` (n, D) and unit `centroids` (k, D), as (n, k)."""
    similarities: Floats = vectors @ centroids.T
    return (1 - similarities) / np.float32(2)


def initialize_centroids(vectors: Floats, cluster_count: int, rng: Generator, power: int = 2) -> Floats:
    """K-means++: sample each centroid in proportion to its distance from the previous ones, raised to `power`."""
    min_distances, indices = np.ones(len(vectors)), []
    for _ in range(cluster_count):
        weights = np.maximum(min_distances, 1e-6) ** power
        indices.append(rng.choice(len(vectors), p=weights / weights.sum()))
        min_distances = np.minimum(min_distances, compute_cosine_distances(vectors, vectors[indices[-1:]])[:, 0])
    return vectors[indices]


def run_kmeans(vectors: Floats, centroids: Floats) -> tuple[float, Floats]:
    """Run Lloyd iterations from `centroids` until convergence. Return the inertia (equation 3) and the centroids."""
    previous_inertia = np.inf
    for _ in range(_MAX_ITERATIONS):
        distances = compute_cosine_distances(vectors, centroids)
        inertia = float(np.square(distances.min(1)).sum())
        if inertia >= (1 - _RELATIVE_TOLERANCE) * previous_inertia:
            break
        membership = distances.argmin(1) == np.arange(len(centroids))[:, None]
        previous_inertia, centroids = inertia, l2_normalize(membership.astype(np.float32) @ vectors)
    return inertia, centroids


def fit_kmeans(vectors: Floats, cluster_count: int, rng: Generator) -> Floats:
    """Return at most `cluster_count` centroids of unit `vectors` (n, D), from the restart with the lowest inertia."""
    cluster_count = min(cluster_count, len(vectors))
    runs = (run_kmeans(vectors, initialize_centroids(vectors, cluster_count, rng)) for _ in range(_RESTART_COUNT))
    return min(runs, key=lambda run: run[0])[1]


def assign_clusters(vectors: Floats, centroids: Floats) -> Indices:
    """Label each vector by its nearest centroid. Labels are consecutive from 0."""
    return reindex_labels(compute_cosine_distances(vectors, centroids).argmin(1))

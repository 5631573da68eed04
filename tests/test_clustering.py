"""Spherical k-means, as specified by Zhang, Liu and Jing, section 4.5."""

import numpy as np
import pytest

from tellapart.clustering import assign_clusters, compute_cosine_distances, fit_kmeans, initialize_centroids
from tellapart.features.vectors import l2_normalize

VECTORS = np.array([[1.0, 0], [0, 1], [-1, 0]])


def test_distance_matches_equation_4():
    assert compute_cosine_distances(VECTORS[:1], VECTORS).tolist() == [[0, 0.5, 1]]


def test_initial_centroids_are_sampled_by_squared_distance():
    rng = np.random.default_rng(0)
    draws = (initialize_centroids(VECTORS, 2, rng) for _ in range(1500))
    coordinates = [second[0] for first, second in draws if first[0] == 1]
    assert coordinates.count(-1) / len(coordinates) == pytest.approx(1 / (1 + 0.5**2), abs=0.05)


def test_kmeans_finds_clusters_of_unequal_size():
    rng, expected = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 15, 5])
    vectors = l2_normalize(np.eye(8)[expected] + rng.normal(0, 0.1, (80, 8)))
    labels = assign_clusters(vectors, fit_kmeans(vectors, 3, rng))
    assert len(set(labels)) == len(set(zip(labels, expected, strict=True))) == 3

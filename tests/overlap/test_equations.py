"""The equations of Gu and Stern, compared with direct implementations."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import sqrtm

from tellapart.overlap import gu_stern
from tellapart.overlap.bic import BicSegmenter, compute_likelihood_gain
from tellapart.overlap.segmentation import ClusteringConfig, cluster_segments, compute_divergence, fit_gaussians
from tellapart.records import SAMPLE_RATE

UNREGULARIZED = ClusteringConfig(prior_frames=0, ridge=0, exponent=1)


def generate_tone(frequency_hz):
    return np.sin(2 * np.pi * frequency_hz * np.arange(SAMPLE_RATE) / SAMPLE_RATE + 0.1).astype(np.float32)


def test_mask_keeps_20_percent_and_ratio_follows_spectral_tilt():
    white_noise = np.random.default_rng(0).normal(size=SAMPLE_RATE + 1).astype(np.float32)
    cell_counts, ratio = gu_stern.compute_mask_features(
        np.r_[white_noise[1:] + white_noise[:-1], white_noise[1:] - white_noise[:-1]]
    )
    assert cell_counts.sum() == pytest.approx(0.2 * 200 * 256, abs=2)
    assert ratio[:95].max() < 0.5 < 2 < ratio[105:].min()


def test_kurtosis_and_zero_crossing_rate_match_reference_values():
    noise = np.random.default_rng(0).laplace(size=SAMPLE_RATE).astype(np.float32)
    assert gu_stern.compute_kurtosis(noise)[10] == pytest.approx(stats.kurtosis(noise[1480:1880]), rel=1e-4)
    assert gu_stern.compute_zero_crossing_rate(generate_tone(400))[2:-2] == pytest.approx(2 * 400 / SAMPLE_RATE)


def test_divergence_equals_equations_10_and_14():
    vectors = np.random.default_rng(0).normal(size=(60, 3)) * np.linspace(1, 3, 60)[:, None]
    models = fit_gaussians(vectors, np.array([0, 25]), UNREGULARIZED)
    (ci, cj), mean_difference = (np.cov(rows.T, bias=True) for rows in np.split(vectors, [25])), np.subtract(*models[0])
    inv = np.linalg.inv
    equation_10 = (
        np.trace((ci - cj) @ (inv(cj) - inv(ci))) / 2
        + np.trace((inv(cj) + inv(ci)) @ np.outer(mean_difference, mean_difference)) / 2
    )
    ratios = sqrtm(ci) @ inv(sqrtm(cj)), inv(sqrtm(ci)) @ sqrtm(cj)
    equation_14 = (
        mean_difference @ (inv(ci) + inv(cj)) @ mean_difference / 2 + sum(np.trace(r @ r.T) for r in ratios) / 2 - 3
    )
    assert compute_divergence(models, models) == pytest.approx(np.array([[0, equation_10], [equation_14, 0]]), abs=1e-9)


def test_likelihood_gain_equals_equation_2_minus_equation_1():
    def compute_log_likelihood(rows):
        return stats.multivariate_normal(rows.mean(0), np.cov(rows.T, bias=True)).logpdf(rows).sum()

    x = np.random.default_rng(0).normal(size=(50, 3))
    expected = compute_log_likelihood(x[4:24]) + compute_log_likelihood(x[24:44]) - compute_log_likelihood(x[4:44])
    assert compute_likelihood_gain(x, 20, 0)[4] == pytest.approx(expected)


def test_bic_detects_a_single_change():
    features = np.random.default_rng(0).normal(size=(200, 30)).astype(np.float32)
    features[120:] += 4
    assert BicSegmenter(window_frames=30, min_spacing_frames=30, penalty=0.5).detect_changes(features).tolist() == [120]


@pytest.mark.parametrize("segment_count", [2, 9, 2000])
def test_segments_with_singular_covariance_are_clustered(segment_count):
    rng = np.random.default_rng(0)
    lengths, speakers = rng.integers(1, 4, segment_count), np.arange(segment_count) // max(1, segment_count // 4) % 2
    expected = speakers.repeat(lengths)
    vectors = rng.normal(0, 0.1, (len(expected), 5)) + 2 * expected[:, None]
    labels = cluster_segments(vectors, lengths.cumsum()[:-1], gu_stern.GuSternSegmenter().clustering)
    assert (labels ^ labels[0]).tolist() == expected.tolist()

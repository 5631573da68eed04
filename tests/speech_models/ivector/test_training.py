"""EM on data sampled from a known model, s = m + T w."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from threadpoolctl import threadpool_limits

from tellapart.speech_models.ivector.gmm import GaussianMixture
from tellapart.speech_models.ivector.projection import LdaProjection
from tellapart.speech_models.ivector.training import fit_extractor
from tellapart.speech_models.ivector.variability import TotalVariability

COMPONENT_COUNT = 6
FEATURE_COUNT = 5
RANK = 3


@pytest.fixture(scope="module")
def true_model():
    rng, shape = np.random.default_rng(0), (COMPONENT_COUNT, FEATURE_COUNT)
    means, variances = rng.normal(0, 6, shape), rng.uniform(0.5, 1.5, shape)
    ubm = GaussianMixture(*map(np.float32, (rng.dirichlet([20] * COMPONENT_COUNT), means, variances)))
    return TotalVariability(ubm, np.float32(rng.normal(0, 0.3, (*shape, RANK))))


def sample_frames(model, factor, frame_count, rng):
    components = rng.choice(COMPONENT_COUNT, frame_count, p=model.ubm.weights)
    means = model.ubm.means + model.matrix @ factor
    return np.float32(rng.normal(means[components], model.ubm.variances[components] ** 0.5))


@pytest.fixture(scope="module")
def speakers(true_model):
    """Each speaker's w, and the statistics of 200 frames of each."""
    rng = np.random.default_rng(1)
    factors = rng.normal(size=(300, RANK))
    return factors, true_model.ubm.compute_statistics(sample_frames(true_model, factor, 200, rng) for factor in factors)


def run_em(model, data, iteration_count):
    likelihoods = []
    for _ in range(iteration_count):
        model, likelihood = model.run_em_step(data)
        likelihoods.append(likelihood)
    return model, likelihoods


def is_increasing(likelihoods):
    return likelihoods[-1] > likelihoods[0] + 0.05 and all(b > a - 1e-4 for a, b in pairwise(likelihoods))


def test_ubm_likelihood_converges_to_that_of_the_true_model(true_model):
    rng = np.random.default_rng(2)
    frames, ubm = sample_frames(true_model, np.zeros(RANK), 6000, rng), true_model.ubm
    _, likelihoods = run_em(GaussianMixture.initialize(frames, 3 * COMPONENT_COUNT, rng), frames, 20)
    densities = [multivariate_normal(*pair).logpdf(frames) for pair in zip(ubm.means, ubm.variances, strict=True)]
    expected = logsumexp(densities, 0, ubm.weights[:, None]).mean()
    assert ubm.run_em_step(frames)[1] == pytest.approx(expected, abs=1e-3)
    assert is_increasing(likelihoods)
    assert likelihoods[-1] == pytest.approx(expected, abs=0.05)


def test_em_recovers_the_total_variability_subspace(true_model, speakers):
    def compute_angle_degrees(model):
        return np.degrees(subspace_angles(model.matrix.reshape(-1, RANK), true_model.matrix.reshape(-1, RANK)).max())

    initial = TotalVariability.initialize(true_model.ubm, RANK, np.random.default_rng(3))
    fitted, likelihoods = run_em(initial, [speakers[1]], 8)
    assert is_increasing(likelihoods)
    assert compute_angle_degrees(initial) > 60 and compute_angle_degrees(fitted) < 5
    assert np.linalg.norm(fitted.matrix) == pytest.approx(np.linalg.norm(true_model.matrix), rel=0.1)


def test_ivector_is_the_posterior_mean(true_model, speakers):
    factors, statistics = speakers
    ivectors = true_model.estimate_ivectors(true_model.reduce_statistics(statistics))
    matrix, precisions = true_model.matrix.reshape(-1, RANK), 1 / true_model.ubm.variances.ravel()
    counts = statistics.counts[0].repeat(FEATURE_COUNT)
    centered = statistics.sums[0].ravel() - counts * true_model.ubm.means.ravel()
    expected = np.linalg.solve(np.eye(RANK) + matrix.T * counts * precisions @ matrix, matrix.T * precisions @ centered)
    assert ivectors[0] == pytest.approx(expected, abs=1e-3)
    assert np.sqrt(np.mean((ivectors - factors) ** 2)) < 0.2


def test_approximate_ivectors_are_close_to_exact_ones(true_model, speakers):
    statistics = true_model.reduce_statistics(speakers[1])
    errors = true_model.approximate_ivectors(statistics) - true_model.estimate_ivectors(statistics)
    assert np.sqrt(np.mean(errors**2)) < 0.1


def test_reduced_statistics_are_additive(true_model):
    frames = sample_frames(true_model, np.ones(RANK), 200, np.random.default_rng(4))
    parts = true_model.reduce_statistics(true_model.ubm.compute_batch_statistics(frames.reshape(20, 10, FEATURE_COUNT)))
    (expected,) = true_model.reduce_statistics(true_model.ubm.compute_statistics([frames]))
    assert parts.sum(0) == pytest.approx(expected, rel=1e-3, abs=0.01)


def test_lda_selects_the_between_speaker_direction():
    rng, labels = np.random.default_rng(5), np.arange(400) % 20
    ivectors = rng.normal(0, [5, 0.3, 1], (400, 3)) + np.outer(rng.normal(0, 2, 20)[labels], [0, 1, 0])
    (direction,) = LdaProjection.fit(np.float32(ivectors), labels, 1).basis.T
    assert abs(direction[1]) / np.linalg.norm(direction) > 0.95


def test_fitted_model_is_independent_of_the_thread_count():
    utterances = list(np.random.default_rng(0).normal(size=(30, 200, 20)).astype(np.float16))

    def compute_checksum(thread_count):
        with threadpool_limits(thread_count):
            return fit_extractor(utterances, np.arange(30) % 10, 200).checksum

    assert compute_checksum(2) == compute_checksum(1)

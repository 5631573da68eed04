"""The universal background model: a Gaussian mixture with diagonal covariances, and its Baum-Welch statistics."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from tellapart.records import Floats

_BATCH_FRAMES = 1024  # keeps the posteriors in the CPU cache
_MIN_LOG_POSTERIOR = np.float32(-30)  # lower values would become subnormal, which is slow
_VARIANCE_FLOOR = 0.01  # relative to the global variance


@dataclass(frozen=True, eq=False)
class BaumWelchStatistics:
    """Zeroth-order (n, C) and first-order (n, C, F) statistics of n utterances, for C components and F features."""

    counts: Floats
    sums: Floats


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Weights (C,), means (C, F) and variances (C, F). The concatenated means are the supervector m of equation 2."""

    weights: Floats
    means: Floats
    variances: Floats

    @classmethod
    def initialize(cls, frames: Floats, component_count: int, rng: Generator) -> "GaussianMixture":
        """Return an EM starting point: equal weights, the global variance, and means near randomly drawn frames."""
        means = frames[rng.choice(len(frames), component_count, replace=False)]
        variances = np.tile(frames.var(0), (component_count, 1))
        return cls(np.full(component_count, 1 / component_count, np.float32), (means + frames.mean(0)) / 2, variances)

    @cached_property
    def _coefficients(self) -> Floats:
        """(2F + 1, C): each component's log density is linear in the output of `_expand_quadratic`."""
        normalizers = np.log(2 * np.pi * self.variances) + self.means**2 / self.variances
        constants = np.log(self.weights) - normalizers.sum(1) / 2
        return np.vstack([constants, (self.means / self.variances).T, -0.5 / self.variances.T], dtype=np.float32)

    def _compute_posteriors(self, expanded_frames: Floats) -> tuple[Floats, float]:
        """Return the component posteriors (frames, C) and the total log likelihood."""
        scores = expanded_frames @ self._coefficients
        max_scores = scores.max(1, keepdims=True)
        scores -= max_scores
        np.exp(np.maximum(scores, _MIN_LOG_POSTERIOR, out=scores), out=scores)
        totals = scores.sum(1, keepdims=True)
        scores *= 1 / totals
        return scores, float((max_scores + np.log(totals)).sum())

    def compute_statistics(self, utterances: Iterable[Floats]) -> BaumWelchStatistics:
        """Return the statistics of `utterances`, each (frames, F) and of any length."""
        moments = np.array([self._accumulate_moments(frames, max_order=1)[0] for frames in utterances], np.float32)
        moments = moments.reshape(-1, len(self.weights), 1 + self.means.shape[1])
        return BaumWelchStatistics(moments[..., 0], moments[..., 1:])

    def compute_batch_statistics(self, batch: Floats) -> BaumWelchStatistics:
        """Vectorise `compute_statistics` over a `batch` (n, frames, F) of short utterances of equal length."""
        posteriors, _ = self._compute_posteriors(_expand_quadratic(batch.reshape(-1, batch.shape[2])))
        posteriors = posteriors.reshape(*batch.shape[:2], -1)
        return BaumWelchStatistics(posteriors.sum(1), posteriors.transpose(0, 2, 1) @ batch)

    def _accumulate_moments(self, frames: Floats, max_order: int) -> tuple[Floats, float]:
        """Return each component's moments of order 0 to `max_order`, concatenated, and the total log likelihood."""
        width = 1 + max_order * frames.shape[1]
        moments, log_likelihood = np.zeros((len(self.weights), width), np.float32), 0.0
        for start in range(0, len(frames), _BATCH_FRAMES):
            expanded_frames = _expand_quadratic(frames[start : start + _BATCH_FRAMES])
            posteriors, batch_log_likelihood = self._compute_posteriors(expanded_frames)
            moments += posteriors.T @ expanded_frames[:, :width]
            log_likelihood += batch_log_likelihood
        return moments, log_likelihood

    def run_em_step(self, frames: Floats) -> tuple["GaussianMixture", float]:
        """Return the updated mixture, and the mean log likelihood of `frames` (n, F) before the update."""
        moments, log_likelihood = self._accumulate_moments(frames, max_order=2)
        counts = moments[:, :1] + np.float32(1e-3)
        means, squares = np.hsplit(moments[:, 1:] / counts, 2)
        global_variance = np.average(squares, 0, counts[:, 0]) - np.average(means, 0, counts[:, 0]) ** 2
        variances = np.maximum(squares - means**2, _VARIANCE_FLOOR * global_variance)
        return GaussianMixture(counts[:, 0] / counts.sum(), means, variances), log_likelihood / len(frames)


def _expand_quadratic(frames: Floats) -> Floats:
    """Return [1, x, x²] for each frame x."""
    return np.hstack([np.ones((len(frames), 1), np.float32), frames, np.square(frames)], dtype=np.float32)

"""Total variability: s = m + T w (equation 2), where the i-vector is the posterior mean of w.

With counts N_c and sums F_c, that posterior has the precision L = I + sum_c N_c T_c' S_c^-1 T_c and the mean
L^-1 b, where b = sum_c T_c' S_c^-1 (F_c - N_c m_c) and S_c is the covariance of component c.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from tellapart.records import Floats
from tellapart.speech_models.ivector.gmm import BaumWelchStatistics, GaussianMixture

_BATCH_SIZE = 64
_INITIAL_SCALE = 0.3  # in component standard deviations, over all dimensions together
_RIDGE = 1e-3  # keeps the system solvable for a component with zero occupancy


@dataclass(frozen=True, eq=False)
class TotalVariability:
    """A UBM, and the matrix T as (C, F, R) for i-vectors of R dimensions."""

    ubm: GaussianMixture
    matrix: Floats

    @classmethod
    def initialize(cls, ubm: GaussianMixture, dimensions: int, rng: Generator) -> "TotalVariability":
        """Return a random EM starting point."""
        noise = rng.standard_normal((*ubm.means.shape, dimensions), np.float32)
        return cls(ubm, noise * _INITIAL_SCALE * np.sqrt(ubm.variances / dimensions)[..., None])

    @property
    def dimensions(self) -> int:
        return int(self.matrix.shape[2])

    @cached_property
    def _weighted_matrix(self) -> Floats:
        """S_c^-1 T_c, (C, F, R)."""
        return self.matrix / self.ubm.variances[..., None]

    @cached_property
    def _projected_means(self) -> Floats:
        """T_c' S_c^-1 m_c, (C, R)."""
        return (self.ubm.means[:, None] @ self._weighted_matrix)[:, 0]

    @cached_property
    def _component_precisions(self) -> Floats:
        """T_c' S_c^-1 T_c, (C, R * R)."""
        return (self.matrix.transpose(0, 2, 1) @ self._weighted_matrix).reshape(len(self.matrix), -1)

    @cached_property
    def _mean_precision_eigensystem(self) -> tuple[Floats, Floats]:
        """The eigenvalues and eigenvectors of an average frame's contribution to L."""
        weighted = (self._weighted_matrix * self.ubm.weights[:, None, None]).reshape(-1, self.dimensions)
        eigenvalues, eigenvectors = np.linalg.eigh(self.matrix.reshape(-1, self.dimensions).T @ weighted)
        return eigenvalues, eigenvectors

    def reduce_statistics(self, statistics: BaumWelchStatistics) -> Floats:
        """Return the sufficient statistics [N, b], (n, C + R). They are additive over concatenated utterances."""
        weighted = self._weighted_matrix.reshape(-1, self.dimensions)
        linear_terms = statistics.sums.reshape(-1, len(weighted)) @ weighted - statistics.counts @ self._projected_means
        return np.hstack([statistics.counts, linear_terms])

    def estimate_ivectors(self, reduced_statistics: Floats) -> Floats:
        """Return the posterior means (n, R)."""
        counts, linear_terms = np.hsplit(reduced_statistics, [-self.dimensions])
        systems = zip(self._iter_precisions(counts), linear_terms, strict=True)
        return np.array([np.linalg.solve(*system) for system in systems], np.float32).reshape(-1, self.dimensions)

    def approximate_ivectors(self, reduced_statistics: Floats) -> Floats:
        """Approximate `estimate_ivectors` by assuming counts proportional to the UBM weights (Glembek et al. 2011).

        One basis then diagonalises every L, so no matrix is inverted.
        """
        counts, linear_terms = np.hsplit(reduced_statistics, [-self.dimensions])
        eigenvalues, basis = self._mean_precision_eigensystem
        means: Floats = (linear_terms @ basis / (1 + counts.sum(1, keepdims=True) * eigenvalues)) @ basis.T
        return means

    def _iter_precisions(self, counts: Floats) -> Iterator[Floats]:
        """Yield each utterance's L."""
        identity = np.eye(self.dimensions, dtype=np.float32)
        for start in range(0, len(counts), _BATCH_SIZE):
            for product in counts[start : start + _BATCH_SIZE] @ self._component_precisions:
                yield product.reshape(identity.shape) + identity

    def _compute_expectations(self, statistics: BaumWelchStatistics) -> tuple[Floats, Floats, float]:
        """Return E[w] (n, R), E[w w'] (n, R * R), and the log likelihood gain over T = 0, (b' L^-1 b - log |L|) / 2."""
        from scipy.linalg import lapack  # NumPy has no triangular inverse

        counts, linear_terms = np.hsplit(self.reduce_statistics(statistics), [-self.dimensions])
        means, second_moments, gain = [], [], 0.0
        for precision, b in zip(self._iter_precisions(counts), linear_terms, strict=True):
            factor = lapack.spotrf(precision.T)[0]
            inverse_factor = lapack.strtri(factor)[0]
            means.append(mean := inverse_factor @ (b @ inverse_factor))
            second_moments.append((inverse_factor @ inverse_factor.T + np.outer(mean, mean)).ravel())
            gain += float(b @ mean / 2 - np.log(factor.diagonal()).sum())
        return np.array(means), np.array(second_moments), gain

    def run_em_step(self, batches: Iterable[BaumWelchStatistics]) -> tuple["TotalVariability", float]:
        """Return the updated model, and the log likelihood gain per frame before the update."""
        component_count, feature_count, rank = self.matrix.shape
        squares, cross = np.zeros((component_count, rank * rank), np.float32), np.zeros_like(self.matrix)
        prior, utterance_count, frame_count, gain = np.zeros(rank * rank), 0, 0.0, 0.0
        for batch in batches:
            means, second_moments, batch_gain = self._compute_expectations(batch)
            centered_sums = batch.sums - batch.counts[..., None] * self.ubm.means
            cross += (centered_sums.reshape(len(means), -1).T @ means).reshape(component_count, feature_count, rank)
            squares += batch.counts.T @ second_moments
            prior += second_moments.sum(0)
            utterance_count += len(means)
            frame_count += float(batch.counts.sum())
            gain += batch_gain
        ridge = _RIDGE * np.eye(rank)
        matrix = [np.linalg.solve(a.reshape(rank, rank) + ridge, c.T).T for a, c in zip(squares, cross, strict=True)]
        # Minimum divergence step: rescaling w to the assumed standard normal prior accelerates EM.
        rescaling = np.linalg.cholesky(prior.reshape(rank, rank) / utterance_count)
        return TotalVariability(self.ubm, (matrix @ rescaling).astype(np.float32)), gain / frame_count

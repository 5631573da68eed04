"""Length normalisation and linear discriminant analysis (LDA) of i-vectors."""

from dataclasses import dataclass

import numpy as np

from tellapart.features.vectors import l2_normalize
from tellapart.records import Floats, Indices

_SHRINKAGE = 0.05  # of the within-class covariance, towards a scaled identity


@dataclass(frozen=True, eq=False)
class LdaProjection:
    """The mean i-vector (R,) and the discriminant basis (R, D)."""

    mean: Floats
    basis: Floats

    @classmethod
    def fit(cls, ivectors: Floats, labels: Indices, dimensions: int) -> "LdaProjection":
        """Fit to `ivectors` (n, R) and their class `labels`, which are consecutive from 0."""
        from scipy.linalg import eigh

        mean = ivectors.mean(0)
        vectors = l2_normalize(ivectors - mean).astype(np.float64)
        class_means = np.zeros((labels.max() + 1, vectors.shape[1]))
        np.add.at(class_means, labels, vectors)
        class_means /= np.bincount(labels)[:, None]
        within_covariance = np.cov(vectors - class_means[labels], rowvar=False)
        within_covariance += _SHRINKAGE * within_covariance.diagonal().mean() * np.eye(len(within_covariance))
        _, eigenvectors = eigh(np.cov(class_means[labels], rowvar=False), within_covariance)
        return cls(mean, eigenvectors[:, ::-1][:, :dimensions].astype(np.float32))

    def __call__(self, ivectors: Floats) -> Floats:
        """Project `ivectors` (n, R) to unit vectors (n, D)."""
        return l2_normalize((ivectors - self.mean) @ self.basis)

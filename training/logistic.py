"""L2-regularized logistic regression, fitted by Newton's method."""

import numpy as np
from scipy.special import expit

_ITERATION_COUNT = 25


def fit_logistic_regression(features: np.ndarray, labels: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Return coefficients for `features` (n, F), without an intercept. `ridge` is relative to the mean loss."""
    weights, coefficients = weights / weights.sum(), np.zeros(features.shape[1])
    for _ in range(_ITERATION_COUNT):
        probabilities = expit(features @ coefficients)
        gradient = features.T @ (weights * (probabilities - labels)) + ridge * coefficients
        hessian = (features.T * (weights * probabilities * (1 - probabilities))) @ features
        coefficients -= np.linalg.solve(hessian + ridge * np.eye(len(coefficients)), gradient)
    return coefficients

"""Logistic functions and grouped sums in NumPy. Importing SciPy's would add 0.4 s to every command on a study."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tellapart.records import Indices

Doubles = NDArray[np.float64]


def expit(logits: ArrayLike) -> Doubles:
    return np.asarray(0.5 + 0.5 * np.tanh(np.multiply(logits, 0.5)))


def log_expit(logits: Doubles) -> Doubles:
    return np.asarray(np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits))))


def logit(probabilities: Doubles) -> Doubles:
    return np.asarray(np.log(probabilities / (1 - probabilities)))


def softmax(logits: Doubles) -> Doubles:
    """Normalize along the last axis."""
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True)))


@dataclass(frozen=True)
class Groups:
    """A grouping of an array's rows."""

    indices: Indices
    """Each row's group. Every group from 0 to the highest has a row."""

    def sum_rows(self, array: Doubles) -> Doubles:
        """Return (groups, columns) for `array` (rows, columns)."""
        column_count = array.shape[1]
        cells = self.indices[:, None] * column_count + np.arange(column_count)
        return np.bincount(cells.ravel(), array.ravel()).astype(np.float64, copy=False).reshape(-1, column_count)

    def sum_within(self, array: Doubles) -> Doubles:
        """Return the sum of each row's group."""
        return self.sum_rows(array)[self.indices]

"""Unsupervised adaptation to a study. Its language, line and rooms shift all of its embeddings in one direction."""

from collections.abc import Sequence

import numpy as np

from tellapart.records import Floats
from tellapart.speech_models.runtime import apply_sigmoid

_SAME_PERSON_COSINE = 0.45  # after discounting the shift; it only weights a mean, so it need not be exact
_SAME_PERSON_SOFTNESS = 0.05
_MAX_SAMPLE_COUNT = 1500


def _estimate_person_weights(vectors: Floats, recording_indices: np.ndarray) -> Floats:
    """Return weights that sum to about 1 for each person, so that a doctor's many recordings count once.

    Two speakers of one recording are different people, so their mean cosine measures the shift.
    """
    cosines = vectors @ vectors.T
    co_speaker_cosines = cosines[np.triu(recording_indices[:, None] == recording_indices, 1)]
    shift = float(np.clip(co_speaker_cosines.sum() / max(len(co_speaker_cosines), 1), 0, 0.95))
    margins = (cosines - shift) / (1 - shift) - _SAME_PERSON_COSINE
    is_same_person = apply_sigmoid(np.asarray(margins / _SAME_PERSON_SOFTNESS, np.float32))
    weights: Floats = 1 / np.maximum(is_same_person.sum(1), 1)
    return weights


def estimate_study_means(vectors: Floats, band_weights: Floats, recording_indices: Sequence[int]) -> Floats:
    """Return the mean (2, D) over persons of unit `vectors`, for wideband and for narrowband speech.

    `band_weights` (n, 2) assigns each vector to the bands. The mean of k unrelated unit vectors has a squared norm of
    1 / k by chance, and James-Stein shrinkage removes that part.
    """
    sample = np.random.default_rng(0).permutation(len(vectors))[:_MAX_SAMPLE_COUNT]
    person_weights = _estimate_person_weights(vectors[sample], np.asarray(recording_indices)[sample])
    weights = band_weights[sample].T * person_weights
    person_counts = np.maximum(weights.sum(1, keepdims=True), 1)
    means = weights @ vectors[sample] / person_counts
    chance_fraction = 1 / (person_counts * np.square(means).sum(1, keepdims=True) + 1e-9)
    return np.asarray(means * np.maximum(1 - chance_fraction, 0), np.float32)

"""Frame-level speaker scores from a ridge regression that is fitted to one recording.

Scores are cross-validated, because an in-sample fit would reproduce its own label errors.
"""

from collections.abc import Iterator

import numpy as np

from tellapart import timeline
from tellapart.diarization.neural.frontend import FrameFeatures
from tellapart.diarization.neural.segments import EMBEDDING_RATE, Segments
from tellapart.records import Floats, Indices
from tellapart.timeline import Spans

_FOLD_COUNT = 5
_RIDGE_PENALTY = 60.0
_SILENCE_WEIGHT = 0.3
_MAX_CLASS_WEIGHT = 4.0
_RELABEL_ITERATIONS = 2
_BATCH_FRAMES = 4000


def _append_bias(vectors: np.ndarray) -> Floats:
    extended = np.ones((len(vectors), vectors.shape[1] + 1), np.float32)
    extended[:, :-1] = vectors
    return extended


def _iterate_fold_batches(folds: Indices) -> Iterator[tuple[int, Indices]]:
    for fold in range(_FOLD_COUNT):
        indices = np.flatnonzero(folds == fold)
        yield from ((fold, batch) for batch in np.array_split(indices, 1 + len(indices) // _BATCH_FRAMES))


def estimate_speaker_activity(
    features: FrameFeatures, segments: Segments, labels: Indices, background: Spans
) -> tuple[Indices, Floats]:
    """Return the corrected segment labels, and scores (embedding frames, speakers) that are near 1 during speech.

    Silence and the `background` intervals are negative examples for all speakers.
    """
    speaker_count, dimension = labels.max() + 1, segments.frame_vectors.shape[1] + 1
    seconds = np.bincount(labels, segments.seconds)
    class_weights = np.sqrt(seconds.max() / seconds).clip(max=_MAX_CLASS_WEIGHT)[labels]
    is_background = timeline.spans_to_mask(background, len(segments.frame_vectors), EMBEDDING_RATE)
    silence_weights = _SILENCE_WEIGHT * (is_background | (features.count_posteriors[::2, 0] > 0.5))
    weights = np.where(segments.segment_indices >= 0, class_weights[segments.segment_indices], silence_weights)
    segment_folds = np.arange(len(labels)) // 2 % _FOLD_COUNT
    boundaries = (segments.ends[:-1] + segments.starts[1:]) // 2
    frame_folds = segment_folds[np.searchsorted(boundaries, np.arange(len(weights)), "right")]

    grams = np.zeros((_FOLD_COUNT, dimension, dimension))
    for fold, batch in _iterate_fold_batches(frame_folds):
        design = _append_bias(segments.frame_vectors[batch]) * np.sqrt(weights[batch, None], dtype=np.float32)
        grams[fold] += design.T @ design
    inverses = np.linalg.inv(grams.sum(0) - grams + _RIDGE_PENALTY * np.eye(dimension)).astype(np.float32)
    means = _append_bias(segments.mean_vectors)
    sums = means * (class_weights * (segments.ends - segments.starts))[:, None].astype(np.float32)
    is_training = segment_folds != np.arange(_FOLD_COUNT)[:, None]

    def fit_coefficients(labels: Indices) -> Floats:
        targets = (labels[:, None] == np.arange(speaker_count)) & is_training[..., None]
        return np.asarray(inverses @ (sums.T @ targets.astype(np.float32)))

    for _ in range(_RELABEL_ITERATIONS):
        predicted = (means @ fit_coefficients(labels))[segment_folds, np.arange(len(labels))].argmax(1)
        if (np.bincount(predicted, segments.seconds, speaker_count) > seconds / 2).all():
            labels = predicted
    coefficients, scores = fit_coefficients(labels), np.empty((len(weights), speaker_count), np.float32)
    for fold, batch in _iterate_fold_batches(frame_folds):
        scores[batch] = _append_bias(segments.frame_vectors[batch]) @ coefficients[fold]
    return labels, scores

"""Resegmentation (section 4.6): train a classifier on the cluster labels, and apply it to every step."""

import numpy as np

from tellapart.clustering import reindex_labels
from tellapart.diarization.classic.config import DEFAULT_CONFIG, ClassicConfig
from tellapart.records import Floats, Indices
from tellapart.timeline import Mask


def _compute_lda_scores(embeddings: Floats, labels: Indices, shrinkage: float) -> Floats:
    """Fit LDA to `embeddings` (M, D), and return their log likelihoods (M, K)."""
    means = np.array([embeddings[labels == label].mean(0) for label in range(labels.max() + 1)])
    residuals = embeddings - means[labels]
    covariance = residuals.T @ residuals / len(embeddings)
    isotropic = (covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance), dtype=np.float32)
    weights = np.linalg.solve((1 - shrinkage) * covariance + shrinkage * isotropic, means.T)
    scores: Floats = embeddings @ weights - np.vecdot(means, weights.T) / 2
    return scores


def decode_viterbi(scores: Floats, penalties: list[float]) -> Indices:
    """Return the labels that maximise the sum of `scores` (M, K), where a change before row i costs `penalties[i]`."""
    totals, history = [0.0] * scores.shape[1], []
    for row, penalty in zip(scores.tolist(), penalties, strict=True):
        change_total = max(totals) - penalty
        history.append((totals, change_total))
        totals = [max(total, change_total) + score for total, score in zip(totals, row, strict=True)]
    label, path = totals.index(max(totals)), []
    for totals, change_total in reversed(history):
        path.append(label)
        if totals[label] < change_total:
            label = totals.index(max(totals))
    return np.array(path[::-1])


def resegment_steps(
    embeddings: Floats, labels: Indices, follows_pause: Mask, config: ClassicConfig = DEFAULT_CONFIG
) -> Indices:
    """Return a refined label for each step embedding. Classes that become empty are removed."""
    penalties = np.where(follows_pause, config.pause_change_penalty, config.change_penalty).tolist()
    for _ in range(config.resegmentation_iterations):
        scores = _compute_lda_scores(embeddings, labels, config.covariance_shrinkage)
        clipped_scores = np.maximum(scores - scores.max(1, keepdims=True), -config.max_window_log_odds)
        labels = reindex_labels(decode_viterbi(clipped_scores, penalties))
    return labels

"""Agglomerative clustering with a learned stopping criterion."""

from dataclasses import dataclass

import numpy as np

from tellapart import timeline
from tellapart.clustering import reindex_labels
from tellapart.diarization.neural import merge_features
from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.merge_features import compute_pair_features, list_pairs
from tellapart.diarization.neural.partition import initialize_labels, merge_clusters
from tellapart.diarization.neural.segments import Segments
from tellapart.diarization.neural.verification import ClusterVerifier
from tellapart.records import Floats, Indices, SpeakerRange
from tellapart.speech_models import merge_classifier
from tellapart.speech_models.runtime import apply_sigmoid
from tellapart.timeline import Mask, Spans


@dataclass(frozen=True, eq=False)
class ClusteringResult:
    segments: Segments
    """The segments that are not background."""
    labels: Indices
    is_speaker: Mask
    """For each cluster, whether it is reported. The others may be further speakers, but are too short to tell."""
    background: Spans
    """Clusters that are not a participant's speech, such as a television, music or crying."""
    uncertain: Spans
    """Small clusters that were merged with low confidence."""
    max_speaker_count: int
    expected_merge_error: float = 0.0
    """The largest expected fraction of the speech that one merge assigned to the wrong speaker."""
    split_probability: float = 0.0
    """The highest same-speaker probability among the reported clusters."""


@dataclass(frozen=True, eq=False)
class _PairScores:
    seconds: Floats
    pairs: Indices
    features: Floats
    same_speaker: Floats
    background: Floats
    """For each cluster."""


def _score_pairs(segments: Segments, labels: Indices, config: NeuralConfig, verifier: ClusterVerifier) -> _PairScores:
    seconds = segments.compute_weights(labels).sum(1)
    pairs, features = list_pairs(seconds), compute_pair_features(segments, labels)
    logits = merge_classifier.predict_logits(features)
    probabilities, (low, high) = apply_sigmoid(logits[:, 0]), config.verification_range
    indices = np.flatnonzero((probabilities > low) & verifier.select_pairs(seconds, pairs, config))
    if len(indices) and probabilities.max() < high:
        indices = indices[np.argsort(-probabilities[indices])][: config.max_verified_pairs]
        fused_logits = verifier.rescore_pairs(segments, labels, pairs[indices], logits[indices, 0])
        if verifier.IS_RELATIVE:  # two same-sex speakers have a large margin over an opposite-sex third
            is_cooccurring = (
                features[indices, merge_features.COOCCURRENCE_COLUMNS].max(1) > config.cooccurrence_range[1]
            )
            fused_logits = np.where(is_cooccurring, np.minimum(fused_logits, logits[indices, 0]), fused_logits)
        probabilities[indices] = apply_sigmoid(fused_logits)
    background = np.bincount(pairs.ravel(), logits[:, 1:].ravel()) / (len(seconds) - 1)
    return _PairScores(seconds, pairs, features, probabilities, apply_sigmoid(background.astype(np.float32)))


def _compute_merge_thresholds(scores: _PairScores, config: NeuralConfig) -> Floats:
    """Return each pair's threshold: higher, so less often merged, for large clusters that are active together."""
    cluster_count, features = len(scores.seconds), scores.features
    support = np.interp(config.compute_relative_sizes(scores.seconds)[scores.pairs[:, 0]], [0.5, 1], [0, 1])
    cooccurrence = np.interp(features[:, merge_features.COOCCURRENCE_COLUMNS].max(1), config.cooccurrence_range, [0, 1])
    if cluster_count <= 3:
        support *= cooccurrence
    thresholds = np.interp(
        support, [0, 1], config.many_cluster_thresholds if cluster_count > 4 else config.merge_thresholds
    )
    if cluster_count == 3:
        is_whisper = features[:, merge_features.VOICING_COLUMN] > config.whisper_voicing_difference
        thresholds[is_whisper & (cooccurrence < 1)] = config.whisper_threshold
    is_last_pair = scores.seconds[scores.pairs].sum(1) > config.last_pair_fraction * scores.seconds.sum()
    support *= np.interp(features[:, merge_features.COSINE_COLUMN], config.last_pair_cosine_range, [1, 0])
    thresholds[is_last_pair] = np.interp(support[is_last_pair], [0, 1], config.last_pair_thresholds)
    return thresholds.astype(np.float32)


def _choose_pair(scores: _PairScores, is_mergeable: Mask, config: NeuralConfig) -> int:
    """Return the nearest confident pair, which is the order of the classifier's training, or else the most probable."""
    is_confident = is_mergeable & (scores.same_speaker > config.confident_probability)
    if is_confident.any():
        return int(np.where(is_confident, scores.features[:, merge_features.DISTANCE_COLUMN], np.inf).argmin())
    return int(np.where(is_mergeable, scores.same_speaker, -1).argmax())


def _select_speakers(scores: _PairScores, min_count: int, config: NeuralConfig) -> Mask:
    """Return which clusters are reported: the two largest, and those with enough speech to be identified."""
    ranks = np.argsort(np.argsort(-scores.seconds))
    return np.asarray((ranks < max(2, min_count)) | (scores.seconds >= config.min_third_speaker_seconds))


def cluster_segments(
    segments: Segments, speakers: SpeakerRange | None, config: NeuralConfig, verifier: ClusterVerifier
) -> ClusteringResult:
    """Merge pairs of clusters until none passes its threshold, and remove background clusters."""
    min_count, max_count = (speakers.minimum, speakers.maximum) if speakers else (1, config.initial_cluster_count)
    labels = initialize_labels(segments, min_count, config)
    background = uncertain = timeline.union()
    merge_error = 0.0
    while labels.max() > 0:
        scores = _score_pairs(segments, labels, config, verifier)
        is_mergeable = scores.same_speaker >= _compute_merge_thresholds(scores, config)
        is_speaker, can_shrink = _select_speakers(scores, min_count, config), len(scores.seconds) > min_count
        if can_shrink and not is_mergeable.any() and scores.background.max() > config.background_threshold:
            is_kept = labels != scores.background.argmax()
            background = timeline.union(background, segments.spans[~is_kept])
            segments, labels = segments.select(is_kept), reindex_labels(labels[is_kept])
            continue
        if len(scores.seconds) > max_count:
            is_mergeable[:] = True
        if not (can_shrink and is_mergeable.any()):
            split_probability = float(scores.same_speaker[is_speaker[scores.pairs].all(1)].max())
            return ClusteringResult(
                segments, labels, is_speaker, background, uncertain, max_count, merge_error, split_probability
            )
        best = _choose_pair(scores, is_mergeable, config)
        smaller, probability = scores.pairs[best, 0], scores.same_speaker[best]
        if config.compute_relative_sizes(scores.seconds)[smaller] < 1 and probability < config.uncertain_probability:
            uncertain = timeline.union(uncertain, segments.spans[labels == smaller])
        else:
            merge_error = max(merge_error, float((1 - probability) * scores.seconds[smaller] / scores.seconds.sum()))
        segments, labels = merge_clusters(segments, labels, scores.pairs[best], min_count, config)
    return ClusteringResult(segments, labels, np.ones(1, bool), background, uncertain, max_count, merge_error)

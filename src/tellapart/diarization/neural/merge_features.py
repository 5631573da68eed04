"""The input features of the merge classifier, for every pair of clusters."""

import numpy as np
from numpy.typing import NDArray

from tellapart.diarization.neural.segments import EMBEDDING_RATE, Segments
from tellapart.features.vectors import l2_normalize
from tellapart.records import Floats, Indices
from tellapart.speech_models.speaker_encoder import EMBEDDING_SIZE
from tellapart.timeline import Mask

SATURATION_SECONDS = 30
"""Duration features saturate here, so that long recordings stay within the training distribution."""

# The columns of `compute_pair_features` that clustering and training refer to.
DISTANCE_COLUMN = 0
COSINE_COLUMN = 4
THREE_CLUSTERS_COLUMN = 9
TIMING_COLUMNS = slice(10, 18)
TRANSITION_COLUMN = 12
VOICING_COLUMN = 29
COOCCURRENCE_COLUMNS = slice(30, 32)

_MAX_ADJACENT_GAP_FRAMES = 6

FeatureGroup = tuple[list[Floats], list[Floats]]
"""Per-cluster features, each (clusters,), and pairwise features, each (clusters, clusters)."""


def _compute_distance_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """Centroid distances in the whitened space, with and without the centroids' estimation error."""
    seconds, squared_weights = weights.sum(1), np.square(weights)
    centroids = weights @ segments.whitened_embeddings / seconds[:, None]
    distances = np.square(centroids[:, None] - centroids).sum(2)
    variances = (squared_weights * segments.compute_squared_distances(centroids)).sum(1) / seconds
    mean_seconds = squared_weights.sum(1) / seconds
    errors = variances / np.maximum(seconds - mean_seconds, 0.1)
    cluster_features = [np.log(np.minimum(seconds, SATURATION_SECONDS)), mean_seconds, np.log1p(variances)]
    corrected = np.log1p(np.maximum(distances - errors - errors[:, None], 0))
    nearest = (corrected + np.diag(np.full(len(seconds), np.inf))).min(1)
    return [*cluster_features, nearest], [np.log1p(distances), corrected, np.full_like(corrected, corrected.max())]


def _compute_margin_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """Bimodality: the d-prime of the assignment margins, and the fraction of segments near the decision boundary."""
    distances, shares = segments.compute_centroid_distances(weights).clip(max=1e4), np.square(weights)
    margins = distances - (distances * (weights > 0)).sum(0)
    shares /= shares.sum(1, keepdims=True)
    means = shares @ margins.T
    gaps, variances = np.maximum(means + means.T, 1e-3), np.maximum(shares @ np.square(margins).T - np.square(means), 0)
    boundary = np.stack([(margins < gap[:, None] / 4) @ share for gap, share in zip(gaps, shares, strict=True)])
    return [], [np.log1p(gaps / np.sqrt((variances + variances.T) / 2 + 1)), np.sqrt(boundary), np.sqrt(boundary.T)]


def _compute_cosine_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """Embedding cosine similarities: within a cluster, between centroids, and between relative to within."""
    seconds, sums, self_terms = weights.sum(1), weights @ segments.embeddings, np.square(weights).sum(1)
    within = np.maximum((np.square(sums).sum(1) - self_terms + 0.4) / (seconds**2 - self_terms + 1), 0.1)
    between = sums @ sums.T / np.outer(seconds, seconds)
    return [within], [l2_normalize(sums) @ l2_normalize(sums).T, between / np.sqrt(np.outer(within, within))]


def _compute_local_speaker_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """How often the segmentation model gave two clusters the same local speaker in the chunks that they share."""
    slot_count = (segments.local_speakers.max() // 3 + 1) * 3
    seconds = np.stack([np.bincount(segments.local_speakers, row, slot_count) for row in weights])
    seconds = seconds.reshape(len(weights), -1, 3)
    agreeing = np.minimum(seconds[:, None], seconds).sum((2, 3))
    shared = np.minimum(seconds.sum(2)[:, None], seconds.sum(2)).sum(2)
    return [], [(2 * agreeing - shared) / (shared + 1), np.log1p(np.minimum(shared, SATURATION_SECONDS / 3))]


def _compute_global_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """The lowest similarity of any pair, which reflects the channel, and the number of clusters."""
    seconds, centroids = weights.sum(1), l2_normalize(weights @ segments.embeddings)
    cosines = centroids @ centroids.T + 1 / (1 + seconds) + 1 / (1 + seconds[:, None])
    return [], [np.full_like(cosines, value) for value in (cosines.min(), len(seconds) == 2, len(seconds) == 3)]


def _compute_temporal_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """How completely one cluster precedes the other, as after a change of position or microphone."""
    seconds = weights.sum(1)
    precedence = np.abs(2 * np.cumsum(weights, 1) @ weights.T / np.outer(seconds, seconds) - 1)
    return [], [precedence**2, precedence**2 * np.minimum(np.minimum.outer(seconds, seconds) / SATURATION_SECONDS, 1)]


def _compute_channel_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """Each cluster's descriptors, and the differences in background noise and in long-term spectrum."""
    shares = weights / weights.sum(1, keepdims=True)
    norms = np.linalg.norm(segments.mean_vectors[:, :EMBEDDING_SIZE], axis=1) / EMBEDDING_SIZE**0.5
    noise, spectra = shares @ segments.noise_levels, shares @ segments.mean_vectors[:, EMBEDDING_SIZE:]
    descriptors = shares @ segments.descriptors
    differences = [
        np.log1p(np.sqrt(np.square(noise[:, None] - noise).mean(2))),
        np.log1p((spectra[:, None] - spectra).std(2)),
        *np.abs(descriptors[:, None] - descriptors).T[:5],
    ]
    return [*descriptors.T, shares @ norms, descriptors[:, 0].max() - descriptors[:, 0]], differences


def _sum_by_chunk(segments: Segments, weights: Floats, values: Floats) -> Floats:
    """Return the weighted sums (clusters, chunks with speech, D) of `values` (segments, D)."""
    chunk_starts = np.flatnonzero(np.diff(segments.local_speakers // 3, prepend=-1))
    return np.stack([np.add.reduceat(row[:, None] * values, chunk_starts) for row in weights])


def _compute_context_features(segments: Segments, weights: Floats) -> FeatureGroup:
    """How much two clusters co-occur, and how the other speech differs between the periods of one and of the other.

    A change of channel shifts all speakers in the same direction; the arrival of a new speaker does not.
    """
    centroids = weights @ segments.mean_vectors / weights.sum(1, keepdims=True)
    centroids -= centroids.mean(0)
    values = [segments.mean_vectors @ centroids.T, segments.noise_levels, np.ones(len(segments.starts), np.float32)]
    sums = _sum_by_chunk(segments, weights, np.column_stack(values))
    seconds = np.pad(sums[..., -1], ((0, 0), (1, 1)))
    presence = np.minimum(seconds[:, 1:-1] + (seconds[:, 2:] + seconds[:, :-2]) / 4, 2) / 2
    shares = sums[..., -1] / sums[..., -1].sum(1, keepdims=True)
    # Entry [a, b] sums the speech outside clusters a and b, in the chunks where a is present and b is not.
    exclusive = np.maximum(presence[:, None] - presence, 0)
    context = exclusive @ (sums.sum(0) - sums) - (exclusive.swapaxes(0, 1) @ sums).swapaxes(0, 1)
    context_seconds = np.maximum(context[..., -1], 0)
    means = context[..., :-1] / (context_seconds[..., None] + 1e-2)
    reliability = context_seconds * context_seconds.T / ((context_seconds + 1) * (context_seconds.T + 1))
    shifts = (means - means.swapaxes(0, 1)) * reliability[..., None]
    first, second = np.indices(reliability.shape)
    distances = np.square(centroids[:, None] - centroids).sum(2) + 1e-3
    shared_shift = np.clip((shifts[first, second, first] - shifts[first, second, second]) / distances, -1, 1)
    noise_shift = np.log1p(np.abs(shifts[..., len(weights) :].mean(2)))
    cooccurrence = shares @ presence.T
    pair_features = [cooccurrence, cooccurrence.T, shared_shift, noise_shift, reliability]
    return [presence.mean(1), weights.sum(1) / weights.sum()], pair_features


def _count_transitions(labels: Indices, is_adjacent: Mask) -> Indices:
    """Return symmetric counts (clusters, clusters) of the consecutive segments for which `is_adjacent` holds."""
    count = labels.max() + 1
    counts = np.bincount((labels[:-1] * count + labels[1:])[is_adjacent], minlength=count**2).reshape(count, count)
    return counts + counts.T


def _compute_transition_features(segments: Segments, labels: Indices) -> FeatureGroup:
    """Observed over expected transitions. Clusters of one speaker alternate within turns; two speakers do not."""
    features = []
    is_contiguous = (segments.gap_frames == 0) & (np.diff(segments.local_speakers) == 0)
    for is_adjacent in is_contiguous, segments.gap_frames < EMBEDDING_RATE:
        observed = _count_transitions(labels, is_adjacent)
        totals = np.diag(observed) + observed
        expected = totals * totals.T / (totals + totals.T + 1)
        log_ratio = np.log((observed + 0.5 + expected / 50) / (expected + 1.5))
        support = np.log1p(np.minimum(expected, 20))
        features += [log_ratio, support, (log_ratio + 1) * support]
    return [], features


def _compute_adjacency_features(segments: Segments, labels: Indices) -> FeatureGroup:
    """The fraction of a cluster's runs that touch the other cluster without a pause."""
    is_run_start = np.r_[True, (np.diff(labels) != 0) | (segments.gap_frames > _MAX_ADJACENT_GAP_FRAMES)]
    run_counts = np.bincount(labels[is_run_start])
    counts = [_count_transitions(labels, segments.gap_frames <= gap) for gap in (0, _MAX_ADJACENT_GAP_FRAMES)]
    fractions = [(count + 0.2) / (2 * run_counts[:, None] + 2) for count in counts]
    return [np.log(np.minimum(run_counts, 15))], [np.sqrt(fraction) for fraction in fractions]


def list_pairs(seconds: NDArray[np.floating]) -> Indices:
    """Return all pairs (pairs, 2) of clusters with durations `seconds`, the shorter cluster first."""
    first, second = np.triu_indices(len(seconds), 1)
    return np.where(seconds[first] < seconds[second], [first, second], [second, first]).T


def compute_pair_features(segments: Segments, labels: Indices) -> Floats:
    """Return (pairs, features) in the order of `list_pairs`."""
    weights = segments.compute_weights(labels)
    groups = [
        _compute_distance_features(segments, weights),
        _compute_cosine_features(segments, weights),
        _compute_local_speaker_features(segments, weights),
        _compute_global_features(segments, weights),
        _compute_transition_features(segments, labels),
        _compute_adjacency_features(segments, labels),
        _compute_temporal_features(segments, weights),
        _compute_margin_features(segments, weights),
        _compute_channel_features(segments, weights),
        _compute_context_features(segments, weights),
    ]
    smaller, larger = list_pairs(weights.sum(1)).T
    columns = [feature[smaller, larger] for _, pair_features in groups for feature in pair_features]
    columns += [feature[side] for features, _ in groups for feature in features for side in (smaller, larger)]
    return np.stack(columns, 1).astype(np.float32)

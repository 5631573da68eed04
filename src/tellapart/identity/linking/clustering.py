"""Average-linkage agglomerative clustering of speakers, with a threshold that rises with the number of persons."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, count
from math import inf, log, prod

import numpy as np

from tellapart.embeddings.scoring import ScoreFactors
from tellapart.identity.linking.config import LinkingConfig
from tellapart.identity.linking.scoring import StudyScorer, find_nearest_neighbors
from tellapart.identity.records import SpeakerKey
from tellapart.records import Floats


@dataclass(eq=False)
class _SpeakerCluster:
    """The speakers of one hypothesized person. Running sums make the cost of a score independent of its size."""

    speaker_keys: list[SpeakerKey]
    recording_keys: set[str]
    cluster_id: int | None
    """Set if the cluster comes from a previous run. Two such clusters are never merged."""
    seconds: float
    factor_sums: Floats
    """(2, F): the weighted sums of the left and right factors. The last element is the total weight."""
    self_terms: Floats
    """(2,): the contribution of self-pairs to the product of `factor_sums`, and the weight of those pairs."""

    @classmethod
    def create(
        cls, speaker_keys: list[SpeakerKey], scorer: StudyScorer, previous_links: Mapping[SpeakerKey, int]
    ) -> "_SpeakerCluster":
        factors = scorer.get_weighted_factors(speaker_keys)
        return cls(
            speaker_keys,
            {key.recording for key in speaker_keys},
            next((previous_links[key] for key in speaker_keys if key in previous_links), None),
            sum(map(scorer.get_seconds, speaker_keys)),
            np.array([factors.left.sum(0), factors.right.sum(0)]),
            np.array([(factors.left * factors.right).sum(), np.square(factors.right[:, -1]).sum()], np.float32),
        )

    @property
    def size(self) -> int:
        return len(self.speaker_keys)

    def can_merge(self, other: "_SpeakerCluster") -> bool:
        return None in (self.cluster_id, other.cluster_id) and self.recording_keys.isdisjoint(other.recording_keys)

    def score_cluster(self, other: "_SpeakerCluster") -> float:
        """Return the mean LLR between the speakers of the two clusters."""
        total_weight = self.factor_sums[1, -1] * other.factor_sums[1, -1]
        return float(self.factor_sums[0] @ other.factor_sums[1] / total_weight)

    def compute_cohesion(self) -> float:
        """Return the mean LLR among the cluster's own speakers."""
        if self.size < 2:
            return -inf
        left, right = self.factor_sums
        return float((left @ right - self.self_terms[0]) / (right[-1] ** 2 - self.self_terms[1]))

    def merge_cluster(self, other: "_SpeakerCluster") -> None:
        """Move all speakers of `other` into this cluster."""
        self.speaker_keys += other.speaker_keys
        self.recording_keys |= other.recording_keys
        self.seconds += other.seconds
        self.factor_sums += other.factor_sums
        self.self_terms += other.self_terms
        self.cluster_id = self.cluster_id or other.cluster_id
        other.speaker_keys = []


_ThresholdFunction = Callable[[_SpeakerCluster, _SpeakerCluster], float]
"""Takes the larger cluster, then the smaller."""


def compute_link_threshold(person_count: int, cluster_sizes: Sequence[int], config: LinkingConfig) -> float:
    """Return the minimum LLR for merging clusters of `cluster_sizes` speakers among `person_count` persons.

    Each cluster could be any of `person_count / size` persons, and the prior odds of a match fall with the product.
    """
    pair_count = prod(cluster_sizes)
    margin = config.cluster_margin_llr + (config.singleton_margin_llr - config.cluster_margin_llr) / pair_count**2
    person_count = max(person_count, config.min_person_count)
    log_candidate_pair_count = sum(log(max(person_count / size, config.min_candidate_count)) for size in cluster_sizes)
    return max(config.min_threshold_llr, margin + log_candidate_pair_count)


def link_speakers(
    speaker_keys: Sequence[SpeakerKey],
    scorer: StudyScorer,
    previous_links: Mapping[SpeakerKey, int],
    detached_keys: Collection[SpeakerKey],
) -> dict[SpeakerKey, int]:
    """Return a cluster ID for each speaker. Speakers in `previous_links` keep theirs.

    In a large study no single pair may reach the threshold although a doctor's whole cluster does. The first pass
    therefore uses a capped threshold, and the second removes each speaker that fails the full one.
    """
    config = scorer.config
    new_ids = count(max(previous_links.values(), default=0) + 1)
    previous_links = _filter_previous_links(previous_links, set(speaker_keys))
    if all(map(previous_links.get, speaker_keys)):
        return {key: previous_links[key] for key in speaker_keys}
    excluded_keys = {*detached_keys, *(_find_split_fragments(speaker_keys, scorer) - previous_links.keys())}
    initial_groups: dict[int | SpeakerKey, list[SpeakerKey]] = defaultdict(list)
    for key in speaker_keys:
        if scorer.is_linkable(key) and key not in excluded_keys:
            initial_groups[previous_links.get(key, key)].append(key)
    clusters = [_SpeakerCluster.create(group, scorer, previous_links) for group in initial_groups.values()]
    while _merge_best_matches(clusters, scorer, partial(_compute_initial_threshold, len(clusters), config)):
        clusters = [cluster for cluster in clusters if cluster.size]
    clusters = [
        _SpeakerCluster.create(group, scorer, previous_links)
        for cluster in clusters
        for group in _remove_outliers(cluster.speaker_keys, scorer, len(clusters), previous_links)
    ]
    links = dict(previous_links)
    for cluster in clusters:
        links |= dict.fromkeys(cluster.speaker_keys, cluster.cluster_id or next(new_ids))
    return {key: links.get(key) or next(new_ids) for key in speaker_keys}


def _find_split_fragments(speaker_keys: Sequence[SpeakerKey], scorer: StudyScorer) -> set[SpeakerKey]:
    """Return the shorter of each two speakers of one recording who score as one person.

    The two cannot share a cluster, so linking both would divide that person's other recordings between two clusters.
    """
    keys_by_recording = defaultdict(list)
    for key in sorted(speaker_keys, key=scorer.get_seconds):
        keys_by_recording[key.recording].append(key)
    pairs = (pair for keys in keys_by_recording.values() if len(keys) > 2 for pair in combinations(keys, 2))
    return {pair[0] for pair in pairs if scorer.score_within_recording(*pair) >= scorer.config.min_threshold_llr}


def _filter_previous_links(
    previous_links: Mapping[SpeakerKey, int], speaker_keys: Collection[SpeakerKey]
) -> dict[SpeakerKey, int]:
    """Keep the links of `speaker_keys`. Where two speakers of a recording share a cluster, the later entry wins."""
    latest = {(key.recording, cluster_id): key for key, cluster_id in previous_links.items() if key in speaker_keys}
    return {key: cluster_id for (_, cluster_id), key in latest.items()}


def _compute_initial_threshold(
    person_count: int, config: LinkingConfig, large: _SpeakerCluster, small: _SpeakerCluster
) -> float:
    return min(compute_link_threshold(person_count, (large.size, small.size), config), config.max_initial_threshold_llr)


def _remove_outliers(
    speaker_keys: list[SpeakerKey], scorer: StudyScorer, person_count: int, fixed_keys: Collection[SpeakerKey]
) -> Iterator[list[SpeakerKey]]:
    """Yield each speaker below the threshold as a singleton, worst half first, and then the remaining cluster."""
    config = scorer.config
    while len(speaker_keys) > 1:
        scores = scorer.score_leave_one_out(speaker_keys)
        margins = config.outlier_margin_ratio * np.maximum(np.median(scores) - scores, 0)
        thresholds = compute_link_threshold(person_count, (1, len(speaker_keys) - 1), config) + margins
        failing = [speaker_keys[index] for index in np.argsort(scores) if scores[index] < thresholds[index]]
        failing = [key for key in failing if key not in fixed_keys]
        if not (outliers := dict.fromkeys(failing[: (len(failing) + 1) // 2])):
            break
        yield from ([key] for key in outliers)
        speaker_keys = [key for key in speaker_keys if key not in outliers]
    yield speaker_keys


def _find_best_matches(clusters: Sequence[_SpeakerCluster], scorer: StudyScorer) -> Iterator[tuple[float, int, int]]:
    """Yield (LLR, index, index of best match) for each new cluster, unless a different person scores nearly as high."""
    factor_sums = np.array([cluster.factor_sums / cluster.factor_sums[1, -1] for cluster in clusters])
    factors = ScoreFactors(*np.ascontiguousarray(factor_sums.swapaxes(0, 1)))
    new_indices = [index for index, cluster in enumerate(clusters) if cluster.cluster_id is None]
    rankings = {
        index: list(zip(neighbors.tolist(), scores.tolist(), strict=True))
        for index, neighbors, scores in find_nearest_neighbors(factors, new_indices, scorer.config.neighbor_count)
    }

    def is_ambiguous(index: int, match_index: int, match_score: float) -> bool:
        return any(
            neighbor != match_index
            and score > match_score - scorer.config.ambiguity_margin_llr
            and factors.score(match_index, neighbor) < scorer.backend.rejection_threshold
            for neighbor, score in rankings.get(index, ())
        )

    for index, ranking in rankings.items():
        mergeable = (match for match in ranking if clusters[index].can_merge(clusters[match[0]]))
        best_index, score = next(mergeable, (index, 0.0))
        if score > 0 and not is_ambiguous(index, best_index, score) and not is_ambiguous(best_index, index, score):
            yield score, index, best_index


def _merge_best_matches(
    clusters: Sequence[_SpeakerCluster], scorer: StudyScorer, compute_threshold: _ThresholdFunction
) -> bool:
    """Run one round of merges and return whether any occurred. Rescoring before each merge prevents chaining."""
    if not clusters:
        return False
    parent_indices = list(range(len(clusters)))
    has_merged = False
    for _, *pair in sorted(_find_best_matches(clusters, scorer), reverse=True):
        roots = (_find_root(parent_indices, index) for index in pair)
        large_index, small_index = sorted(roots, key=lambda index: -clusters[index].size)
        large, small = clusters[large_index], clusters[small_index]
        if large.can_merge(small) and _passes_threshold(large, small, scorer, compute_threshold(large, small)):
            large.merge_cluster(small)
            parent_indices[small_index], has_merged = large_index, True
    return has_merged


def _passes_threshold(large: _SpeakerCluster, small: _SpeakerCluster, scorer: StudyScorer, threshold: float) -> bool:
    """Return whether two clusters reach `threshold` plus the margins for short speech and low cohesion."""
    config, score = scorer.config, large.score_cluster(small)
    seconds_range = (config.min_speech_seconds, config.sufficient_speech_seconds)
    short_margin = np.interp(min(large.seconds, small.seconds), seconds_range, (config.short_speech_margin_llr, 0))
    if score < threshold + short_margin:
        return False
    is_established = small.size >= config.established_recording_count
    margin = config.established_margin_llr if is_established else config.low_cohesion_margin_llr
    if score >= threshold + margin:
        return True
    return score >= max(large.compute_cohesion(), small.compute_cohesion()) - scorer.backend.session_margin


def _find_root(parent_indices: Sequence[int], index: int) -> int:
    while parent_indices[index] != index:
        index = parent_indices[index]
    return index

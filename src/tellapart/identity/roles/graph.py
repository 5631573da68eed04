"""The study as a bipartite graph of recordings and persons, whose edges are the participants."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tellapart import timeline
from tellapart.diarization import WarningCode
from tellapart.identity.linking import StudyScorer, find_nearest_neighbors
from tellapart.identity.partition import SpeakerPartition
from tellapart.identity.records import RecordingInput, SpeakerKey, TurnSummary
from tellapart.identity.roles import timing
from tellapart.identity.roles.config import RoleConfig
from tellapart.identity.roles.numerics import Doubles, expit

MAX_LLR = 30.0
"""Scores are capped before exponentiation, to avoid overflow."""

_NEIGHBOR_COUNT = 6


@dataclass(frozen=True)
class Conversation:
    """A recording's participants: its speakers, apart from probable diarization errors."""

    recording: RecordingInput
    seconds: Mapping[SpeakerKey, float]
    """Speech duration of each participant, in order of first turn."""
    fragments: Mapping[SpeakerKey, SpeakerKey]
    """Each other speaker, and the participant that it most resembles."""
    summary: TurnSummary
    """Of the participants."""


def _differ_elsewhere(first: SpeakerKey, second: SpeakerKey, partition: SpeakerPartition, scorer: StudyScorer) -> bool:
    """Return whether both speakers are linked to other recordings, in which they are clearly different persons."""
    groups = [[member for member in partition.get_members(key) if member != key] for key in (first, second)]
    return all(groups) and scorer.score_groups(*groups) < 0


def create_conversation(
    recording: RecordingInput, partition: SpeakerPartition, scorer: StudyScorer, config: RoleConfig
) -> Conversation:
    summary = timing.summarize_turns(recording.diarization)
    seconds = {SpeakerKey(recording.key, speaker): value for speaker, value in summary.speech_seconds.items()}
    is_suspected = len(seconds) > 2 or recording.has_warning(WarningCode.SPLIT_SPEAKER)
    split_llr = config.split_speaker_llr if is_suspected else config.split_pair_llr
    participant_keys, fragments = list[SpeakerKey](), {}
    for key in sorted(seconds, key=seconds.__getitem__, reverse=True):
        llr, nearest = max(
            ((scorer.score_within_recording(key, other), other) for other in participant_keys), default=(0, key)
        )
        if key in scorer.embeddings:
            is_fragment = llr >= split_llr and nearest in scorer.embeddings
        else:
            is_fragment = seconds[key] < config.min_participant_seconds
        if participant_keys and is_fragment and not _differ_elsewhere(key, nearest, partition, scorer):
            fragments[key] = nearest
        else:
            participant_keys.append(key)
    if fragments:
        spans = {key.speaker: summary.spans(key.speaker) for key in participant_keys}
        for key in fragments.keys() & scorer.embeddings.keys():
            spans[fragments[key].speaker] = timeline.union(spans[fragments[key].speaker], summary.spans(key.speaker))
        summary = timing.summarize_turns(summary, spans)
        seconds = {SpeakerKey(recording.key, speaker): value for speaker, value in summary.speech_seconds.items()}
    return Conversation(recording, seconds, fragments, summary)


def find_candidate_links(
    partition: SpeakerPartition, scorer: StudyScorer, *, is_exhaustive: bool = False
) -> Iterator[tuple[float, SpeakerKey, SpeakerKey]]:
    """Yield each person's most probable missed link: its probability, and the longest speaker of either person.

    A priori, a person is either new or another person, in proportion to that person's number of recordings.
    With `is_exhaustive`, every match with a positive LLR is yielded.
    """
    groups = [group for group in partition.get_groups().values() if any(key in scorer.embeddings for key in group)]
    keys, sizes = [max(group, key=scorer.get_seconds) for group in groups], np.array(list(map(len, groups)))
    new_person_weight = max(sizes.sum(), scorer.config.min_new_person_weight)
    factors = scorer.compute_group_factors(groups)
    for index, neighbors, llrs in find_nearest_neighbors(factors, range(len(groups)), _NEIGHBOR_COUNT):
        candidates = [
            (sizes[neighbor] * np.exp(min(llr, MAX_LLR)), keys[neighbor])
            for neighbor, llr in zip(neighbors.tolist(), llrs.tolist(), strict=True)
            if llr > 0
            and sizes[neighbor] >= sizes[index]
            and not partition.share_recording(keys[index], keys[neighbor])
            and not partition.has_cannot_link(keys[index], keys[neighbor])
        ]
        for weight, other in sorted(candidates, reverse=True)[: None if is_exhaustive else 1]:
            yield float(weight / (new_person_weight + weight)), keys[index], other


@dataclass(frozen=True)
class StudyGraph:
    """Persons here include tentative links, which are too uncertain for a person ID but still inform roles."""

    conversations: Sequence[Conversation]
    persons: SpeakerPartition
    link_probabilities: Mapping[SpeakerKey, float]
    """That a speaker belongs to its person, where this is not certain."""
    scorer: StudyScorer
    config: RoleConfig

    @cached_property
    def conversations_by_key(self) -> dict[str, Conversation]:
        return {conversation.recording.key: conversation for conversation in self.conversations}

    @cached_property
    def members(self) -> dict[int, list[SpeakerKey]]:
        """Each person's participants."""
        members = defaultdict(list)
        for key in (key for conversation in self.conversations for key in conversation.seconds):
            members[self.persons[key]].append(key)
        return dict(members)

    @cached_property
    def monologue_ratio(self) -> float:
        return sum(len(conversation.seconds) == 1 for conversation in self.conversations) / len(self.conversations)

    @cached_property
    def confusable_keys(self) -> set[SpeakerKey]:
        """Speakers that resemble a recurring partner's person, and those partners whose own link is uncertain."""
        min_size = self.scorer.config.recurring_recording_count
        recurring = {person: keys for person, keys in self.members.items() if len(keys) >= min_size}
        pairs = [
            (key, partner, index)
            for index, partners in enumerate(recurring.values())
            for partner in partners
            for key in self.get_partners(partner)
            if key in self.scorer.embeddings and len(self.members[self.persons[key]]) < len(partners)
        ]
        if not pairs:
            return set()
        factors = self.scorer.get_weighted_factors([key for key, _, _ in pairs])
        person_rows = self.scorer.compute_group_factors(list(recurring.values())).right[[pair[2] for pair in pairs]]
        is_similar = (factors.left * person_rows).sum(1) / factors.right[:, -1] >= self.config.split_speaker_llr
        similar_pairs = [pair for pair, flag in zip(pairs, is_similar, strict=True) if flag]
        return {key for key, _, _ in similar_pairs} | {
            key for _, key, _ in similar_pairs if self.link_probabilities.get(key, 1) < self.config.min_confidence
        }

    def get_recording(self, key: SpeakerKey) -> RecordingInput:
        return self.conversations_by_key[key.recording].recording

    def get_partners(self, key: SpeakerKey) -> list[SpeakerKey]:
        return [other for other in self.conversations_by_key[key.recording].seconds if other != key]

    def count_distinct_partners(self, keys: Sequence[SpeakerKey]) -> float:
        """Return the expected number of different partners of `keys`. A missed link must not count as a new person.

        A group of partners is represented by the one with the fewest recordings.
        """
        partners = (self.get_partners(key) for key in keys)
        least_frequent = [min(group, key=lambda key: len(self.persons.get_members(key))) for group in partners if group]
        distinct = list({self.persons[key]: key for key in least_frequent}.values())
        if len(distinct) < 2:
            return len(distinct)
        sample = distinct[: self.config.max_partner_count]
        return float((1 / self.compare_persons(sample).sum(1)).mean() * len(distinct))

    def compare_persons(self, keys: Sequence[SpeakerKey]) -> Doubles:
        """Return the probability, at even prior odds, that the persons of each two of `keys` are one."""
        factors = self.scorer.compute_group_factors([self.persons.get_members(key) for key in keys])
        group_ids = np.array([self.persons[key] for key in keys])
        return np.where(group_ids[:, None] == group_ids, 1.0, expit(factors.left @ factors.right.T))


def create_study_graph(
    recordings: Sequence[RecordingInput],
    partition: SpeakerPartition,
    candidate_links: Sequence[tuple[float, SpeakerKey, SpeakerKey]],
    scorer: StudyScorer,
    config: RoleConfig,
) -> StudyGraph:
    groups = partition.get_groups()
    persons = SpeakerPartition({key: group_id for group_id, group in groups.items() for key in group}, (), {})
    probabilities: dict[SpeakerKey, float] = {}
    for group in groups.values():
        if len(keys := [key for key in group if key in scorer.embeddings]) > 1:
            scores = zip(keys, expit(scorer.score_leave_one_out(keys)).tolist(), strict=True)
            probabilities |= {key: probability for key, probability in scores if key not in partition.confirmed}
    linked_keys = {group_id: group[:1] for group_id, group in groups.items()}  # one speaker of each merged person
    for probability, key, other in sorted(candidate_links, reverse=True):
        members = list(persons.get_members(key))
        is_small = len(members) < scorer.config.recurring_recording_count
        threshold = config.min_tentative_probability if is_small else config.min_tentative_cluster_probability
        is_allowed = not any(partition.has_cannot_link(key, linked) for linked in linked_keys[persons[other]])
        if probability >= threshold and is_allowed and not persons.is_same_person(key, other):
            earlier_keys = linked_keys[persons[key]] + linked_keys[persons[other]]
            if persons.merge_persons(key, other):
                linked_keys[persons[key]] = earlier_keys
                probabilities |= dict.fromkeys(members if is_small else (), probability)
    probabilities |= {key: 0.5 for key in scorer.embeddings if scorer.is_multi_speaker(key)}
    conversations = [create_conversation(recording, partition, scorer, config) for recording in recordings]
    return StudyGraph(conversations, persons, probabilities, scorer, config)

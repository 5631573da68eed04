"""Review items about links: conflicts, near misses, weak links, merged speakers and duplicate recordings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from tellapart import timeline
from tellapart.identity.linking import StudyScorer
from tellapart.identity.naming import ConstraintConflict, PersonName
from tellapart.identity.partition import SpeakerPartition
from tellapart.identity.records import RecordingInput, ReviewItem, ReviewKind, SpeakerAssignment, SpeakerKey
from tellapart.records import Role

ROLE_QUESTION = "Who is this?"

_SAME_PERSON_QUESTION = "The same person?"
_SEVERITIES: Mapping[ReviewKind, float] = {"clash": 0.95, "link": 0.9, "blend": 0.7, "same": 0.7, "duplicate": 0.5}
_MIN_NEAR_MISS_PROBABILITY = 0.75
_MAX_DUPLICATE_PADDING_SECONDS = 0.5
_MIN_DUPLICATE_OVERLAP_RATIO = 0.85

Assignments = Mapping[SpeakerKey, SpeakerAssignment]


def create_review_item(
    kind: ReviewKind,
    speaker_keys: Iterable[SpeakerKey],
    question: str,
    reason: str,
    severity: float | None = None,
    suggestion: Role | None = None,
    resolved_count: int = 0,
) -> ReviewItem:
    """Return an item for the recording of the first of `speaker_keys`. `severity` defaults to that of `kind`."""
    keys = tuple(speaker_keys)
    severity = _SEVERITIES[kind] if severity is None else severity
    return ReviewItem(kind, severity, keys[0].recording, keys, question, reason, suggestion, resolved_count)


def describe_conflicts(conflicts: Iterable[ConstraintConflict], assignments: Assignments) -> Iterator[ReviewItem]:
    for code, keys, role in conflicts:
        reason = f"{code.value.format(role=role)}: {' and '.join(assignments[key].label for key in keys)}"
        yield create_review_item("clash", keys, _SAME_PERSON_QUESTION, reason)


def find_near_misses(
    candidate_links: Iterable[tuple[float, SpeakerKey, SpeakerKey]],
    partition: SpeakerPartition,
    names: Mapping[SpeakerKey, PersonName],
    assignments: Assignments,
) -> Iterator[ReviewItem]:
    """Yield probable missed links that name constraints neither merged nor excluded."""
    named_roles = {partition[key]: name.role for key, name in names.items()}
    listed_pairs: set[frozenset[int]] = set()
    for probability, key, other in candidate_links:
        pair, role = frozenset((partition[key], partition[other])), named_roles.get(partition[key])
        if probability < _MIN_NEAR_MISS_PROBABILITY or pair in listed_pairs or partition.share_recording(key, other):
            continue
        if not role or role != named_roles.get(partition[other]):
            listed_pairs.add(pair)
            reason = f"{assignments[key].label} sounds like {assignments[other].label}"
            yield create_review_item(
                "same", (key, other), _SAME_PERSON_QUESTION, reason, _SEVERITIES["same"] * probability
            )


def find_weak_links(
    partition: SpeakerPartition, scorer: StudyScorer, named_keys: Collection[SpeakerKey], assignments: Assignments
) -> Iterator[ReviewItem]:
    """Yield speakers that score low against the rest of their person, whether linked by name or in a previous run."""
    for group in partition.get_groups().values():
        if len(keys := [key for key in group if key in scorer.embeddings]) < 2:
            continue
        scores = scorer.score_leave_one_out(keys)
        best, *_, worst = np.argsort(-scores.round(2), kind="stable")  # a tie lists the later speaker
        key, pair, label = keys[worst], (keys[worst], keys[best]), assignments[keys[worst]].label
        if key in named_keys:
            if scores[worst] < scorer.backend.rejection_threshold - scorer.config.manifest_conflict_margin_llr:
                reason = f"the manifest makes this {label}, who sounds different elsewhere"
                yield create_review_item("clash", pair, "Is the manifest right?", reason)
        elif scores[worst] < scorer.config.weak_link_llr and key not in partition.confirmed:
            yield create_review_item("link", pair, _SAME_PERSON_QUESTION, f"{label} sounds different elsewhere")


def find_merged_speakers(scorer: StudyScorer, assignments: Assignments) -> Iterator[ReviewItem]:
    for key in filter(scorer.is_multi_speaker, assignments):
        yield create_review_item(
            "blend", (key,), "Is this one person?", f"{assignments[key].label} may hold two people"
        )


def find_duplicates(
    recordings: Sequence[RecordingInput], partition: SpeakerPartition
) -> Iterator[tuple[SpeakerKey, SpeakerKey]]:
    """Yield one person's speakers in a copy and its original: recordings with the same persons, length and turns."""
    recordings_by_persons = defaultdict(list)
    for recording in recordings:
        if keys := recording.speaker_keys:
            recordings_by_persons[frozenset(partition[key] for key in keys)].append(recording)
    for candidates in recordings_by_persons.values():
        for first, second in pairwise(sorted(candidates, key=lambda recording: recording.diarization.seconds)):
            if _is_duplicate(first, second, partition):
                first_key = first.speaker_keys[0]
                yield next(key for key in second.speaker_keys if partition.is_same_person(key, first_key)), first_key


def describe_duplicates(duplicates: Iterable[tuple[SpeakerKey, SpeakerKey]]) -> Iterator[ReviewItem]:
    for keys in duplicates:
        reason = "seems to be a copy of another recording"
        yield create_review_item("duplicate", keys, "The same recording, saved twice?", reason)


def _is_duplicate(first: RecordingInput, second: RecordingInput, partition: SpeakerPartition) -> bool:
    if second.diarization.seconds - first.diarization.seconds > _MAX_DUPLICATE_PADDING_SECONDS:
        return False
    first_spans, second_spans = (
        {partition[key]: recording.diarization.spans(key.speaker) for key in recording.speaker_keys}
        for recording in (first, second)
    )
    shared_seconds = sum(
        timeline.sum_durations(timeline.intersect(spans, second_spans[group_id]))
        for group_id, spans in first_spans.items()
    )
    speech_seconds = max(sum(map(timeline.sum_durations, spans.values())) for spans in (first_spans, second_spans))
    return shared_seconds >= _MIN_DUPLICATE_OVERLAP_RATIO * speech_seconds

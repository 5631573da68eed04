"""Reconciles the partition with the names from enrollments and the manifest, which take precedence over embeddings."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from tellapart.embeddings import SpeakerEmbedding
from tellapart.identity.linking import StudyScorer, compute_link_threshold
from tellapart.identity.partition import SpeakerPartition
from tellapart.identity.records import RecordingInput, SpeakerKey, UserConstraints
from tellapart.records import Role

_NAMED_ROLES: tuple[Role, ...] = ("doctor", "patient")
_TWO_LETTERS = re.compile(r"[^\W\d]{2}")


class PersonName(NamedTuple):
    """A doctor's name or a patient ID."""

    role: Role
    text: str


class ConflictCode(Enum):
    """The kinds of contradiction in user input. Each value is a message template."""

    MERGE_WITHIN_RECORDING = "two people who share a recording were merged"
    NAME_WITH_TWO_PERSONS = "the manifest gives one {role} to two people"
    PERSON_WITH_TWO_NAMES = "one voice is two different {role}s in the manifest"
    SPEAKERS_WITH_TWO_PATIENT_IDS = "the same voices have two patient ids in the manifest"


class ConstraintConflict(NamedTuple):
    code: ConflictCode
    speaker_keys: tuple[SpeakerKey, SpeakerKey]
    role: Role | None = None


def reconcile_names(
    recordings: Sequence[RecordingInput],
    roles: Mapping[SpeakerKey, Role],
    partition: SpeakerPartition,
    scorer: StudyScorer,
    user_constraints: UserConstraints,
) -> tuple[dict[SpeakerKey, PersonName], list[ConstraintConflict]]:
    """Name the speakers that have `roles`, and merge and split the persons of `partition` to agree with the names."""
    enrolled_names = {
        key: PersonName(role, text)
        for role, enrollments in zip(
            _NAMED_ROLES, (user_constraints.enrollments, user_constraints.patient_enrollments), strict=True
        )
        for key, text in match_enrollments(enrollments, recordings, partition, scorer, role).items()
    }
    names = _name_speakers(recordings, roles, partition, enrolled_names)
    conflicts = [ConstraintConflict(ConflictCode.MERGE_WITHIN_RECORDING, pair) for pair in partition.rejected_merges]
    conflicts += _split_unassigned_speakers(recordings, roles, partition) + _apply_names(partition, names)
    _merge_doctors_seen_as_patients(partition, names, scorer)
    return names, list(dict.fromkeys(conflicts))


def match_enrollments(
    enrollments: Sequence[tuple[str, SpeakerEmbedding]],
    recordings: Sequence[RecordingInput],
    partition: SpeakerPartition,
    scorer: StudyScorer,
    role: Role = "doctor",
) -> dict[SpeakerKey, str]:
    """Return the name of each speaker whose person matches an enrollment.

    Doctors' names ignore case, and take the manifest's spelling. Patient IDs are exact.
    """
    if not enrollments or not scorer.embeddings:
        return {}
    spellings = {recording.doctor.casefold(): recording.doctor for recording in recordings if recording.doctor}
    embeddings_by_name = defaultdict(list)
    for name, embedding in enrollments:
        embeddings_by_name[spellings.setdefault(name.casefold(), name) if role == "doctor" else name].append(embedding)
    groups = list(partition.get_groups().values())
    factors = scorer.compute_group_factors(groups)
    # An enrollment is one known person, so it counts as a cluster of the largest size.
    thresholds = [compute_link_threshold(len(groups), (len(group), len(groups)), scorer.config) for group in groups]
    matches = []
    for name, embeddings in embeddings_by_name.items():
        scores = (factors.right @ scorer.compute_enrollment_factors(embeddings).left[0]).tolist()
        matches += [(score, index, name) for index, score in enumerate(scores) if score >= thresholds[index]]
    names: dict[SpeakerKey, str] = {}
    used_names: set[tuple[str, str]] = set()
    for _, index, name in sorted(matches, reverse=True):
        occurrences = {(key.recording, name) for key in groups[index]}
        if groups[index][0] not in names and used_names.isdisjoint(occurrences):
            names |= dict.fromkeys(groups[index], name)
            used_names |= occurrences
    return names


def _name_speakers(
    recordings: Sequence[RecordingInput],
    roles: Mapping[SpeakerKey, Role],
    partition: SpeakerPartition,
    enrolled_names: Mapping[SpeakerKey, PersonName],
) -> dict[SpeakerKey, PersonName]:
    """Return the manifest's name for the only doctor and the only patient of each recording, then enrolled names."""
    names = {}
    for recording in recordings:
        for role, text in zip(_NAMED_ROLES, _get_names(recording), strict=True):
            if text and len(keys := [key for key in recording.speaker_keys if roles.get(key) == role]) == 1:
                names[keys[0]] = PersonName(role, text)
    # An enrolled name that the manifest lacks may be another spelling of one that it has.
    manifest_names = {
        name for recording in recordings for name in zip(_NAMED_ROLES, _get_names(recording), strict=True)
    }
    named_groups = {(partition[key], name.role) for key, name in names.items()}
    return {
        key: name
        for key, name in enrolled_names.items()
        if name in manifest_names or (partition[key], name.role) not in named_groups
    } | names


def _get_names(recording: RecordingInput) -> tuple[str | None, str | None]:
    return recording.doctor, recording.patient


def _apply_names(partition: SpeakerPartition, names: Mapping[SpeakerKey, PersonName]) -> list[ConstraintConflict]:
    """Split persons with different names and merge those with the same name, as far as constraints allow."""
    conflicts = list(_split_by_name(partition, names))
    names_by_group: dict[int, set[PersonName]] = defaultdict(set)
    for key, name in names.items():
        names_by_group[partition[key]].add(name)
    representative_by_name: dict[PersonName, SpeakerKey] = {}
    for key in sorted(names, key=lambda key: (key in partition.detached, -len(partition.get_members(key)))):
        if partition.is_same_person(key, representative := representative_by_name.setdefault(names[key], key)):
            continue
        merged_names = names_by_group[partition[key]] | names_by_group[partition[representative]]
        has_one_name_per_role = len(merged_names) == len({name.role for name in merged_names})
        if (
            has_one_name_per_role
            and not partition.has_cannot_link(key, representative)
            and partition.merge_persons(key, representative)
        ):
            names_by_group[partition[representative]] = merged_names
        else:
            conflicts.append(
                ConstraintConflict(ConflictCode.NAME_WITH_TWO_PERSONS, (key, representative), names[key].role)
            )
    return conflicts


def _split_by_name(partition: SpeakerPartition, names: Mapping[SpeakerKey, PersonName]) -> Iterator[ConstraintConflict]:
    for role in _NAMED_ROLES:
        for group in partition.get_groups().values():
            keys_by_name = defaultdict(list)
            for key in group:
                if key in names and names[key].role == role:
                    keys_by_name[names[key]].append(key)
            subgroups = sorted(keys_by_name.values(), key=len, reverse=True)
            for subgroup in subgroups[1:]:
                partition.split_person(subgroup)
                yield ConstraintConflict(ConflictCode.PERSON_WITH_TWO_NAMES, (subgroup[0], subgroups[0][0]), role)


def _merge_doctors_seen_as_patients(
    partition: SpeakerPartition, names: Mapping[SpeakerKey, PersonName], scorer: StudyScorer
) -> None:
    """Merge a patient whose ID is a doctor's name with that doctor, unless the embeddings reject it.

    IDs without two consecutive letters are ignored, because they coincide by chance.
    """
    doctor_keys = {name.text.casefold(): key for key, name in names.items() if name.role == "doctor"}
    for key, (role, text) in names.items():
        if role == "patient" and _TWO_LETTERS.search(text) and (doctor_key := doctor_keys.get(text.casefold())):
            score = scorer.score_groups(partition.get_members(key), partition.get_members(doctor_key))
            if score >= scorer.backend.rejection_threshold and not partition.has_cannot_link(key, doctor_key):
                partition.merge_persons(key, doctor_key)


def _split_unassigned_speakers(
    recordings: Sequence[RecordingInput], roles: Mapping[SpeakerKey, Role], partition: SpeakerPartition
) -> list[ConstraintConflict]:
    """Split speakers without roles who recur together under different patient IDs: any of them may be the patient."""
    keys_by_group_set: dict[frozenset[int], dict[str, list[SpeakerKey]]] = defaultdict(lambda: defaultdict(list))
    for recording in recordings:
        if recording.patient and "patient" not in map(roles.get, speaker_keys := recording.speaker_keys):
            unassigned = [key for key in speaker_keys if key not in roles]
            if len(unassigned) > 1:
                keys_by_group_set[frozenset(partition[key] for key in unassigned)][recording.patient] += unassigned
    conflicts = []
    for keys_by_patient_id in keys_by_group_set.values():
        first_keys, *other_key_lists = keys_by_patient_id.values()
        for keys in other_key_lists:
            representative = next((key for key in first_keys if partition.is_same_person(key, keys[0])), first_keys[0])
            conflicts.append(ConstraintConflict(ConflictCode.SPEAKERS_WITH_TWO_PATIENT_IDS, (keys[0], representative)))
            for group_id in dict.fromkeys(partition[key] for key in keys):
                if partition.confirmed.isdisjoint(subgroup := [key for key in keys if partition[key] == group_id]):
                    partition.split_person(subgroup)
    return conflicts

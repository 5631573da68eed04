"""Resolve the names that a user types to recordings, persons and speakers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tellapart.errors import UsageError
from tellapart.formats.manifest import ManifestEntry
from tellapart.identity.records import SpeakerKey
from tellapart.study.records import Person, Recording
from tellapart.study.repository import StudyRepository
from tellapart.study.sources import contains_name, is_same_name, normalize_name

PersonReference = int | str
"""A serial, a label, a patient id or a doctor's name. The prefixes `serial:` and `id:` disambiguate a number."""

_MIN_PATH_ID_LENGTH = 5
_MAX_ID_WORD_COUNT = 5
_MAX_LISTED_LABELS = 10


@dataclass(frozen=True)
class PersonMatch:
    """A resolved `PersonReference`. `person_ids` is empty for a manifest name that no speaker is matched to."""

    person_ids: frozenset[int]
    name: str | None = None


def is_distinctive_id(patient_id: str) -> bool:
    """Return whether `patient_id` identifies a patient when it occurs in a path, unlike `7` or `2024`."""
    return len(patient_id) >= _MIN_PATH_ID_LENGTH and any(map(str.isdigit, patient_id))


def list_path_words(path: Path) -> set[str]:
    """Return each word and each short run of words in `path` that could be a distinctive id."""
    text = normalize_name(str(path))
    words = list(re.finditer(r"[^\W_]+", text))
    runs = (
        text[first.start() : last.end()]
        for index, first in enumerate(words)
        for last in words[index : index + _MAX_ID_WORD_COUNT]
    )
    return set(filter(is_distinctive_id, runs))


def has_patient_id(recording: Recording, patient_id: str) -> bool:
    """Compare `patient_id` with the manifest's id or, if there is none, with the words of the name and paths."""
    if recording.entry and recording.entry.patient:
        return recording.entry.patient == patient_id
    if recording.withheld or not is_distinctive_id(patient_id):
        return False
    pattern = re.compile(rf"(?<![^\W_]){re.escape(normalize_name(patient_id))}(?![^\W_])")
    texts = recording.name, *(str(file.path) for file in recording.files if file.path)
    return any(pattern.search(normalize_name(text)) for text in texts)


def find_recording(study: StudyRepository, name: str) -> Recording:
    """Return the recording called `name` or, failing that, the one with a source file of that name."""
    recordings = study.list_recordings()
    matches = [recording for recording in recordings if is_same_name(recording.name, name)] or [
        recording
        for recording in recordings
        if any(file.path and is_same_name(file.path.name, Path(name).name) for file in recording.files)
    ]
    if len(matches) != 1:
        raise UsageError(f"{name!r} names {len(matches) or 'no'} recordings. See the first column of recordings.csv.")
    return matches[0]


def find_person(study: StudyRepository, reference: PersonReference) -> PersonMatch:
    """Resolve `reference`. Raise `UsageError` if it is unknown or ambiguous."""
    text = f"serial:{reference}" if isinstance(reference, int) else reference.strip()
    persons, name = study.list_persons(), _resolve_spelling(study, text.removeprefix("id:"))
    ids_by_serial = frozenset(person.person_id for person in persons if _matches_serial(person, text))
    if (ids_by_name := _find_by_name(study, persons, name)) is None:
        return PersonMatch(ids_by_serial) if ids_by_serial else _find_by_path(study, name)
    if ids_by_serial and ids_by_serial != ids_by_name:
        raise UsageError(f"{text!r} is both a serial and an id. Write serial:{min(ids_by_serial)} or id:{name}.")
    return PersonMatch(ids_by_name, name)


def find_speakers(
    study: StudyRepository, reference: PersonReference, recording: Recording | None = None
) -> list[SpeakerKey]:
    """Return a person's speakers, in `recording` or in all. A label selects only the speakers that have it."""
    person_ids = find_person(study, reference).person_ids
    speakers = {
        key: speaker
        for key, speaker in study.get_speakers().items()
        if speaker.person_id in person_ids and (not recording or key.recording == recording.key)
    }
    if not speakers:
        scope = recording.name if recording else "the study"
        raise UsageError(f"{reference} has no voice in {scope}. See voices.csv.")
    return [key for key, speaker in speakers.items() if speaker.label == reference] or list(speakers)


def _resolve_spelling(study: StudyRepository, name: str) -> str:
    """Return the patient id that `name` means. Ids are case-sensitive, so another case has to be unambiguous."""
    stored_ids = {entry.patient for entry in study.list_manifest_entries()} | {e.name for e in study.list_enrollments()}
    similar_ids = sorted(stored_id for stored_id in stored_ids if stored_id and is_same_name(stored_id, name))
    if name not in similar_ids and len(similar_ids) > 1:
        raise UsageError(f"{name!r} may be the id {' or '.join(similar_ids)}. Give the exact spelling.")
    return name if name in similar_ids or not similar_ids else similar_ids[0]


def _find_by_name(study: StudyRepository, persons: Sequence[Person], name: str) -> frozenset[int] | None:
    """Return the persons whose patient id or doctor's name is `name`, or None if the study has no such name."""
    named_records: list[Person | ManifestEntry] = [*persons, *study.list_manifest_entries()]
    doctors, patients = [record.doctor for record in named_records], [record.patient for record in named_records]
    for enrollment in study.list_enrollments():
        (patients if enrollment.role == "patient" else doctors).append(enrollment.name)
    id_sets = set()
    if contains_name(name, doctors):
        id_sets.add(frozenset(person.person_id for person in persons if is_same_name(person.doctor, name)))
    if name in patients or name in study.get_participants():
        id_sets.add(frozenset(person.person_id for person in persons if person.patient == name))
    if len(id_sets) > 1:
        matched_ids = frozenset[int]().union(*id_sets)
        labels = ", ".join(label for person in persons if person.person_id in matched_ids for label in person.labels)
        raise UsageError(f"{name!r} is both a doctor's name and a patient id. Give a label: {labels}.")
    return next(iter(id_sets), None)


def _find_by_path(study: StudyRepository, name: str) -> PersonMatch:
    """Resolve an id that occurs only in paths. It may be a doctor's or a site's, so it must lead to one patient."""
    keys = {recording.key for recording in study.list_recordings() if has_patient_id(recording, name)}
    if not keys:
        raise UsageError(f"Nobody in the study has the serial, label or patient id {name!r}. See people.csv.")
    speakers = [speaker for key, speaker in study.get_speakers().items() if key.recording in keys]
    if len(person_ids := frozenset(speaker.person_id for speaker in speakers if speaker.role == "patient")) != 1:
        labels = ", ".join(sorted({speaker.label for speaker in speakers})[:_MAX_LISTED_LABELS])
        raise UsageError(f"{name!r} is in the names of recordings that hold {labels or 'nobody'}. Give a serial.")
    return PersonMatch(person_ids, name)


def _matches_serial(person: Person, text: str) -> bool:
    """`unknown_003` matches person 3 in any role, but `patient_003` does not match a doctor."""
    match = re.fullmatch(r"(?:serial:|unknown_|(doctor|patient|other)_)?0*(\d{1,9})", text.casefold())
    if not match or int(match[2]) != person.person_id:
        return False
    return not match[1] or any(label.startswith((match[1], "unknown")) for label in person.labels)

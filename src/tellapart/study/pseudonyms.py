"""Random pseudonyms for persons, recordings and sections, and the key file, which stays in the study."""

import secrets
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tellapart.formats.tables import write_table
from tellapart.study.output_cache import restrict_permissions
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository
from tellapart.study.speaker_audio import get_sections

KEY_FILENAME = "pseudonyms.csv"

_PREFIXES = {"person": "P", "recording": "R", "section": "S"}
_KEY_COLUMNS = ("pseudonym", "person", "patient", "doctor", "recording", "section")
_ALPHABET = "bcdfghjkmnpqrstvwxz"  # without vowels and digits, a pseudonym never reads as a name, a date or a number
_LETTER_COUNT = 10


class Pseudonyms(NamedTuple):
    """Pseudonyms by person id, by recording key and by section name."""

    persons: dict[str, str]
    recordings: dict[str, str]
    sections: dict[str, str]


def issue_pseudonyms(study: StudyRepository) -> Pseudonyms:
    """Return a pseudonym for every person, recording and section. Those issued before do not change."""
    subjects = _list_subjects(study) | {"person": [str(person.person_id) for person in study.list_persons()]}
    with study.transaction():
        for kind, prefix in _PREFIXES.items():
            study.add_pseudonyms(kind, {subject: _generate_pseudonym(prefix) for subject in subjects[kind]})
    return _publish_pseudonyms(study)


def refresh_pseudonyms(study: StudyRepository) -> None:
    """Update the stored pseudonyms and the key file, if any pseudonym has been issued."""
    if any(map(study.get_pseudonyms, _PREFIXES)):
        _publish_pseudonyms(study)


def _list_subjects(study: StudyRepository) -> dict[str, list[str]]:
    """Return what may have a pseudonym, by kind. A merged person keeps theirs, because a merge can be undone."""
    recordings = [recording for recording in study.list_recordings() if not recording.withheld]
    return {
        "person": list(map(str, study.get_link_state().speakers_by_person_id)),
        "recording": [recording.key for recording in recordings],
        "section": sorted({section.name for recording in recordings for section in get_sections(recording)} - {""}),
    }


def _generate_pseudonym(prefix: str) -> str:
    return f"{prefix}-{''.join(secrets.choice(_ALPHABET) for _ in range(_LETTER_COUNT))}"


def _publish_pseudonyms(study: StudyRepository) -> Pseudonyms:
    """Delete the pseudonyms of erased subjects, and write the key file."""
    with study.transaction():
        for kind, subjects in _list_subjects(study).items():
            study.delete_pseudonyms(kind, study.get_pseudonyms(kind).keys() - subjects)
    pseudonyms = Pseudonyms(*map(study.get_pseudonyms, _PREFIXES))
    recordings = {recording.key: recording for recording in study.list_recordings()}
    write_table(study.directory / KEY_FILENAME, _KEY_COLUMNS, _build_key_rows(study, pseudonyms, recordings))
    restrict_permissions(study.directory / KEY_FILENAME)
    return pseudonyms


def _build_key_rows(
    study: StudyRepository, pseudonyms: Pseudonyms, recordings: Mapping[str, Recording]
) -> Iterator[tuple[object, ...]]:
    identifiers = {str(person.person_id): (person.patient, person.doctor) for person in study.list_persons()}
    for person_id in sorted(pseudonyms.persons, key=int):
        yield pseudonyms.persons[person_id], person_id, *identifiers.get(person_id, (None, None)), None, None
    for key in sorted(pseudonyms.recordings, key=int):
        yield pseudonyms.recordings[key], None, None, None, recordings[key].name, None
    for section in sorted(pseudonyms.sections):
        yield pseudonyms.sections[section], None, None, None, None, section

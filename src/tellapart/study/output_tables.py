"""The contents of recordings.csv, voices.csv and people.csv."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tellapart.formats.manifest import map_columns
from tellapart.identity.records import ReviewItem, SpeakerKey
from tellapart.study.records import Person, Recording, SpeakerRecord, list_manifest_columns
from tellapart.study.repository import StudyRepository

Table = tuple[list[str], list[list[object]]]
"""A header and rows."""

_RECORDING_COLUMNS = ("recording", "source", "status", "seconds", "voices", "quality", "review", "checked")
_SPEAKER_COLUMNS = (
    "recording",
    "label",
    "person",
    "role",
    "confidence",
    "evidence",
    "speech_seconds",
    "suggested_role",
    "suggested_probability",
)
_PERSON_COLUMNS = ("person", "labels", "recordings", "partners", "speech_seconds")


def build_tables(study: StudyRepository, recordings: Sequence[Recording]) -> dict[str, Table]:
    """Return each table by its file name."""
    speakers, manifest_columns = study.get_speakers(), list_manifest_columns(recordings)
    recording_rows = _build_recording_rows(recordings, speakers, study.list_review_items(), manifest_columns)
    speaker_rows = _build_speaker_rows(recordings, speakers, manifest_columns)
    return {
        "recordings.csv": (build_header(_RECORDING_COLUMNS, manifest_columns), list(recording_rows)),
        "voices.csv": (build_header(_SPEAKER_COLUMNS, manifest_columns), list(speaker_rows)),
        "people.csv": _build_person_table(study.list_persons(), recordings, study.get_participants()),
    }


def build_header(builtin_columns: Sequence[str], manifest_columns: Sequence[str]) -> list[str]:
    """Return `builtin_columns`, then `manifest_columns` with a prefix on each name that collides with one of them."""
    renamed = (f"manifest_{name}" if name.casefold() in builtin_columns else name for name in manifest_columns)
    return [*builtin_columns, *renamed]


def describe_unlisted_patients(study: StudyRepository) -> Iterator[str]:
    """If the study has a participants table, say which patient ids it lacks."""
    participants = study.get_participants()
    patient_ids = {
        entry.patient for recording in study.list_recordings() if (entry := recording.entry) and entry.patient
    }
    if participants and not patient_ids:
        yield "The participants table is joined to nothing: give a manifest with a patient id for each recording."
    elif participants and (unlisted_ids := sorted(patient_ids - participants.keys())):
        examples = ", ".join(unlisted_ids[:3])
        yield f"Patient ids without a row in the participants table: {len(unlisted_ids):,}, such as {examples}."


def _build_recording_rows(
    recordings: Sequence[Recording],
    speaker_keys: Iterable[SpeakerKey],
    review_items: Sequence[ReviewItem],
    manifest_columns: Sequence[str],
) -> Iterator[list[object]]:
    speaker_counts, reasons = Counter(key.recording for key in speaker_keys), defaultdict(list)
    for item in review_items:
        for recording_key in item.recordings:
            reasons[recording_key].append(item.reason)
    for recording in recordings:
        source = "; ".join(str(file.path) for file in recording.files if file.path)
        review = "; ".join(dict.fromkeys(filter(None, [recording.failure, *reasons[recording.key]])))
        analysis_cells: list[object] = [None] * 3
        if recording.analysis:
            quality = None if recording.impurity is None else round(recording.impurity, 1)
            analysis_cells = [round(recording.seconds, 3), speaker_counts[recording.key], quality]
        cells = [recording.name, source, recording.get_status(), *analysis_cells, review, recording.is_checked]
        yield [*cells, *map(recording.manifest_values.get, manifest_columns)]


def _build_speaker_rows(
    recordings: Sequence[Recording], speakers: Mapping[SpeakerKey, SpeakerRecord], manifest_columns: Sequence[str]
) -> Iterator[list[object]]:
    recordings_by_key = {recording.key: recording for recording in recordings}
    for key, speaker in speakers.items():
        recording = recordings_by_key[key.recording]
        assignment = speaker.label, speaker.person_id, speaker.role, round(speaker.confidence, 3), speaker.evidence
        suggestion = speaker.suggested_role, speaker.suggested_probability and round(speaker.suggested_probability, 3)
        manifest_cells = map(recording.manifest_values.get, manifest_columns)
        yield [recording.name, *assignment, round(speaker.seconds, 3), *suggestion, *manifest_cells]


def _build_person_table(
    persons: Sequence[Person], recordings: Sequence[Recording], participants: Mapping[str, Mapping[str, str]]
) -> Table:
    """A person's attributes are the doctor's name or the patient's id, and the patient's row of `participants`."""
    entries = [recording.entry for recording in recordings if recording.entry]
    manifest_names = map_columns(list_manifest_columns(recordings))
    column_names = {
        field: manifest_names.get(field, field)
        for field in ("doctor", "patient")
        if any(getattr(entry, field) for entry in entries)
    }
    for field in ("doctor", "patient"):  # from enrollments
        if any(getattr(person, field) for person in persons):
            column_names.setdefault(field, field)
    participant_columns = dict.fromkeys(name for cells in participants.values() for name in cells)
    rows: list[list[object]] = []
    for person in persons:
        totals = len(person.speaker_keys), len(person.partner_ids), round(person.seconds, 3)
        rows.append([person.person_id, " ".join(person.labels), *totals, *(getattr(person, f) for f in column_names)])
        rows[-1] += map(participants.get(person.patient or "", {}).get, participant_columns)
    return build_header(build_header(_PERSON_COLUMNS, list(column_names.values())), list(participant_columns)), rows

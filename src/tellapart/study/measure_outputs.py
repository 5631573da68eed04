"""The study's measure tables and prosody files, kept consistent with each speaker's current identity."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from tellapart.formats.tables import write_table
from tellapart.measures import dictionary, tables
from tellapart.measures.dictionary import ColumnSpec, define_columns
from tellapart.measures.records import UNASSIGNED_SPEAKER, FloorTurn, MeasureValues, SectionMeasures
from tellapart.measures.tables import MeasureRows
from tellapart.measures.tables import Row as Row
from tellapart.parallel import WorkerPool
from tellapart.records import SpeechTask
from tellapart.study.measure_stage import MeasurePlan, load_measures, update_measures
from tellapart.study.output_cache import OutputCache, restrict_permissions
from tellapart.study.output_tables import build_header
from tellapart.study.outputs import publish_outputs
from tellapart.study.prosody_audio import ProsodyKind, list_enabled_kinds, set_prosody_enabled, write_prosody_files
from tellapart.study.pseudonyms import refresh_pseudonyms
from tellapart.study.records import Recording, SpeakerRecord, list_manifest_columns
from tellapart.study.repository import StudyRepository
from tellapart.study.speaker_audio import get_sections

MEASURES_FILENAME = "measures.csv"
TURNS_FILENAME = "turns.csv"
PAUSES_FILENAME = "pauses.csv"
DICTIONARY_FILENAME = "dictionary.csv"
ROLE_COLUMN = ColumnSpec("role", "", "doctor, patient, other or unknown.", "The study")

_NO_PERSON = SpeakerRecord(person_id=0, role="unknown", confidence=0.0, evidence="", seconds=0.0)
"""The speaker of a row for an unassigned vowel, or for a recording without a voice."""
_KEY_COLUMNS = (
    *define_columns(
        "The study",
        ("recording", "", "The recording's name."),
        ("label", "", "The role and the person's serial number. Empty if the row belongs to no known speaker."),
        ("person", "", "The serial number of the person, the same in each of their recordings."),
    ),
    ROLE_COLUMN,
    ColumnSpec("section", "", "The section's name; with `vowel` appended for vowels within speech.", "The manifest"),
)
_COMMON_COLUMNS = (
    *dictionary.LEADING_COLUMNS,
    dictionary.SHORTEST_PAUSE_COLUMN,
    *define_columns(
        "The study",
        ("confidence", "0 to 1", "The probability of the role; 0 where it is unknown."),
        ("quality", "%", "The estimated share of other speakers in this recording's voices, if the method gives one."),
        ("checked", "0 or 1", "Whether a person has marked the recording as checked."),
    ),
    dictionary.MISSING_COLUMN,
    dictionary.TASK_COLUMN,
    *dictionary.TRAILING_COLUMNS,
    *define_columns(
        "The study",
        ("review", "0 or 1", "Whether an open review item concerns this recording."),
        (
            "measures_version",
            "",
            "The version of the definitions. It is older where the source is no longer available.",
        ),
    ),
)


@dataclass(frozen=True)
class SpeakerMeasures:
    """The measures of one speaker in one section."""

    recording: Recording
    speaker: SpeakerRecord
    result: SectionMeasures
    values: MeasureValues | str
    """A string is the reason why there are no measures. No reason contains a name or a path."""
    turns: tuple[FloorTurn, ...]
    needs_review: bool

    @property
    def section(self) -> str:
        return self.result.display_name

    @property
    def task(self) -> SpeechTask:
        return self.result.task

    @property
    def manifest_values(self) -> Mapping[str, str]:
        sections = self.recording.entry.sections if self.recording.entry else ()
        named = [section for section in sections if section.name == self.result.name]
        if not named:
            return self.recording.manifest_values
        values = next((section for section in named if section.task == self.task), named[0]).values
        return {**self.recording.manifest_values, **values}

    def get_cells(self, columns: Sequence[ColumnSpec], plan: MeasurePlan) -> Row:
        """Return the cells for `columns`, which come from `get_measure_columns`."""
        metadata: Row = {
            "shortest_pause": plan.config.shortest_pause,
            "confidence": round(self.speaker.confidence, 4),
            "quality": math.nan if (impurity := self.recording.impurity) is None else impurity,
            "checked": int(self.recording.is_checked),
            "task": self.task,
            "review": int(self.needs_review),
            "measures_version": math.nan if isinstance(self.values, str) else self.result.version,
        }
        return tables.get_measure_cells(self.values, metadata, columns)


def get_measure_columns(speaker_measures: Sequence[SpeakerMeasures]) -> list[ColumnSpec]:
    """Return the columns of measures.csv that identify no speaker or recording."""
    return [*_COMMON_COLUMNS, *tables.list_optional_columns((item.task, item.values) for item in speaker_measures)]


def _find_task_speaker(section: SectionMeasures, speakers: Mapping[str, SpeakerRecord]) -> str | None:
    """Return who performed a task that the user named: the only patient, or else the only speaker, if not a doctor."""
    patients = [speaker for speaker, record in speakers.items() if record.role == "patient"]
    candidates = patients or list(speakers)
    if section.is_embedded or len(candidates) != 1 or speakers[candidates[0]].role not in ("patient", "unknown"):
        return None
    return None if candidates[0] in section.speakers else candidates[0]


def _join_section(
    section: SectionMeasures, speakers: Mapping[str, SpeakerRecord]
) -> Iterator[tuple[SpeakerRecord, MeasureValues | str, tuple[FloorTurn, ...]]]:
    unassigned_values = section.speakers.get(UNASSIGNED_SPEAKER)
    task_speaker = _find_task_speaker(section, speakers) if unassigned_values else None
    for speaker, record in speakers.items():
        if speaker in section.speakers or not section.is_embedded:
            values = tables.get_speaker_values(section, UNASSIGNED_SPEAKER if speaker == task_speaker else speaker)
            yield record, values, tuple(turn for turn in section.turns if turn.speaker == speaker)
    if unassigned_values and task_speaker is None:
        yield _NO_PERSON, unassigned_values, ()


def _join_recording(
    study: StudyRepository, recording: Recording, speakers: Mapping[str, SpeakerRecord], plan: MeasurePlan
) -> Iterator[tuple[SpeakerRecord, SectionMeasures, MeasureValues | str, tuple[FloorTurn, ...]]]:
    results = load_measures(study, recording, plan)
    has_no_voice = recording.analysis and not (speakers or recording.withheld or recording.edits)
    if results is None:
        reason = "not measured yet" if recording.get_tracks() else "the source file is unavailable"
        for name, task in dict.fromkeys((section.name, section.task) for section in get_sections(recording)):
            result = SectionMeasures(name, {}, task=task or "conversation")
            yield from ((record, result, reason, ()) for record in speakers.values())
    for result in results or ():
        yield from ((record, result, values, turns) for record, values, turns in _join_section(result, speakers))
        if has_no_voice and not result.speakers:
            yield _NO_PERSON, result, tables.NO_VOICE_REASON, ()


def list_speaker_measures(
    study: StudyRepository, plan: MeasurePlan, *, persons_only: bool = True
) -> list[SpeakerMeasures]:
    """Return all measures, ordered by recording, section and speaker. Without `persons_only`, also those of nobody."""
    speakers_by_recording = study.get_speakers_by_recording()
    review_keys = {key for item in study.list_review_items() for key in item.recordings}
    speaker_measures = []
    for recording in study.list_recordings():
        speakers = {key.speaker: record for key, record in speakers_by_recording[recording.key].items()}
        speaker_measures += [
            SpeakerMeasures(recording, *fields, recording.key in review_keys)
            for fields in _join_recording(study, recording, speakers, plan)
        ]
    return [item for item in speaker_measures if not persons_only or item.speaker is not _NO_PERSON]


def get_manifest_column_specs(
    column_names: Sequence[str], reserved_columns: Sequence[ColumnSpec]
) -> dict[str, ColumnSpec]:
    """Map each manifest column name to its output column, renamed if it collides with `reserved_columns`."""
    output_names = build_header([column.name for column in reserved_columns], column_names)[len(reserved_columns) :]
    return {
        name: ColumnSpec(output_name, "", f"The manifest's column {name}.", "The manifest")
        for name, output_name in zip(column_names, output_names, strict=True)
    }


def write_rows(path: Path, columns: Sequence[ColumnSpec], rows: Sequence[Row]) -> None:
    write_table(path, [column.name for column in columns], ([row[column.name] for column in columns] for row in rows))


def write_dictionary(directory: Path, columns_by_table: Mapping[str, Sequence[ColumnSpec]]) -> None:
    rows = ((table, *astuple(column)) for table, columns in columns_by_table.items() for column in columns)
    write_table(directory / DICTIONARY_FILENAME, ("table", "column", "unit", "definition", "source"), rows)


def _get_key_cells(item: SpeakerMeasures) -> tuple[str | float, ...]:
    label, person_id = ("", math.nan) if item.speaker is _NO_PERSON else (item.speaker.label, item.speaker.person_id)
    return item.recording.name, label, person_id, item.speaker.role, item.section


def write_measure_tables(
    directory: Path, speaker_measures: Sequence[SpeakerMeasures], plan: MeasurePlan, *, has_contours: bool
) -> tables.MeasureRows:
    """Write the tables and their dictionary to `directory`, and return the rows of measures.csv."""
    measure_columns = get_measure_columns(speaker_measures)
    column_names = list_manifest_columns(item.recording for item in speaker_measures)
    manifest_columns = get_manifest_column_specs(column_names, [*_KEY_COLUMNS, *measure_columns])
    headers = {
        MEASURES_FILENAME: [*_KEY_COLUMNS, *manifest_columns.values(), *measure_columns],
        TURNS_FILENAME: [*_KEY_COLUMNS, *dictionary.TURN_COLUMNS],
        PAUSES_FILENAME: [*_KEY_COLUMNS, *dictionary.PAUSE_COLUMNS],
    }
    rows, keyed_turns = [], []
    for item in speaker_measures:
        key_cells, manifest_values = _get_key_cells(item), item.manifest_values
        row = {column.name: cell for column, cell in zip(_KEY_COLUMNS, key_cells, strict=True)}
        row |= {column.name: manifest_values.get(name, "") for name, column in manifest_columns.items()}
        rows.append(row | item.get_cells(measure_columns, plan))
        keyed_turns += [((int(item.recording.key), turn.start), key_cells, turn) for turn in item.turns]
    keyed_turns.sort(key=lambda keyed_turn: keyed_turn[0])
    cells = {
        MEASURES_FILENAME: (tuple(row.values()) for row in rows),
        TURNS_FILENAME: ((*key, *tables.get_turn_cells(turn)) for _, key, turn in keyed_turns),
        PAUSES_FILENAME: (
            (*key, *pause) for _, key, turn in keyed_turns for pause in tables.generate_pause_cells(turn)
        ),
    }
    for filename, columns in headers.items():
        write_table(directory / filename, [column.name for column in columns], cells[filename])
    write_dictionary(directory, headers | ({"contours": [*dictionary.CONTOUR_COLUMNS]} if has_contours else {}))
    for filename in (*headers, DICTIONARY_FILENAME):
        restrict_permissions(directory / filename)
    return tables.MeasureRows(rows, manifest_columns=(column.name for column in manifest_columns.values()))


def measure_study(
    study: StudyRepository,
    plan: MeasurePlan,
    worker_pool: WorkerPool,
    wordless: bool | None = None,
    contours: bool | None = None,
) -> MeasureRows:
    """Measure the recordings that have no current result for `plan`, and write the tables."""
    plan.save(study)
    requests: dict[ProsodyKind, bool | None] = {"wordless": wordless, "contours": contours}
    for kind, is_enabled in requests.items():
        if is_enabled is not None:
            set_prosody_enabled(study, kind, is_enabled)
    if False in requests.values():
        publish_outputs(study, OutputCache(study), study.list_recordings(), worker_pool)
    return _update_outputs(study, list(study.list_recordings()), plan, worker_pool, upgrade=True)


def refresh_measures(study: StudyRepository, worker_pool: WorkerPool) -> None:
    """Update the recordings that already have measures. New recordings are left to `measure_study`."""
    if plan := MeasurePlan.load(study):
        refresh_pseudonyms(study)
        recordings = [recording for recording in study.list_recordings() if study.get_measures(recording.key)]
        for failure in _update_outputs(study, recordings, plan, worker_pool, upgrade=False).failures:
            logging.getLogger(__name__).warning("%s", failure)


def _update_outputs(
    study: StudyRepository, recordings: list[Recording], plan: MeasurePlan, worker_pool: WorkerPool, upgrade: bool
) -> MeasureRows:
    failures = update_measures(study, recordings, plan, worker_pool, upgrade)
    kinds = [kind for kind in list_enabled_kinds(study) if kind != "contours" or plan.config.praat]
    for kind in kinds:
        failures += write_prosody_files(study, recordings, kind, worker_pool)
    if kinds:
        publish_outputs(study, OutputCache(study), study.list_recordings(), worker_pool)
    speaker_measures = list_speaker_measures(study, plan, persons_only=False)
    rows = write_measure_tables(study.directory, speaker_measures, plan, has_contours="contours" in kinds)
    rows.failures = tuple(failures)
    return rows

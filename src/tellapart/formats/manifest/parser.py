"""Parse a table into manifest entries, or into the rows of a participant table."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tellapart.errors import UsageError
from tellapart.formats import cells
from tellapart.formats.fields import fold_label
from tellapart.formats.manifest.columns import map_columns, normalize_column_name, reject_rival_columns, resolve_column
from tellapart.formats.manifest.identifiers import read_identifiers
from tellapart.formats.manifest.records import Manifest, ManifestEntry, ManifestFile, ManifestSection
from tellapart.formats.spreadsheet import Table, TableRow, TableSource, read_table
from tellapart.records import Role, SpeechTask

Value = TypeVar("Value")

_ROLE_PATTERNS: dict[Role, str] = {
    "doctor": "doctor|dr|clinician|physician|therapist|rater|interviewer",
    "patient": "patient|participant|subject",
    "other": "other|carer|caregiver|interpreter",
}
_TASK_PATTERNS: dict[SpeechTask, str] = {
    "conversation": "conversation|consultation|dialog(ue)?|interview",
    "monologue": "monolog(ue)?",
    "reading": "reading|read",
    "vowel": "(sustained)?(vowels?|phonation)",
    "ddk": "ddk|diadochokinesis|pataka",
}
_IDENTIFIER_FIELDS = ("recording", "file", "doctor", "patient")
_PASS_THROUGH_FIELDS = (None, "doctor", "patient", "visit", "date", "task", "role", "first speaker")
_NOT_A_RECORDING = re.compile(r"(grand |sub-?)?totals?( ?[:=(].*)?|```", re.IGNORECASE)
_ERROR_VALUE = re.compile(r"#N/A|#[A-Z/0]+[!?]|#{2,}")
_TIME_OF_DAY = re.compile(r"(0?[6-9]|1\d|2[0-3]):\d\d(:\d\d)?")

_logger = logging.getLogger(__name__)


def _parse_choice(patterns: Mapping[Value, str], text: str) -> Value:
    for choice, pattern in patterns.items():
        if re.fullmatch(pattern, normalize_column_name(text)):
            return choice
    raise ValueError(f"is not one of {', '.join(map(str, patterns))}. Correct it, or rename the column")


def _parse_task(text: str) -> SpeechTask:
    return _parse_choice(_TASK_PATTERNS, text)


def _parse_role(text: str) -> Role:
    return _parse_choice(_ROLE_PATTERNS, text)


@dataclass(frozen=True)
class _Row:
    location: str
    fields: dict[str, str]
    """The non-missing values of the interpreted columns, by field."""
    values: dict[str, str]
    """The pass-through columns, by column name."""

    @property
    def is_section(self) -> bool:
        return not self.fields.keys().isdisjoint({"section", "start", "end"})

    def parse_field(self, field: str, parse: Callable[[str], Value]) -> Value | None:
        try:
            return parse(self.fields[field]) if field in self.fields else None
        except ValueError as error:
            raise self.create_error(f"the {field} {self.fields[field]!r} {error}") from error

    def create_error(self, message: str) -> UsageError:
        return UsageError(f"{self.location}: {message}.")


def read_manifest(source: TableSource, *, encoding: str | None = None, sheet: str | None = None) -> Manifest:
    """Read a manifest from a CSV, TSV, Excel or OpenDocument file, or a DataFrame, and log how each column is used.

    Raise `UsageError` with the line or cell of any invalid or ambiguous value.
    """
    table = _read_table_with(("recording", "file"), source, encoding, sheet)
    reject_rival_columns(table.location, table.column_names)
    columns = _select_columns(table)
    _log_columns(table, columns)
    rows_by_recording = defaultdict(list)
    for row in _read_rows(table, columns):
        rows_by_recording[row.fields.get("recording") or row.fields["file"]].append(row)
    if not rows_by_recording:
        raise UsageError(f"{table.location} has no rows below its header. Add a row for each recording.")
    return Manifest(tuple(_build_entry(rows, index) for index, rows in enumerate(rows_by_recording.values())))


def read_participants(
    source: TableSource, *, encoding: str | None = None, sheet: str | None = None
) -> dict[str, dict[str, str]]:
    """Read a table with one row per patient. Return, by patient id, the texts of the other columns by column name."""
    table = _read_table_with(("patient",), source, encoding, sheet)
    reject_rival_columns(table.location, [name for name in table.column_names if resolve_column(name) == "patient"])
    id_column = map_columns(table.column_names)["patient"]
    _log_columns(table, {"patient": id_column})
    rows = _select_data_rows(table, [id_column], "patient id")
    participants: dict[str, dict[str, str]] = {}
    for row, patient_id in zip(rows, _read_column(rows, id_column, "patient"), strict=True):
        values = {name: cell.text for name, cell in row.cells.items() if name != id_column}
        if participants.setdefault(patient_id, values) != values:
            raise UsageError(
                f"{row.location}: the patient {patient_id!r} has an earlier row. Keep one row per patient."
            )
    if not participants:
        raise UsageError(f"{table.location} has no rows below its header. Add a row for each patient.")
    return participants


def _read_table_with(key_fields: Sequence[str], source: TableSource, encoding: str | None, sheet: str | None) -> Table:
    def score_header(texts: Sequence[str]) -> int:
        fields = [field for text in texts if (field := resolve_column(text))]
        return len(fields) if any(field in key_fields for field in fields) else 0

    if (table := read_table(source, score_header, encoding, sheet)) is None:
        name = "The DataFrame" if hasattr(source, "columns") else source
        raise UsageError(f"{name} has no column named {' or '.join(key_fields)}. Add one; hidden sheets are ignored.")
    return table


def _select_columns(table: Table) -> dict[str, str]:
    """Return the column name of each field. A `task` or role column without any known value is user-defined."""
    columns = map_columns(table.column_names)
    for field, patterns in (("task", _TASK_PATTERNS), ("role", _ROLE_PATTERNS), ("first speaker", _ROLE_PATTERNS)):
        if field in columns:
            texts = {normalize_column_name(row.cells[columns[field]].text) for row in table.rows}
            if not any(map(partial(re.fullmatch, "|".join(patterns.values())), texts)):
                del columns[field]
    return columns


def _log_columns(table: Table, columns: Mapping[str, str]) -> None:
    uses = {name: "patient id" if field == "patient" else field for field, name in columns.items()}
    descriptions = [f"{name!r} as the {uses[name]}" for name in table.column_names if name in uses]
    copied = [repr(name) for name in table.column_names if name not in uses]
    suffix = f" Copied to the tables: {', '.join(copied)}." if copied else ""
    _logger.info("%s: reading %s.%s", table.location, ", ".join(descriptions), suffix)


def _select_data_rows(table: Table, key_columns: Collection[str], noun: str) -> list[TableRow]:
    """Return the rows that have a key, omitting totals."""
    rows = []
    for row in table.rows:
        keys = [text for name in key_columns if not cells.is_missing(text := row.cells[name].text)]
        if keys and not any(map(_NOT_A_RECORDING.fullmatch, keys)):
            rows.append(row)
        else:
            _logger.warning("%s has no %s, and is skipped.", row.location, noun)
    return rows


def _read_column(rows: Sequence[TableRow], column_name: str, field: str) -> list[str]:
    """Return the normalized text of an interpreted column in each row, or "" where it is missing."""
    for row in rows:
        if _ERROR_VALUE.fullmatch(text := row.cells[column_name].text):
            raise UsageError(f"{row.location}: the {field} is the spreadsheet error {text}. Correct it, or clear it.")
    if field in _IDENTIFIER_FIELDS:
        return read_identifiers(rows, column_name, field)
    column = [row.cells[column_name] for row in rows]
    texts = [cell.displayed_text or cell.text if field in ("visit", "section") else cell.text for cell in column]
    texts = ["" if cells.is_missing(text) else text for text in texts]
    if field in ("visit", "section"):
        spellings: dict[str, str] = {}
        return [spellings.setdefault(fold_label(text), text) for text in map(cells.strip_zero_fraction, texts)]
    if field == "date":
        dates = cells.parse_date_column(set(texts))
        for row, text in zip(rows, texts, strict=True):
            if text in dates and not dates[text]:
                raise UsageError(
                    f"{row.location}: the date {text!r} may be day or month first. Write it as 2024-01-31."
                )
        return [dates.get(text) or text for text in texts]
    return texts


def _read_rows(table: Table, columns: Mapping[str, str]) -> list[_Row]:
    key_columns = [columns[field] for field in ("recording", "file") if field in columns]
    table_rows = _select_data_rows(table, key_columns, "recording")
    texts_by_field = {field: _read_column(table_rows, name, field) for field, name in columns.items()}
    fields_by_name = dict.fromkeys(table.column_names) | {name: field for field, name in columns.items()}
    rows = []
    for index, row in enumerate(table_rows):
        fields = {field: texts[index] for field, texts in texts_by_field.items() if texts[index]}
        values = {
            name: fields.get(field, "") if field else row.cells[name].text
            for name, field in fields_by_name.items()
            if field in _PASS_THROUGH_FIELDS
        }
        rows.append(_Row(row.location, fields, values))
    return rows


def _parse_shared_field(rows: Sequence[_Row], field: str, parse: Callable[[str], Value]) -> Value | None:
    """Return the value of `field`, on which all of `rows` that give one must agree."""
    given = [(row, value) for row in rows if (value := row.parse_field(field, parse)) is not None]
    for row, value in given:
        if value != given[0][1]:
            earlier = given[0][0].fields[field]
            raise row.create_error(
                f"the {field} is {row.fields[field]!r}, but {earlier!r} in an earlier row of this recording"
            )
    return given[0][1] if given else None


def _build_entry(rows: Sequence[_Row], index: int) -> ManifestEntry:
    distinct_values = {name: {row.values[name] for row in rows} - {""} for name in rows[0].values}
    values = {name: texts.pop() if len(texts) == 1 else "" for name, texts in distinct_values.items()}
    files = _build_files(rows)
    task = _parse_shared_field([row for row in rows if not row.is_section], "task", _parse_task)
    sections = _build_sections(rows, values, task)
    tasks = {section.task for section in sections} or {task}
    roles = {row.parse_field("role", _parse_role) for row in rows} - {None}
    has_tracks = len({file.part for file in files}) < len(files)  # then `role` describes a track, not the recording
    return ManifestEntry(
        files=files,
        name=rows[0].fields.get("recording") if any("file" in row.fields for row in rows) else None,
        doctor=_parse_shared_field(rows, "doctor", str),
        patient=_parse_shared_field(rows, "patient", str),
        visit=_parse_shared_field(rows, "visit", str),
        date=_parse_shared_field(rows, "date", str),
        speakers=_parse_shared_field(rows, "speakers", cells.parse_speaker_range),
        sections=sections,
        values=values,
        index=index,
        task=tasks.pop() if len(tasks) == 1 else None,
        role=roles.pop() if len(roles) == 1 and not has_tracks else None,
        first_speaker=_parse_shared_field(rows, "first speaker", _parse_role),
    )


def _build_files(rows: Sequence[_Row]) -> tuple[ManifestFile, ...]:
    rows_by_name = defaultdict(list)
    for row in [row for row in rows if "file" in row.fields] or rows:
        rows_by_name[row.fields.get("file") or row.fields["recording"]].append(row)
    files = []
    for name, file_rows in rows_by_name.items():
        if len(rows_by_name) > 1 and not any(row.fields.keys() & {"track", "part"} for row in file_rows):
            raise file_rows[0].create_error(
                "this recording has several files. Number them in a column named track if they are "
                "simultaneous, or in a column named part if they are consecutive"
            )
        part = _parse_shared_field(file_rows, "part", cells.parse_integer)
        offset = _parse_shared_field(file_rows, "offset", cells.parse_seconds)
        files.append(ManifestFile(name, 1 if part is None else part, offset))
    return tuple(sorted(files, key=lambda file: file.part))


def _build_sections(
    rows: Sequence[_Row], default_values: Mapping[str, str], default_task: SpeechTask | None
) -> tuple[ManifestSection, ...]:
    sections = {}
    for row in (row for row in rows if row.is_section):
        if "section" not in row.fields and _TIME_OF_DAY.fullmatch(start_text := row.fields.get("start", "")):
            raise row.create_error(
                f"the start {start_text!r} may be a time of day. If so, rename the columns to start time and end time. "
                "If it is a position in the recording, name the interval in a column named section"
            )
        start, end = row.parse_field("start", cells.parse_seconds) or 0.0, row.parse_field("end", cells.parse_seconds)
        if end is not None and end <= start:
            raise row.create_error(f"the end {row.fields['end']!r} is not after the start")
        name, task = row.fields.get("section", ""), row.parse_field("task", _parse_task) or default_task
        values = {column: text or default_values[column] for column, text in row.values.items()}
        sections[name, start, end, *values.values()] = ManifestSection(name, start, end, values, task)
    return tuple(sections.values())

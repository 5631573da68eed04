"""The metadata of a dataset's clips."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tellapart.export.open_items import find_duplicates
from tellapart.export.splits import SPLITS
from tellapart.export.visits import sort_visits
from tellapart.formats.cells import find_categories, is_missing
from tellapart.formats.manifest import ManifestSection
from tellapart.identity.records import SpeakerKey
from tellapart.study.output_tables import build_header
from tellapart.study.pseudonyms import Pseudonyms
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository

ClipRow = dict[str, Any]
"""A row of metadata.csv. A missing number is None."""
DataType = Literal["string", "int64", "float64"]


class Clip(NamedTuple):
    speaker_key: SpeakerKey
    path: Path
    """Its directory has the name of its split."""
    start: float
    end: float
    quality: Mapping[str, float]


class DatasetColumn(NamedTuple):
    name: str
    data_type: DataType
    definition: str


class SplitTotals(NamedTuple):
    persons: int
    recordings: int
    clips: int
    seconds: float


@dataclass(frozen=True)
class DatasetTable:
    columns: Sequence[DatasetColumn]
    rows: Mapping[str, Sequence[ClipRow]]
    """By split; a split without clips is absent."""

    @property
    def totals(self) -> dict[str, SplitTotals]:
        return {
            split: SplitTotals(
                len({row["person"] for row in rows}),
                len({row["recording"] for row in rows}),
                len(rows),
                sum(row["duration"] for row in rows),
            )
            for split, rows in self.rows.items()
        }


_BUILTIN_COLUMNS = (
    DatasetColumn("file_name", "string", "The clip, in the directory of its split."),
    DatasetColumn("person", "string", "The speaker's pseudonym."),
    DatasetColumn("role", "string", "The speaker's role in this recording."),
    DatasetColumn("recording", "string", "The source recording's pseudonym."),
    DatasetColumn("start", "float64", "The clip's start in the source recording, in seconds."),
    DatasetColumn("end", "float64", "Its end."),
    DatasetColumn("duration", "float64", "Its length in seconds."),
    DatasetColumn("section", "string", "The part of the recording: a pseudonym, its name if requested, or `whole`."),
    DatasetColumn("task", "string", "conversation, monologue, reading, vowel or ddk."),
    DatasetColumn("visit_order", "int64", "1 in this person's first recording, 2 in their second, and so on."),
    DatasetColumn("snr", "float64", "The clip's level over the recording's level where nobody speaks, in dB."),
    DatasetColumn("bandwidth", "float64", "The highest frequency within 65 dB of the spectrum's peak, in Hz."),
    DatasetColumn("clipping", "float64", "The fraction of samples within 5 % of full scale."),
    DatasetColumn("confidence", "float64", "The probability that the role is right."),
    DatasetColumn("quality", "float64", "The estimated per cent of someone else in this recording's voices."),
    DatasetColumn("checked", "int64", "1 if a person has marked the recording as checked."),
    DatasetColumn("review", "int64", "1 if an open review item concerns the recording."),
)
_RESERVED_NAMES = ("audio", "source_recording", "source_start", "source_end")  # by the loaders and the lhotse manifests
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # a leading zero marks an identifier


def build_table(
    study: StudyRepository, clips: Sequence[Clip], pseudonyms: Pseudonyms, column_names: Sequence[str]
) -> DatasetTable:
    """Return a row for each of `clips`, in order of file name, with the manifest columns in `column_names`."""
    recordings, speakers = {recording.key: recording for recording in study.list_recordings()}, study.get_speakers()
    questioned_keys = {key for item in study.list_review_items() for key in item.recordings}
    visit_orders = _number_visits(study, recordings)
    rows: list[ClipRow] = []
    manifest_values = []
    clips = sorted(clips, key=lambda clip: clip.path.name)
    for clip in clips:
        recording, speaker = recordings[clip.speaker_key.recording], speakers[clip.speaker_key]
        section = _find_section(recording, (clip.start + clip.end) / 2)
        participant_values = recording.participant_values if speaker.role == "patient" else {}
        manifest_values.append({**participant_values, **{name: cell for name, cell in section.values.items() if cell}})
        cells = (
            clip.path.name,
            pseudonyms.persons[str(speaker.person_id)],
            speaker.role,
            pseudonyms.recordings[recording.key],
            clip.start,
            clip.end,
            round(clip.end - clip.start, 3),
            (section.name if "section" in column_names else pseudonyms.sections.get(section.name)) or "whole",
            section.task or recording.task or "conversation",
            visit_orders[speaker.person_id, recording.key],
            *(_round_number(clip.quality.get(name), 4) for name in ("snr", "bandwidth", "clipping")),
            _round_number(speaker.confidence, 4),
            _round_number(recording.impurity, 2),
            int(recording.is_checked),
            int(recording.key in questioned_keys),
        )
        rows.append({column.name: cell for column, cell in zip(_BUILTIN_COLUMNS, cells, strict=True)})
    columns = list(_BUILTIN_COLUMNS)
    reserved_names = [*(column.name for column in _BUILTIN_COLUMNS), *_RESERVED_NAMES]
    names = [name for name in column_names if name != "section"]
    for name, output_name in zip(names, build_header(reserved_names, names)[len(reserved_names) :], strict=True):
        data_type, typed_cells = _convert_cells([values.get(name, "") for values in manifest_values])
        columns.append(
            DatasetColumn(output_name, data_type, "From the manifest or, for a patient, the participants table.")
        )
        for row, cell in zip(rows, typed_cells, strict=True):
            row[output_name] = cell
    rows_by_split = defaultdict(list)
    for clip, row in zip(clips, rows, strict=True):
        rows_by_split[clip.path.parent.name].append(row)
    return DatasetTable(columns, {split: rows_by_split[split] for split in SPLITS if split in rows_by_split})


def _round_number(number: float | None, digit_count: int) -> float | None:
    return None if number is None else round(float(number), digit_count)


def _number_visits(study: StudyRepository, recordings: Mapping[str, Recording]) -> dict[tuple[int, str], int]:
    """Return the visit order by person id and recording key, counted as in `share`."""
    duplicate_keys = find_duplicates(recordings.values(), study.list_review_items())
    visit_orders: dict[tuple[int, str], int] = {}
    for person in study.list_persons():
        keys = dict.fromkeys(key.recording for key in person.speaker_keys if key.recording not in duplicate_keys)
        visits, _ = sort_visits([recordings[key] for key in keys if not recordings[key].withheld])
        visit_orders |= {(person.person_id, visit.key): order for order, visit in enumerate(visits, 1)}
    return visit_orders


def _find_section(recording: Recording, time: float) -> ManifestSection:
    """Return the first section that includes `time`, or an unnamed one for the whole recording."""
    for section in recording.entry.sections if recording.entry else ():
        if section.start <= time and not (section.end and section.end <= time):
            return section
    return ManifestSection("", 0, None, recording.entry.values if recording.entry else {})


def _convert_cells(cells: Sequence[str]) -> tuple[DataType, Sequence[object]]:
    """Give a column one type. `datasets` infers a type for each split, and fails if they differ."""
    known_cells = {cell for cell in cells if not is_missing(cell)}
    if not known_cells or not all(map(_NUMBER.fullmatch, known_cells)):
        categories = find_categories(set(cells))
        return "string", [cell if cell in categories else "unknown" for cell in cells]
    if all(cell in known_cells and "." not in cell for cell in cells):
        return "int64", list(map(int, cells))
    return "float64", [float(cell) if cell in known_cells else None for cell in cells]

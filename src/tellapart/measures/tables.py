"""Convert measures and turns to table cells."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tellapart.measures import dictionary
from tellapart.measures.dictionary import ColumnSpec
from tellapart.measures.records import FloorTurn, MeasureValues, SectionMeasures
from tellapart.records import SpeechTask

Row = dict[str, str | float]

NO_VOICE_REASON = "no voice was found in the recording"

_DECIMAL_COUNT = 4
_ABSENCE_REASONS = {"vowel": "no sustained vowel was found", "ddk": "no syllable repetition was found"}


class MeasureRows(list[Row]):
    """The rows of measures.csv as dicts, with NaN for a missing measure. `pandas.DataFrame` accepts it."""

    def __init__(self, rows: Iterable[Row], manifest_columns: Iterable[str] = ()) -> None:
        super().__init__(rows)
        self.manifest_columns = tuple(manifest_columns)
        self.failures: tuple[str, ...] = ()
        """A message for each recording that could not be measured. Its rows are present and empty."""


class RecordingRows(MeasureRows):
    """The measures of one recording outside a study, with the rows of the other tables."""

    def __init__(
        self, rows: Iterable[Row], turns: Iterable[Row], pauses: Iterable[Row], contours: Iterable[Row]
    ) -> None:
        super().__init__(rows)
        self.turns, self.pauses, self.contours = list(turns), list(pauses), list(contours)


def get_speaker_values(section: SectionMeasures, speaker: str) -> MeasureValues | str:
    """Return the measures of `speaker`, or the reason why `section` has none."""
    return section.speakers.get(speaker) or _ABSENCE_REASONS.get(
        section.task, "no speech in the part that was measured"
    )


def list_optional_columns(rows: Iterable[tuple[SpeechTask, MeasureValues | str]]) -> list[ColumnSpec]:
    """Return the columns of the tasks that occur in `rows`, followed by their eGeMAPS columns."""
    tasks, names = set(), dict[str, object]()
    for task, values in rows:
        tasks.add(task)
        names |= {} if isinstance(values, str) else values
    task_columns = [column for task, columns in dictionary.TASK_COLUMNS.items() if task in tasks for column in columns]
    egemaps = [dictionary.define_egemaps_column(name) for name in names if name.startswith(dictionary.EGEMAPS_PREFIX)]
    return [*dict.fromkeys(task_columns), *egemaps]


def get_measure_cells(values: MeasureValues | str, metadata: Row, columns: Sequence[ColumnSpec]) -> Row:
    """Return the cells of `columns` from `metadata` and `values`, whose reasons are listed in `missing`."""
    cells, names_by_reason = dict(metadata), defaultdict(list)
    for name, value in () if isinstance(values, str) else values.items():
        if isinstance(value, str):
            names_by_reason[value].append(name)
        else:
            cells[name] = round(value, _DECIMAL_COUNT)
    reasons = "; ".join(f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items())
    cells["missing"] = values if isinstance(values, str) else reasons
    return {column.name: cells.get(column.name, math.nan) for column in columns}


def parse_missing_reasons(cell: str) -> list[str]:
    """Return the reasons in a `missing` cell of `get_measure_cells`, without their column names."""
    return [entry.rpartition(": ")[2] for entry in cell.split("; ") if entry]


def get_turn_cells(turn: FloorTurn) -> tuple[str | float, ...]:
    """Return the cells of `dictionary.TURN_COLUMNS`."""
    kind = "backchannel" if turn.backchannel else "interruption" if turn.interrupts else "turn"
    cells = (
        *(turn.start, turn.end, turn.seconds, kind, turn.latency, len(turn.pauses), sum(turn.pauses)),
        *(turn.pitch_hz, turn.intensity_db, turn.articulation_rate),
    )
    return tuple(math.nan if cell is None else cell for cell in cells)


def generate_pause_cells(turn: FloorTurn) -> Iterator[tuple[float, ...]]:
    """Yield the cells of `dictionary.PAUSE_COLUMNS`. Measures of version 3 have no pause starts."""
    for start, seconds in zip(turn.pause_starts or [math.nan] * len(turn.pauses), turn.pauses, strict=True):
        yield turn.start, start, seconds

"""Write CSV files that spreadsheets open correctly, with no formula injection."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from tellapart.audio.splice import TimeMapEntry
from tellapart.filesystem import write_text

TIME_MAP_COLUMNS = ("start", "source", "channel", "source_start", "source_end", "separated")

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
_DECIMALS = 6  # finer than one sample period


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return repr(round(float(value), _DECIMALS)) if math.isfinite(value) else ""
    if isinstance(value, bool):
        return str(int(value))
    text = "" if value is None else str(value)
    is_formula = text.lstrip(" ").startswith(_FORMULA_PREFIXES) and text not in ("+", "-") and not _is_number(text)
    return f"'{text}" if is_formula else text


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text. None and NaN become empty cells, booleans 0 and 1, and formula-like text gains an apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_format_cell, header))
    writer.writerows(map(_format_cell, row) for row in rows)
    return buffer.getvalue()


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file. One with non-ASCII characters starts with the byte order mark that Excel requires."""
    text = format_table(header, rows)
    write_text(path, text, "ascii" if text.isascii() else "utf-8-sig")


def format_time_map_row(entry: TimeMapEntry) -> tuple[object, ...]:
    """Return the cells for `TIME_MAP_COLUMNS`. The channel is 1-based, as in audio editors, or None for the downmix."""
    channel = None if entry.channel is None else entry.channel + 1
    return entry.start, entry.source, channel, entry.source_start, entry.source_end, entry.separated


def write_time_map(path: Path, entries: Iterable[TimeMapEntry]) -> None:
    """Write the time map of spliced audio as CSV."""
    write_table(path, TIME_MAP_COLUMNS, map(format_time_map_row, entries))

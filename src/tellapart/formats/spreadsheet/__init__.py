"""Read a user's table from delimited text, a workbook or a pandas DataFrame, and locate its header row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from tellapart.errors import UsageError
from tellapart.formats.spreadsheet.values import (
    EMPTY_CELL,
    MAX_CELL_COUNT,
    MAX_MEGABYTES,
    Cell,
    Sheet,
    SizeLimitError,
    create_cell,
    create_text_cell,
    format_cell_name,
)
from tellapart.formats.spreadsheet.workbooks import WORKBOOK_MAGIC, list_sheets
from tellapart.formats.text import read_text

__all__ = ["Cell", "DataFrame", "Table", "TableRow", "TableSource", "read_table"]

_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 100  # counted over non-empty rows
_UNCLOSED_QUOTE = re.compile(r'\A((?:[^"]*+"[^"]*+")*+[^"]*+)(?<=[,;\t|\n])"')  # it would consume all later rows


class DataFrame(Protocol):
    """A pandas DataFrame. pandas is not a dependency."""

    def notna(self) -> Any: ...


TableSource = Path | DataFrame
HeaderScorer = Callable[[Sequence[str]], int]
"""Given a row's texts, returns how many are known column names, or 0 if a required column is absent."""


@dataclass(frozen=True)
class TableRow:
    location: str
    """The source and the line or row number, for error messages."""
    cells: Mapping[str, Cell]
    """By column name, for every named column."""


@dataclass(frozen=True)
class Table:
    location: str
    """The file and the sheet, for error messages."""
    column_names: Sequence[str]
    rows: Sequence[TableRow]


def read_table(
    source: TableSource, score_header: HeaderScorer, encoding: str | None = None, sheet_name: str | None = None
) -> Table | None:
    """Return the table under the row with the highest `score_header`, or None if no row scores.

    Raise `UsageError` if the source is unreadable, ambiguous or too large.
    """
    name = str(source) if isinstance(source, Path) else "The DataFrame"
    try:
        if isinstance(source, Path) and _is_workbook(source):
            sheet = _select_sheet(source, score_header, sheet_name)
            return _build_table(sheet, score_header, f"{name}, sheet {sheet.name!r}", "row") if sheet else None
        if sheet_name is not None:
            raise ValueError(f"it is not a workbook, so it has no sheet {sheet_name!r}. Omit --sheet")
        if isinstance(source, Path):
            return _build_table(_read_delimited(source, score_header, encoding), score_header, name, "line")
        return _build_table(_convert_data_frame(source), score_header, name, "row")
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror or error}.") from error
    except ValueError as error:
        raise UsageError(f"{name} cannot be read: {error}.") from error


def _is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in WORKBOOK_MAGIC


def _select_sheet(path: Path, score_header: HeaderScorer, sheet_name: str | None) -> Sheet | None:
    """Return the sheet named `sheet_name`, or else the only visible sheet that has a header."""
    if path.stat().st_size > MAX_MEGABYTES * 1e6:
        raise ValueError(f"it exceeds the limit of {MAX_MEGABYTES} MB. Save the one sheet as CSV UTF-8")
    content = path.read_bytes()
    try:
        handles = list(list_sheets(content))
        if sheet_name is None:
            sheets = [handle.read_sheet() for handle in handles if handle.is_visible]
        else:
            key = sheet_name.strip().casefold()
            sheets = [handle.read_sheet() for handle in handles if handle.name.strip().casefold() == key]
    except SizeLimitError:
        raise
    except Exception as error:  # neither openpyxl nor xlrd has a base class for the errors of a corrupt file
        raise ValueError(f"it is not a valid workbook ({error}). Save it again, or as CSV UTF-8") from error
    if sheet_name is not None and not sheets:
        raise ValueError(f"it has no sheet {sheet_name!r}. Its sheets are {_join_names(handles)}")
    candidates = [sheet for sheet in sheets if _find_header_row(sheet, score_header) is not None]
    if len(candidates) > 1:
        raise ValueError(f"the sheets {_join_names(candidates)} all have such a table. Choose one with --sheet")
    return candidates[0] if candidates else None


def _join_names(sheets: Sequence[Any]) -> str:
    return ", ".join(repr(sheet.name) for sheet in sheets)


def _split_lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, fields) for fields in reader if fields)
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}. Save it again as CSV UTF-8") from error


def _read_delimited(path: Path, score_header: HeaderScorer, encoding: str | None) -> Sheet:
    """Split the text at the delimiter that gives the best header."""
    text = read_text(path, encoding, max_megabytes=MAX_MEGABYTES, unicode_format="CSV UTF-8")
    if unclosed := _UNCLOSED_QUOTE.search(text):
        line_number = text.count("\n", 0, unclosed.end(1)) + 1
        raise ValueError(f"line {line_number}: a quotation mark is never closed. Close it or remove it")

    def score_delimiter(delimiter: str) -> int:
        lines = islice(_split_lines(text, delimiter), _MAX_HEADER_ROW)
        return max((score_header([create_text_cell(field).text for field in fields]) for _, fields in lines), default=0)

    sheet = Sheet()
    for line_number, fields in _split_lines(text, max(_DELIMITERS, key=score_delimiter)):
        for column_index, field in enumerate(fields):
            sheet.set_cell(line_number, column_index, create_text_cell(field))
        if line_number in sheet.rows:
            sheet.field_counts[line_number] = len(fields)
    return sheet


def _convert_data_frame(frame: Any) -> Sheet:
    """The column names become row 0, so that data rows are numbered from 1."""
    if not hasattr(frame, "notna") or not hasattr(frame, "columns"):
        raise UsageError(f"A table must be a path or a pandas DataFrame, got {type(frame).__name__}.")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    sheet, rows = Sheet(), frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    for row_number, values in enumerate([frame.columns, *rows]):
        for column_index, value in enumerate(values):
            sheet.set_cell(row_number, column_index, create_cell(value))
    return sheet


def _find_header_row(sheet: Sheet, score_header: HeaderScorer) -> int | None:
    scores = {
        row_number: score_header([cell.text for cell in sheet.rows[row_number].values()])
        for row_number in sorted(sheet.rows)[:_MAX_HEADER_ROW]
    }
    return max(scores, key=scores.__getitem__) if any(scores.values()) else None


def _build_table(sheet: Sheet, score_header: HeaderScorer, location: str, row_noun: str) -> Table | None:
    if (header_row := _find_header_row(sheet, score_header)) is None:
        return None
    header = {index: cell.text for index, cell in sorted(sheet.rows[header_row].items()) if cell.text}
    if duplicates := [name for name, count in Counter(header.values()).items() if count > 1]:
        raise UsageError(f"{location} has two columns named {duplicates[0]!r}. Rename or remove one.")
    if len(header) * len(sheet.rows) > MAX_CELL_COUNT:
        raise ValueError(f"it exceeds the limit of {MAX_CELL_COUNT:,} cells. Remove the unneeded columns")
    rows = []
    for row_number, cells in sorted(sheet.rows.items()):
        if row_number <= header_row or cells == sheet.rows[header_row]:
            continue
        row_location = f"{location}, {row_noun} {row_number}"
        if sheet.field_counts and max(cells) >= sheet.field_counts[header_row]:
            raise UsageError(f"{row_location}: more cells than columns. Quote any value that contains the delimiter.")
        for index, cell in cells.items():
            if cell.error and index in header:
                raise UsageError(f"{location}: {format_cell_name(row_number, index)} {cell.error}.")
        if not header.keys().isdisjoint(cells):
            rows.append(TableRow(row_location, {name: cells.get(index, EMPTY_CELL) for index, name in header.items()}))
    return Table(location, list(header.values()), rows)

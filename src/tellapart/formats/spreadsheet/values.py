"""Cells and sheets, and the conversion of typed values to text."""

import re
import unicodedata
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta

from tellapart.formats.cells import normalize_text

MAX_ROW_COUNT = 100_000
MAX_CELL_COUNT = 2_000_000
MAX_MEGABYTES = 50
"""Of text, or of a workbook's uncompressed XML."""

_MAX_EXACT_NUMBER = 1e15  # spreadsheets keep 15 significant digits
_TEXT_GUARD = re.compile(r'="(.*)"|\'(.*)', re.DOTALL)  # two ways to make a spreadsheet keep a value as text
_FORMAT_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|.', re.IGNORECASE | re.DOTALL)
_HOURS_AND_MINUTES_FORMAT = re.compile(r"\[?(hh?)\]?\\?:mm(;@)?", re.IGNORECASE)
_CODE_LIKE = re.compile(r"[\w /-]*\d")


class SizeLimitError(ValueError):
    """The table exceeds one of the limits above."""


@dataclass(frozen=True, slots=True)
class Cell:
    """One cell, as text."""

    text: str
    """The stored value at full precision, or the displayed text of an integer that is formatted as a code."""
    displayed_text: str | None
    """The text that a spreadsheet shows, or None if it is unknown or omits part of the value."""
    error: str = ""
    """Why the cell has no usable value."""


EMPTY_CELL = Cell("", "")


@dataclass
class Sheet:
    """A sparse grid of cells, by 1-based row number and 0-based column index."""

    name: str = ""
    rows: dict[int, dict[int, Cell]] = field(default_factory=dict)
    field_counts: dict[int, int] = field(default_factory=dict)
    """For delimited text, the number of fields in each row, including empty ones."""
    _cell_count: int = 0

    def set_cell(self, row_number: int, column_index: int, cell: Cell) -> None:
        """Store a non-empty cell. Raise `SizeLimitError` beyond the limits."""
        if not cell.text and not cell.error:
            return
        self._cell_count += 1
        if row_number > MAX_ROW_COUNT:
            location = f"{format_cell_name(row_number, column_index)} is not empty"
            raise SizeLimitError(
                f"{location}, and the limit is {MAX_ROW_COUNT:,} rows. Delete the rows below the table"
            )
        if self._cell_count > MAX_CELL_COUNT:
            raise SizeLimitError(f"it exceeds the limit of {MAX_CELL_COUNT:,} cells. Remove the unneeded columns")
        self.rows.setdefault(row_number, {})[column_index] = cell

    def fill_merged_rows(self, first_row: int, last_row: int, column_index: int) -> None:
        """Copy a vertically merged cell, such as a patient id beside several visits, to each non-empty row."""
        if cell := self.rows.get(first_row, {}).get(column_index):
            for row_number in range(first_row + 1, min(last_row, MAX_ROW_COUNT) + 1):
                if row_number in self.rows:
                    self.set_cell(row_number, column_index, cell)


def format_cell_name(row_number: int, column_index: int) -> str:
    """Return a reference such as `cell C4`."""
    letters, number = "", column_index + 1
    while number:
        number, remainder = divmod(number - 1, 26)
        letters = chr(ord("A") + remainder) + letters
    return f"cell {letters}{row_number}"


def create_text_cell(text: str) -> Cell:
    if guard := _TEXT_GUARD.fullmatch(text := normalize_text(text)):
        text = guard[1] or guard[2] or ""
    is_fullwidth_number = not text.isascii() and re.fullmatch(r"[\d.\uff0e]+", text)
    return Cell(unicodedata.normalize("NFKC", text) if is_fullwidth_number else text, text)


def create_error_cell(error_text: str | None) -> Cell:
    """Return the cell for an error value such as #REF!, or, given None, for a formula without a stored result."""
    if error_text is None:
        return Cell("", None, "is a formula without a saved value. Open the file in a spreadsheet program and save it")
    return Cell("", None, f"contains the error {error_text}. Correct the formula, or clear the cell")


def create_number_cell(value: float, displayed_text: str | None) -> Cell:
    """Return the cell for `value`. `displayed_text` is discarded if it has lost any digit."""
    text = _format_general(value)
    significant_digits = re.sub(r"\D", "", text).strip("0")
    if not displayed_text or abs(value) >= _MAX_EXACT_NUMBER:
        return Cell(text, None)
    if significant_digits not in re.sub(r"\D", "", displayed_text := normalize_text(displayed_text)):
        return Cell(text, None)
    is_code = value == round(value) and _CODE_LIKE.fullmatch(displayed_text)
    return Cell(displayed_text if is_code else text, displayed_text)


def create_cell(value: object, number_format: str = "General") -> Cell:
    """Return the cell for a Python value that has the Excel format code `number_format`."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return create_number_cell(value, _apply_number_format(value, number_format))
    if isinstance(value, datetime):
        return Cell(str(value.date() if value.time() == time() else value), None)
    if isinstance(value, time):
        value = datetime.combine(date.min, value.replace(tzinfo=None)) - datetime.min
    if isinstance(value, timedelta):
        return Cell(_format_duration(value.total_seconds(), number_format), None)
    return create_text_cell("" if value is None else str(value))


def _format_general(value: float) -> str:
    return str(int(value)) if isinstance(value, int) or value.is_integer() else f"{value:.15g}"


def _format_duration(seconds: float, number_format: str) -> str:
    """Excel stores a typed 1:30 as 90 minutes and shows 1:30. The displayed text is what the user meant."""
    minutes, remainder = divmod(round(seconds, 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    if not remainder and (match := _HOURS_AND_MINUTES_FORMAT.fullmatch(number_format)):
        return f"{hours:0{len(match[1])}}:{minutes:02}"
    return f"{hours:02}:{minutes:02}:{remainder:06.3f}".removesuffix(".000")


def _apply_number_format(value: float, number_format: str) -> str | None:
    """Render digit placeholders and literals, as in `0000`, `0.00` or `"P"00-000`. Return None for other formats."""
    tokens = _FORMAT_TOKEN.findall(number_format or "General")
    tokens = [token for token in tokens[: [*tokens, ";"].index(";")] if token[0] not in "[_*"]
    if any(token == "@" or token.casefold() == "general" for token in tokens):
        text = _format_general(value)
        return "".join(text if token.casefold() in ("@", "general") else _unescape(token) for token in tokens)
    if not 0 <= value < _MAX_EXACT_NUMBER or {"%", "E", "e", "?"} & set(tokens) or ("," in tokens and value >= 1000):
        return None
    point_index = [*tokens, "."].index(".")
    fraction_tokens = tokens[point_index + 1 :]
    decimal_count = sum(token in ("0", "#") for token in fraction_tokens)
    integer_digits, _, fraction_digits = f"{value:.{decimal_count}f}".partition(".")
    fraction_digits = fraction_digits.rstrip("0").ljust(fraction_tokens.count("0"), "0")
    suffix = "".join(_unescape(token) for token in fraction_tokens if token not in ("0", "#"))
    integer_part = _fill_placeholders([token for token in tokens[:point_index] if token != ","], integer_digits)
    return integer_part + ("." + fraction_digits if fraction_digits else "") + suffix


def _fill_placeholders(tokens: list[str], digits: str) -> str:
    """Fill `0` and `#` from the right. The leftmost placeholder takes all remaining digits."""
    first_index = next((index for index, token in enumerate(tokens) if token in ("0", "#")), None)
    parts = []
    for index, token in reversed(list(enumerate(tokens))):
        if token in ("0", "#"):
            split_index = 0 if index == first_index else -1
            parts.append(digits[split_index:] or token.strip("#"))
            digits = digits[:split_index]
        else:
            parts.append(_unescape(token))
    return "".join(reversed(parts))


def _unescape(token: str) -> str:
    return token.strip('"') if token[0] == '"' else token.removeprefix("\\")

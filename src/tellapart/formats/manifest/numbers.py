"""Convert manifest columns, which are stored as text, to numbers."""

import math
import re
from collections.abc import Sequence

from tellapart.errors import UsageError
from tellapart.formats.cells import is_missing
from tellapart.formats.manifest.columns import resolve_column

_NUMBER = re.compile(r"[+-]?(\d+([.]\d*)?|[.]\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_SEPARATORS_BY_DECIMAL_MARK = {".": ", '", ",": ". '"}
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|code|no|number|mrn|zip|postcode|phone)$)|[a-z]I[Dd]$")
_IDENTIFIER_CELL = re.compile(r"0\d|\d{16}")  # a leading zero, or more digits than a float holds
_NUMERIC_FIELDS = (None, "visit", "speakers", "offset")


def _parse_number(text: str, decimal_mark: str) -> float | None:
    """Return the value of `text`, NaN for a missing value, or None if it is no number with that `decimal_mark`."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    separators = _SEPARATORS_BY_DECIMAL_MARK[decimal_mark]
    if grouped := re.match(rf"[+-]?[1-9]\d{{0,2}}([{separators}])\d{{3}}(\1\d{{3}})*(?!\d)", text):
        text = grouped[0].replace(grouped[1], "") + text[grouped.end() :]
    if not _NUMBER.fullmatch(number := text.replace(decimal_mark, ".")) or separators[0] in text:
        return math.nan if is_missing(text) else None
    return int(number) if number.lstrip("+-").isdigit() else float(number)


def _parse_column(texts: Sequence[str]) -> list[float | None]:
    """Parse `texts`. `1,250` and `1.250` have two readings, between which the decimal mark of the other cells decides.

    If the others do not decide, a point is the decimal mark, and `1,250` is no number.
    """
    readings = [(_parse_number(text, "."), _parse_number(text, ",")) for text in texts]
    has_point = any(point is not None and comma is None for point, comma in readings)
    has_comma = any(point is None and comma is not None for point, comma in readings)
    numbers = []
    for text, (point, comma) in zip(texts, readings, strict=True):
        if point is None or (comma is not None and has_comma and not has_point):
            numbers.append(comma)
        else:
            is_ambiguous = "," in text and comma is not None and has_point == has_comma
            numbers.append(None if is_ambiguous else point)
    return numbers


def _is_numeric_column(name: str, texts: Sequence[str]) -> bool:
    field = resolve_column(name.removeprefix("manifest_"))
    if field not in _NUMERIC_FIELDS or (field is None and _IDENTIFIER_NAME.search(name)):
        return False
    numbers = _parse_column(texts)
    has_value = any(number is not None and not math.isnan(number) for number in numbers)
    return has_value and None not in numbers and not any(map(_IDENTIFIER_CELL.match, texts))


def convert_numeric_columns(
    rows: Sequence[dict[str, str | float]], manifest_columns: Sequence[str], requested: bool | str | Sequence[str]
) -> None:
    """Convert the `requested` columns of `rows` in place. True selects those that hold numbers and no identifiers."""
    texts_by_column = {name: [str(row[name]) for row in rows] for name in manifest_columns}
    if isinstance(requested, bool):
        requested = [name for name, texts in texts_by_column.items() if requested and _is_numeric_column(name, texts)]
    for name in requested if isinstance(requested, list | tuple | set) else [requested]:
        if not isinstance(name, str) or name not in texts_by_column:
            raise UsageError(f"numeric must name manifest columns ({', '.join(manifest_columns)}), got {name!r}.")
        for row, text, number in zip(rows, texts_by_column[name], _parse_column(texts_by_column[name]), strict=True):
            if number is None:
                raise UsageError(f"The column {name} is not numeric: {row['recording']} has {text!r}.")
            row[name] = number

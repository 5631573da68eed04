"""Read identifier columns as displayed text, and reject identifiers that may have been confused."""

import logging
import re
from collections.abc import Sequence

from tellapart.errors import UsageError
from tellapart.formats import cells
from tellapart.formats.fields import fold_label
from tellapart.formats.manifest.columns import normalize_column_name
from tellapart.formats.spreadsheet import TableRow

_logger = logging.getLogger(__name__)


def read_identifiers(rows: Sequence[TableRow], column_name: str, field: str) -> list[str]:
    """Return the identifier in each of `rows`, or "" where it is missing.

    Two identifiers with the same `_fold_identifier` key may be a typing error or two persons, so they raise
    `UsageError`.
    The exception is a doctor's name, whose spellings are unified with a warning.
    """
    identifiers = [_read_identifier(row, column_name, field) for row in rows]
    first_spellings: dict[str, str] = {}
    for index, (row, identifier) in enumerate(zip(rows, identifiers, strict=True)):
        first = first_spellings.setdefault(_fold_identifier(identifier, field), identifier)
        if first == identifier:
            continue
        if field != "doctor" or re.search(r"\d", identifier):
            raise UsageError(
                f"{row.location}: the {field} {identifier!r} may or may not be the same as {first!r} above. "
                "Make them identical, or make them differ by more than case, width, punctuation or a trailing .0."
            )
        _logger.warning("%s: the doctor %r is read as %r.", row.location, identifier, first)
        identifiers[index] = first
    if field == "patient" and normalize_column_name(column_name) == "subject":
        _reject_free_text(rows, identifiers, column_name)
    return identifiers


def _fold_identifier(identifier: str, field: str) -> str:
    """Return a comparison key that ignores case, character width and a trailing `.0`.

    For a person, it also ignores a separator between a letter and a digit, and the periods in a doctor's name.
    """
    key = cells.strip_zero_fraction(fold_label(identifier))
    if field == "doctor":
        key = re.sub(r"(?<=[^\W\d])\. ?", " ", key)
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=\d)", "", key) if field in ("doctor", "patient") else key


def _read_identifier(row: TableRow, column_name: str, field: str) -> str:
    cell = row.cells[column_name]
    if cell.displayed_text is None and field in ("patient", "doctor"):
        raise UsageError(
            f"{row.location}: the {field} in the column {column_name!r} is stored as the date, time or number "
            f"{cell.text}, which may not be what was typed. Format the column as text and enter it again."
        )
    text = cell.displayed_text or cell.text
    try:
        return "" if cells.is_missing(text) else cells.parse_identifier(text)
    except ValueError as error:
        raise UsageError(f"{row.location}: the {field} {text!r} {error}.") from error


def _reject_free_text(rows: Sequence[TableRow], identifiers: Sequence[str], column_name: str) -> None:
    """`Subject` names both a participant and a topic. Words, as in `chest pain`, indicate the latter."""
    word_rows = [
        (row, text)
        for row, text in zip(rows, identifiers, strict=True)
        if text and not text.isupper() and (" " in text.rstrip("0123456789 ") or not re.search(r"\d", text))
    ]
    if 2 * len(word_rows) > sum(map(bool, identifiers)):
        row, text = word_rows[0]
        raise UsageError(
            f"{row.location}: the column {column_name!r} contains words, such as {text!r}. "
            "Rename it to 'patient id' if it identifies the patient, or to 'topic' if it does not."
        )

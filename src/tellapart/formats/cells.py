"""Parsers for values typed into spreadsheet cells. Each raises `ValueError` with the cause and the remedy."""

import re
import unicodedata
from collections.abc import Collection
from datetime import date, datetime, timedelta

from tellapart.records import SpeakerRange

_MISSING_VALUE = re.compile(r"[-.?\u2013\u2014]*|n/?a|<na>|nan|null|none|unknown|tb[cd]")
_DITTO_MARK = re.compile(r"""[-\s]*(["\u201c-\u201e\u3003]+|['\u2018\u2019]{2})[-\s]*|ditto|(same )?as above""")
# The joiners U+200C and U+200D are kept, because they are part of the spelling in some scripts.
_INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def normalize_text(text: str) -> str:
    """Normalize Unicode composition and whitespace, and remove invisible characters."""
    return " ".join(_INVISIBLE_CHARACTERS.sub("", unicodedata.normalize("NFC", text)).split())


def strip_zero_fraction(text: str) -> str:
    """Convert 12.0, which pandas writes for an integer column with gaps, to 12."""
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def is_missing(text: str) -> bool:
    """Return whether `text` is empty or a placeholder for an unknown value."""
    return bool(_MISSING_VALUE.fullmatch(text.casefold()))


def find_categories(texts: Collection[str]) -> set[str]:
    """Return the values of a categorical column. They include `none`, and `-` if the column also has `+`."""
    return {
        text for text in texts if not is_missing(text) or text.casefold() == "none" or (text == "-" and "+" in texts)
    }


def is_ditto_mark(text: str) -> bool:
    """Return whether `text` refers to the cell above, which is another cell once the rows are sorted."""
    return bool(_DITTO_MARK.fullmatch(text.casefold()))


def parse_identifier(text: str) -> str:
    """Return `text`, unless it is a ditto mark or a spreadsheet has converted it to scientific notation."""
    if is_ditto_mark(text):
        raise ValueError("is a ditto mark. Enter the value itself")
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", text):
        raise ValueError("has been damaged by the spreadsheet. Format the column as text and enter it again")
    return text


def parse_integer(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,9})([.,]0+)?", text)):
        raise ValueError("is not an integer. Write it as 1, 2, 3")
    return int(match[1])


def parse_speaker_range(text: str) -> SpeakerRange:
    match = re.fullmatch(r"(\d{1,3})(?:[.,]0+)?(?:\s*(?:[-\u2013]|to)\s*(\d{1,3}))?", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise ValueError("is not a number of speakers. Write it as 2, or a range as 2-4 or 2 to 4")
    return SpeakerRange(int(match[1]), int(match[2] or match[1]))


def parse_seconds(text: str) -> float:
    """Parse a time written as 90, 90.5, 90,5, 1,250.5, 9.05E+01, 1:30 or 0:01:30."""
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"\d(\.\d+)?[eE][-+]?0?\d", text):
        return float(text)
    text = re.sub(r"^(\d\d?)([,. ])(\d{3}(?!\2)[.,]\d+)$", r"\1\3", text)  # remove a thousands separator
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError("may have a decimal comma or a thousands separator. Write it as 1.5 or 1500")
    if not (match := re.fullmatch(r"(\d{1,9}(?::[0-5]?\d){0,2})(?:[.,](\d*))?\s*s?", text)):
        raise ValueError("is not a time in the recording. Write it as seconds, 90.5, or as 0:01:30")
    whole_seconds = sum(int(part) * 60**power for power, part in enumerate(reversed(match[1].split(":"))))
    return float(f"{whole_seconds}.{match[2] or 0}")


def _parse_date(text: str, is_day_first: bool) -> str | None:
    """Return the ISO date, or None if `text` is not a complete date in the given field order."""
    from dateutil import parser

    if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", text):
        return (_SPREADSHEET_EPOCH + timedelta(int(text[:5]))).isoformat()
    is_year_first = bool(re.match(r"\d{4}", text))
    try:
        dates = {
            parser.parse(text, default=default, dayfirst=is_day_first and not is_year_first, ignoretz=True).date()
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # the results differ if a field is absent
        }
    except (ValueError, ArithmeticError):
        return None
    parsed = dates.pop()
    numbers = re.match(r"(\d\d?)[-./ ]+(\d\d?)\b", text)
    is_swapped = numbers and int(numbers[1 if is_day_first else 2]) != parsed.day  # dateutil ignores an invalid order
    return None if dates or is_swapped else parsed.isoformat()


def parse_date_column(texts: Collection[str]) -> dict[str, str | None]:
    """Map each complete date in `texts` to ISO 8601, or to None if the column's day and month order is ambiguous.

    Texts that are not complete dates, such as `week 3`, are omitted.
    """
    orders = [
        {text: iso_date for text in texts if (iso_date := _parse_date(text, is_day_first))}
        for is_day_first in (True, False)
    ]
    date_texts = orders[0] | orders[1]
    consistent_orders = [order for order in orders if len(order) == len(date_texts)] or orders
    candidates = {text: {order[text] for order in consistent_orders if text in order} for text in date_texts}
    return {text: dates.pop() if len(dates) == 1 else None for text, dates in candidates.items()}

"""Praat's TextGrid, in long or short text form. Both are a sequence of numbers and quoted strings among comments.

praatio is not used: it fails on a time with an exponent, such as 5e-05, and accepts a truncated file without an error.
"""

import re
from collections.abc import Iterator, Sequence

from tellapart.formats import fields
from tellapart.formats.tiers import Interval, Tier, build_tiers
from tellapart.records import Turn

_TOKEN = re.compile(r'"(?:[^"]|"")*+"|![^\n]*|\[[^\]\n"]{0,20}\]|[^\s="]+')


def _quote_string(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _fill_gaps(intervals: Sequence[Interval], seconds: float) -> Iterator[Interval]:
    """Yield `intervals` with empty ones between them, so that they cover 0 to `seconds`."""
    previous_end = 0.0
    for start, end, text in [*intervals, (seconds, seconds, "")]:
        if previous_end < start:
            yield previous_end, start, ""
        if start < end:
            yield start, end, text
        previous_end = end


def format_textgrid(turns: Sequence[Turn], seconds: float) -> str:
    """Return the long form, with one tier per speaker."""
    tiers = build_tiers(turns) or [Tier("speaker", [])]
    seconds = max([round(seconds, 6), *(end for tier in tiers for _, end, _ in tier.intervals)])
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {seconds}"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for tier_number, tier in enumerate(tiers, 1):
        intervals = list(_fill_gaps(tier.intervals, seconds))
        header = ['class = "IntervalTier"', f"name = {_quote_string(tier.name)}", "xmin = 0", f"xmax = {seconds}"]
        header.append(f"intervals: size = {len(intervals)}")
        lines += [f"    item [{tier_number}]:", *(" " * 8 + line for line in header)]
        for interval_number, (start, end, text) in enumerate(intervals, 1):
            body = [f"xmin = {start}", f"xmax = {end}", f"text = {_quote_string(text)}"]
            lines += [f"        intervals [{interval_number}]:", *(" " * 12 + line for line in body)]
    return "\n".join(lines) + "\n"


class _TokenReader:
    """Reads the numbers and strings of a TextGrid in order."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.tokens = (match for match in _TOKEN.finditer(text) if match[0][0] in '"+-.0123456789')

    def _read_token(self, is_string: bool) -> str:
        if not (match := next(self.tokens, None)):
            raise ValueError("it is truncated")
        if match[0].startswith('"') != is_string:
            line_number = self._text.count("\n", 0, match.start()) + 1
            raise ValueError(f"line {line_number}: expected {'a quoted string' if is_string else 'a number'}")
        return match[0]

    def read_string(self) -> str:
        return self._read_token(is_string=True)[1:-1].replace('""', '"')

    def read_seconds(self) -> float:
        return fields.parse_seconds(self._read_token(is_string=False))

    def read_count(self) -> int:
        if not (token := self._read_token(is_string=False)).isdecimal():
            raise ValueError(f"{token[:40]!r} is not a count")
        return int(token)


def _read_tier(reader: _TokenReader) -> Tier:
    tier_class, name, _, _ = reader.read_string(), reader.read_string(), reader.read_seconds(), reader.read_seconds()
    item_count = reader.read_count()
    if tier_class == "IntervalTier":
        intervals = [(reader.read_seconds(), reader.read_seconds(), reader.read_string()) for _ in range(item_count)]
        return Tier(name, [interval for interval in intervals if fields.normalize_label(interval[2])])
    for _ in range(item_count):  # a point tier holds no turns
        reader.read_seconds(), reader.read_string()
    return Tier(name, [])


def parse_textgrid(text: str) -> list[Tier]:
    """Return the tiers with their non-empty intervals. A point tier has none."""
    reader = _TokenReader(text)
    if not reader.read_string().startswith("ooTextFile") or reader.read_string() != "TextGrid":
        raise ValueError("it is not a single TextGrid; in Praat, select only the TextGrid and use Save as text file")
    reader.read_seconds(), reader.read_seconds()
    tiers = [_read_tier(reader) for _ in range(reader.read_count())]
    if next(reader.tokens, None):
        raise ValueError("it has more items than its sizes declare; open it in Praat and save it again")
    return tiers

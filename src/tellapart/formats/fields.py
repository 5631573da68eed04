"""Parsers for the times and labels of annotation files. They raise `ValueError` with the cause."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from tellapart.audio.limits import MAX_DURATION_HOURS
from tellapart.records import Turn

Row = TypeVar("Row")

NUMBER_PATTERN = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
"""Accepts a decimal comma, which Audacity writes in some locales."""

_COMMENT = re.compile(r";|#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet error such as #REF! is a lost time, not a comment


def parse_seconds(text: str) -> float:
    """Parse a time in seconds, rounded to the microsecond."""
    if not re.fullmatch(NUMBER_PATTERN, normalized := unicodedata.normalize("NFKC", text).strip()):
        raise ValueError(f"{text[:40]!r} is not a time in seconds")
    return round(float(normalized.replace(",", ".")), 6)


def normalize_label(text: str) -> str:
    """Remove invisible characters, and normalize whitespace and Unicode composition."""
    visible = "".join(character for character in text if unicodedata.category(character) not in ("Cf", "Cs"))
    return " ".join(unicodedata.normalize("NFC", visible).split())


def fold_label(label: str) -> str:
    """Return a comparison key that ignores case, character width and trailing punctuation."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return folded.rstrip(" .,:;") or folded


def unify_spellings(turns: Sequence[Turn]) -> list[Turn]:
    """Replace each hand-typed speaker label by the most frequent spelling with the same `fold_label` key."""
    counts = Counter(turn.speaker for turn in turns)
    ranked_labels = sorted(counts, key=lambda label: (counts[label], label == fold_label(label)))
    label_by_key = {fold_label(label): label for label in ranked_labels}
    replacements = {label: label_by_key[fold_label(label)] for label in counts}
    return [replace(turn, speaker=replacements[turn.speaker]) for turn in turns]


def validate_interval(start: float, end: float) -> None:
    """Check that the interval could lie within a recording."""
    if not 0 <= start <= end:
        raise ValueError(f"an interval cannot run from {start:g} s to {end:g} s")
    if end > MAX_DURATION_HOURS * 3600:
        raise ValueError(f"{end:g} s exceeds the limit of {MAX_DURATION_HOURS} hours; times are in seconds")


def create_turn(start: float, end: float, speaker: str) -> Turn:
    """Return a validated turn with a normalized label."""
    if not (label := normalize_label(speaker)):
        raise ValueError(f"the interval at {start:g} s has no speaker label")
    validate_interval(start, end)
    return Turn(round(start, 6), round(end, 6), label)


def parse_lines(text: str, parse_line: Callable[[str], Row | None]) -> Iterator[Row]:
    """Yield `parse_line` of each line that is not blank or a comment. Errors are prefixed with the line number."""
    for line_number, line in enumerate(text.replace("\ufeff", "").split("\n"), 1):
        try:
            if (line := line.strip(" \t\xa0\x1a")) and not _COMMENT.match(line) and (row := parse_line(line)):
                yield row
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from None

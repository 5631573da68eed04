"""Audacity's label export: start, end and text, separated by tabs. The text is the speaker label."""

from collections.abc import Sequence

from tellapart.formats import fields
from tellapart.records import Turn

_MAX_LABEL_WORDS = 6


def format_labels(turns: Sequence[Turn]) -> str:
    """Return one label track. Audacity stacks labels that overlap."""
    return "".join(f"{turn.start:.6f}\t{turn.end:.6f}\t{turn.speaker}\n" for turn in turns)


def _unquote_cell(cell: str) -> str:
    """Remove the quotes that a spreadsheet adds."""
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _parse_line(line: str) -> Turn | None:
    if line.startswith("\\"):  # the frequency range of the previous label
        return None
    start_text, end_text, speaker = map(_unquote_cell, [*line.split(maxsplit=2), "", ""][:3])
    if "\t" in speaker:
        raise ValueError("expected three fields (start, end and text), but found more")
    if (start := fields.parse_seconds(start_text)) == (end := fields.parse_seconds(end_text)):
        return None
    if len(speaker.split()) > _MAX_LABEL_WORDS:
        raise ValueError("expected a speaker name as the label, but found a sentence")
    return fields.create_turn(start, end, speaker)


def parse_labels(text: str) -> list[Turn]:
    """Return the region labels as turns. Point labels are ignored."""
    if not (turns := fields.unify_spellings(list(fields.parse_lines(text, _parse_line)))):
        raise ValueError("it has no region label")
    return turns

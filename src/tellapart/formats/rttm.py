"""NIST's Rich Transcription Time Marked (RTTM) format: one SPEAKER line per turn."""

import re
from collections.abc import Sequence

from tellapart.formats import fields
from tellapart.records import Turn

_OTHER_TYPES = "SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P|SPKR-INFO"
LINE_START = re.compile(rf"^[ \t]*(SPEAKER|{_OTHER_TYPES})[ \t]", re.IGNORECASE | re.MULTILINE)
"""Matches the start of any RTTM line."""

_NULL = "<NA>"


def escape_field(text: str) -> str:
    """Replace whitespace by underscores, so that `text` is a single field."""
    return "_".join(text.split()) or "_"


def format_rttm(turns: Sequence[Turn], recording: str) -> str:
    """Return the RTTM text, with times rounded to milliseconds."""
    return "".join(
        f"SPEAKER {escape_field(recording)} 1 {turn.start:.3f} {round(turn.end, 3) - round(turn.start, 3):.3f} "
        f"<NA> <NA> {escape_field(turn.speaker)} <NA> <NA>\n"
        for turn in turns
    )


def _parse_line(line: str) -> tuple[str, Turn] | None:
    tokens = line.split()
    if LINE_START.match(line) and tokens[0].upper() != "SPEAKER":
        return None
    # Other programs leave spaces in the recording name, so fields are located relative to the two null fields.
    null_index = next((index for index in range(5, len(tokens) - 2) if tokens[index] == tokens[index + 1] == _NULL), 5)
    if len(tokens) < null_index + 3 or tokens[0].upper() != "SPEAKER" or "SPEAKER" in tokens[null_index + 3 :]:
        raise ValueError("expected SPEAKER recording 1 start duration <NA> <NA> speaker <NA> <NA>")
    recording = fields.normalize_label(" ".join(tokens[1 : null_index - 3]))
    start, duration = map(fields.parse_seconds, tokens[null_index - 2 : null_index])
    first_word, *remainder = tokens[null_index + 2 :]
    trailing = [token for token in remainder[-2:] if token == _NULL or re.fullmatch(fields.NUMBER_PATTERN, token)]
    speaker = " ".join([first_word, *remainder[: len(remainder) - len(trailing)]])
    return recording, fields.create_turn(start, start + duration, speaker.replace(_NULL, ""))


def parse_rttm(text: str) -> dict[str, list[Turn]]:
    """Return the turns by recording name."""
    turns_by_recording: dict[str, list[Turn]] = {}
    for recording, turn in fields.parse_lines(text, _parse_line):
        turns_by_recording.setdefault(recording, []).append(turn)
    return turns_by_recording

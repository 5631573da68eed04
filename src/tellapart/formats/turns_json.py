"""A complete diarization as JSON."""

import json

from tellapart.formats import fields
from tellapart.records import Diarization, Turn


def format_json(diarization: Diarization, recording: str) -> str:
    """Return the JSON document. Channel numbers are 1-based."""
    document = {
        "recording": recording,
        "seconds": round(diarization.seconds, 3),
        "speakers": diarization.speakers,
        "channels": {speaker: channel + 1 for speaker, channel in diarization.channels.items()},
        "doubts": diarization.doubts,
        "unsure": [{"start": round(start, 3), "end": round(end, 3)} for start, end in diarization.unsure],
        "turns": [
            {"start": round(turn.start, 3), "end": round(turn.end, 3), "speaker": turn.speaker}
            for turn in diarization.turns
        ],
    }
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _parse_turn(item: object) -> Turn:
    match item:
        case {"start": start, "end": end, "speaker": str() | int() as speaker}:
            return fields.create_turn(fields.parse_seconds(str(start)), fields.parse_seconds(str(end)), str(speaker))
    raise ValueError(f"a turn requires start, end and speaker, got {str(item)[:80]}")


def parse_json(text: str) -> list[Turn]:
    """Return the turns of a document from `format_json`, or of a bare list of turns."""
    try:
        document = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its JSON is invalid ({error})") from None
    match document:
        case {"turns": [*items]} | [*items]:
            return list(map(_parse_turn, items))
    raise ValueError('it has no list named "turns"')

"""Format an attributed transcript as dialogue, WebVTT or JSON."""

import html
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from tellapart.attribution.alignment import Utterance
from tellapart.formats.transcripts import Token, join_texts
from tellapart.records import Role

_GENERATOR = "tellapart attribute"
_JSON_HEADER = re.compile(rf'{{\s*"generator": "{_GENERATOR}",\s*"recording_key": "(\w+)"'.encode())


@dataclass(frozen=True)
class AttributedTranscript:
    recording: str
    recording_key: str
    utterances: Sequence[Utterance]
    identities: Mapping[str, tuple[str, Role]]
    """The study's label and role for each speaker of the diarization."""

    def get_identity(self, utterance: Utterance) -> tuple[str, Role]:
        return self.identities.get(utterance.speaker or "", ("unknown", "unknown"))


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _join_tokens(utterances: Sequence[Utterance]) -> str:
    return join_texts(token.text for utterance in utterances for token in utterance.tokens)


def format_dialogue(transcript: AttributedTranscript) -> str:
    """Return one paragraph per change of speaker."""
    paragraphs = []
    for (label, _), group in groupby(transcript.utterances, transcript.get_identity):
        utterances = list(group)
        paragraphs.append(f"[{_format_timestamp(utterances[0].start)[:-4]}] {label}: {_join_tokens(utterances)}\n")
    return "\n".join(paragraphs)


def format_webvtt(transcript: AttributedTranscript) -> str:
    """Return one cue per utterance, with a voice tag."""
    cues = ["WEBVTT\n"]
    for utterance in sorted(transcript.utterances, key=lambda utterance: utterance.start):
        end = max(utterance.end, utterance.start + 0.001)  # WebVTT requires a positive duration
        label, text = transcript.get_identity(utterance)[0], html.escape(_join_tokens([utterance]), quote=False)
        cues.append(f"{_format_timestamp(utterance.start)} --> {_format_timestamp(end)}\n<v {label}>{text}\n")
    return "\n".join(cues)


def format_json(transcript: AttributedTranscript) -> str:
    """Return Whisper's layout of segments and words, each with `speaker` and `role`."""

    def convert_utterance(utterance: Utterance) -> dict[str, Any]:
        label, role = transcript.get_identity(utterance)

        def convert_token(token: Token, text_key: str) -> dict[str, Any]:
            times = {"start": round(token.start, 3), "end": round(token.end, 3)}
            return times | {text_key: token.text, "speaker": label, "role": role}

        segment = convert_token(Token(utterance.start, utterance.end, _join_tokens([utterance])), "text")
        if utterance.has_word_times:
            segment["words"] = [convert_token(token, "word") for token in utterance.tokens]
        return segment

    segments = list(map(convert_utterance, transcript.utterances))
    header = {"generator": _GENERATOR, "recording_key": transcript.recording_key, "recording": transcript.recording}
    return json.dumps({**header, "segments": segments}, indent=2, ensure_ascii=False) + "\n"


def read_recording_key(json_path: Path) -> str | None:
    """Return the recording key in a file from `format_json`, or None for any other path."""
    try:
        with json_path.open("rb") as file:
            header = _JSON_HEADER.match(file.read(200))
    except OSError:
        return None
    return header[1].decode() if header else None


FORMATTERS_BY_SUFFIX: dict[str, Callable[[AttributedTranscript], str]] = {
    ".json": format_json,  # written first, because it marks the others as tellapart's
    ".txt": format_dialogue,
    ".vtt": format_webvtt,
}

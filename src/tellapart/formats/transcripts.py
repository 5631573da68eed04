"""Read timed transcripts: SRT, WebVTT, and the JSON of Whisper and its derivatives."""

import html
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from tellapart.errors import InputError
from tellapart.formats import fields
from tellapart.formats.text import read_text

TRANSCRIPT_SUFFIXES = (".json", ".vtt", ".srt")
"""In order of preference: only JSON has word times."""

SENTENCE_END = re.compile(r"(?<!\b[DM]r)(?<!\bMrs)(?<!\bMs)[.!?\u3002\uff01\uff1f\u061f]+(?![.\w](?<![\u2e80-\ud7ff]))")
"""Matches the punctuation that ends a sentence, but not a decimal point or the period of a title."""

_MAX_FILE_MEGABYTES = 100
_MAX_PAUSE_IN_CUE_SECONDS = 1.0  # when a flat list of words is grouped into cues
_MAX_CUE_WORDS = 40
_TIMESTAMP = r"(?:(\d{1,3}):)?(\d{1,2}):([0-5]?\d)(?:[.,:](\d{1,6}))?"
_TIMING_LINE = re.compile(rf"{_TIMESTAMP}\s*-->\s*{_TIMESTAMP}(?:\s.*)?")
_MARKUP = re.compile(r"</?(?:[biuv]|c|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # Thai, Lao, Chinese, Japanese


@dataclass(frozen=True)
class Token:
    """The smallest timed unit: a word or, in a transcript without word times, a whole cue."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Cue:
    """A subtitle or a recognizer's segment."""

    tokens: tuple[Token, ...]
    has_word_times: bool


def join_texts(texts: Iterable[str]) -> str:
    """Concatenate words with spaces, except within scripts that do not use them."""
    parts: list[str] = []
    for text in texts:
        is_unspaced = parts and _UNSPACED_SCRIPT.match(parts[-1][-1]) and _UNSPACED_SCRIPT.match(text)
        parts.append(text if is_unspaced or not parts else f" {text}")
    return "".join(parts)


def read_transcript(path: Path, encoding: str | None = None) -> list[Cue]:
    """Return the non-empty cues of the file, whose format is detected from its content."""
    try:
        text = read_text(path, encoding, max_megabytes=_MAX_FILE_MEGABYTES, unicode_format="UTF-8 text")
        cues = list(_parse_json(text) if text.lstrip().startswith(("{", "[")) else _parse_subtitles(text))
        for cue in cues:
            for token in cue.tokens:
                fields.validate_interval(token.start, token.end)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} cannot be read as a transcript: {error}.") from error
    return cues


def _create_cue(start: float, end: float, text: str) -> Iterator[Cue]:
    if text := " ".join(text.split()):
        yield Cue((Token(start, end, text),), has_word_times=False)


def _parse_timestamp(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return float(f"{int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds)}.{fraction or 0}")


def _parse_subtitles(text: str) -> Iterator[Cue]:
    """SRT and WebVTT both have a timing line, after an optional identifier, and then the text up to a blank line."""
    lines = [line.replace("\ufeff", "").strip(" \t\xa0\x1a") for line in text.split("\n")]
    timing_indices = [index for index, line in enumerate(lines) if re.match(r"[\d:.,\s]+-+ ?>", line) or "-->" in line]
    if not text.strip():
        raise ValueError("it is empty")
    if not timing_indices and not text.lstrip().startswith("WEBVTT"):
        raise ValueError(
            "it has no times. Supported formats: SRT, WebVTT, and JSON from Whisper, WhisperX or faster-whisper"
        )
    for index, next_index in zip(timing_indices, [*timing_indices[1:], len(lines)], strict=False):
        if not (timing := _TIMING_LINE.fullmatch(lines[index])):
            raise ValueError(f"line {index + 1}: expected times such as 00:01:02,500 --> 00:01:04,000")
        paragraphs = [list(group) for has_text, group in groupby(lines[index + 1 : next_index], bool) if has_text]
        if next_index < len(lines) and paragraphs:
            # The next cue's identifier is a number, or the only line between a blank line and its timing line.
            if paragraphs[-1][-1].isdecimal() and not text.lstrip().startswith("WEBVTT"):
                paragraphs[-1].pop()
            elif lines[next_index - 1] and not lines[next_index - 2]:
                paragraphs.pop()
        payload = [line for group in paragraphs if group and not re.match(r"NOTE\b", group[0]) for line in group]
        start, end = _parse_timestamp(*timing.groups()[:4]), _parse_timestamp(*timing.groups()[4:])
        yield from _create_cue(start, end, html.unescape(_MARKUP.sub("", " ".join(payload))))


def _parse_json(text: str) -> Iterator[Cue]:
    try:
        document = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its JSON is invalid ({error})") from None
    if isinstance(document, dict):
        # The OpenAI API lists `words` beside `segments`; transformers has `chunks`, and whisper.cpp `transcription`.
        lists = [document[key] for key in ("words", "segments", "chunks", "transcription") if key in document]
        if not lists:
            raise ValueError('it has no list of "segments", "words" or "chunks". Transcribe with timestamps')
        document = next(filter(None, lists), [])
    items = _validate_items(document)
    if items and all(not item.get("words") and len(_get_text(item).split()) <= 1 for item in items):
        is_words = "word" in items[0] or not any(_UNSPACED_SCRIPT.search(_get_text(item)[4:]) for item in items)
        if is_words:
            yield from _group_words(_parse_words(items, 0.0, None))
            return
    for item in items:
        start, end = _get_times(item)
        if start is None:
            raise ValueError(f"the segment {_get_text(item)[:40]!r} has no start time")
        if words := _parse_words(_validate_items(item.get("words") or []), start, end):
            yield Cue(tuple(words), has_word_times=True)
        else:
            yield from _create_cue(start, start if end is None else end, _get_text(item))


def _validate_items(items: object) -> list[dict[str, Any]]:
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError("expected a list of objects with start, end and text")
    return items


def _get_text(item: Mapping[str, Any]) -> str:
    text = item.get("word", item.get("text"))
    if not isinstance(text, str):
        raise ValueError(f"an item has no text: {str(item)[:80]}")
    return text


def _get_times(item: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """Return the start and end in seconds. Recognizers leave some of them null, absent or NaN."""
    match item:
        case {"timestamp": [start, end]}:
            scale = 1.0
        case {"offsets": {"from": start, "to": end}}:
            scale = 0.001
        case _:
            start, end, scale = item.get("start"), item.get("end"), 1.0

    def convert_time(value: object) -> float | None:
        is_missing = value is None or (isinstance(value, float) and math.isnan(value))
        return None if is_missing else scale * fields.parse_seconds(str(value))

    return convert_time(start), convert_time(end)


def _parse_words(items: Sequence[Mapping[str, Any]], cue_start: float, cue_end: float | None) -> list[Token]:
    """A word without times, such as a numeral in WhisperX, spans the gap between its neighbors."""
    times, texts = list(map(_get_times, items)), list(map(_get_text, items))
    if cue_end is None and items and all(start is None for start, _ in times):
        raise ValueError("its words have no times")
    next_starts = [cue_end] * len(items)
    for index in reversed(range(len(items) - 1)):
        next_start = times[index + 1][0]
        next_starts[index] = next_starts[index + 1] if next_start is None else next_start
    has_leading_spaces = 2 * sum(text.startswith(" ") for text in texts) >= len(texts)  # Whisper's convention
    words: list[Token] = []
    for (start, end), next_start, text in zip(times, next_starts, texts, strict=True):
        start = (words[-1].end if words else cue_start) if start is None else start
        end = max(start, (next_start or start) if end is None else end)
        if not (word := " ".join(text.split())):
            continue
        if words and has_leading_spaces and not text[0].isspace() and not _UNSPACED_SCRIPT.match(word):
            words[-1] = replace(words[-1], end=max(end, words[-1].end), text=words[-1].text + word)  # as in X|-ray
        else:
            words.append(Token(start, end, word))
    return words


def _group_words(words: Sequence[Token]) -> Iterator[Cue]:
    """Start a new cue after each sentence and each long pause."""
    group: list[Token] = []
    for word, next_word in zip(words, [*words[1:], None], strict=False):
        group.append(word)
        is_before_pause = next_word is None or next_word.start - word.end > _MAX_PAUSE_IN_CUE_SECONDS
        if is_before_pause or SENTENCE_END.search(word.text) or len(group) == _MAX_CUE_WORDS:
            yield Cue(tuple(group), has_word_times=True)
            group = []

"""Fuzz the file readers: `python -m benchmarks.fuzz [FRACTION [READER...]]`, for a fraction of the default duration.

A reader must return a valid result or raise a `TellapartError` within the time limit. An input that produces a new
outcome joins the corpus. Inputs that cause a fault are saved in the work directory, under `fuzz`.
"""

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import get_args

import numpy as np

from benchmarks.command import run_ffmpeg
from benchmarks.page import publish
from tellapart.attribution.alignment import assign_speakers
from tellapart.audio.decode import decode_file, probe_file
from tellapart.errors import TellapartError
from tellapart.formats import annotations, manifest, transcripts
from tellapart.records import AnnotationFormat, Diarization, Turn
from training.corpus import get_work_directory

MAX_CPU_SECONDS = 5  # for one small file
EXAMPLE_PATH = Path(__file__).parent.parent / "example/audio/visit1.opus"
TURNS = Diarization((Turn(0.5, 2.25, "doctor"), Turn(2, 4.125, "Zoë"), Turn(5, 6.5, "doctor")), 7)
MANIFESTS = [
    "recording,doctor,patient id,visit,date,speakers\na.wav,Li,007,1,2024-01-31,2\nb.wav,Li,008,2,31 May 2024,2-3\n",
    "recording;file;part;offset;start;end;section\nv;a.wav;1;0,5;0:10;1:00;reading\nv;b.wav;2;0;1:00;;talk\n",
]
TRANSCRIPTS = [
    "1\n00:00:01,000 --> 00:00:02,000\nAny <i>pain</i>?\n\n2\n00:00:03,000 --> 00:00:04,000\nNo.\n",
    "WEBVTT\n\nfirst\n00:01.000 --> 00:02.000\n<v Li>Any pain?\n\nNOTE a note\n\n00:03.000 --> 00:04.000\nNo.\n",
    '{"segments": [{"start": 1, "end": 2, "words": [{"word": " a", "start": 1, "end": 2}, {"word": "b"}]}]}',
    '{"chunks": [{"text": " Any", "timestamp": [1.0, 1.5]}, {"text": " pain?", "timestamp": [1.5, null]}]}',
]
AUDIO_ENCODINGS = [
    "x.wav",
    "-c:a pcm_f32le x.wav",
    "x.aiff",
    "x.mp3",
    "x.aac",
    "x.m4a",
    "x.flac",
    "x.opus",
    "x.webm",
    "x.wma",
]
TEXT_TOKENS = [
    *["0", "-1", "1e999", "1e-999", "nan", "inf", "9" * 20, "9" * 5000, "0,5", "1:61", "\u00b2", "\u0663"],
    *["<NA>", "SPEAKER", "null", "true", "[]", "{}", "[" * 5000, "<!--", "]]>", "&#0;", "&a;", "\\ud800"],
    *["\ufeff", "\u2028", "\0", "\n", "\r", "\t", " ", '"', "\\", ",", ";", "!"],
]
TOKENS = [*(word.encode() for word in TEXT_TOKENS), b"\xff\xfe", b"\xff" * 4, b"\xff\xff\xff\x7f", bytes(4)]


@dataclass(frozen=True)
class Reader:
    create_seeds: Callable[[Path], list[bytes]]
    read: Callable[[Path], None]
    suffix: str = ""
    seconds: float = 600


def read_annotation(path: Path) -> None:
    for turns in annotations.read_annotations(path).values():
        assert all(0 <= turn.start < turn.end <= 24 * 3600 and turn.speaker for turn in turns)
        for format in get_args(AnnotationFormat):
            annotations.format_annotation(Diarization(turns, 0), format, "visit").encode()


def read_manifest(path: Path) -> None:
    manifest.read_manifest(path)


def read_transcript(path: Path) -> None:
    assign_speakers(transcripts.read_transcript(path), TURNS)


def read_audio(path: Path) -> None:
    channels = probe_file(path).channel_count
    assert all(len(block) == channels and np.isfinite(block).all() for block in decode_file(path))


def create_audio_seeds(directory: Path) -> list[bytes]:
    seeds = []
    for *options, name in map(str.split, AUDIO_ENCODINGS):
        run_ffmpeg("-ss", 1, "-t", 0.6, "-i", EXAMPLE_PATH, "-ar", 8000, "-bitexact", *options, directory / name)
        seeds.append((directory / name).read_bytes())
    return seeds


def create_annotation_reader(format: AnnotationFormat) -> Reader:
    return Reader(
        lambda _: [annotations.format_annotation(TURNS, format, "visit", EXAMPLE_PATH).encode()], read_annotation
    )


READERS = {
    **{format: create_annotation_reader(format) for format in get_args(AnnotationFormat)},
    "manifest": Reader(lambda _: [text.encode() for text in MANIFESTS], read_manifest, ".csv"),
    "transcript": Reader(lambda _: [text.encode() for text in TRANSCRIPTS], read_transcript),
    "audio": Reader(create_audio_seeds, read_audio, seconds=60),  # FFmpeg does the parsing
}


def mutate_content(content: bytes, random: Random) -> bytes:
    """Replace one byte range or one word. Half of the ranges lie near the start, where the headers are."""
    start = random.randint(0, random.choice([len(content), min(len(content), 120)]))
    end = start + random.choice([0, 1, 1, 2, 4, 16, 200, len(content)])
    if random.random() < 0.4 and (word := re.compile(rb"[\w.]+").search(content, start)):
        start, end = word.span()
    copied = content[random.randint(0, len(content)) :][: random.choice([4, 30, 300])]
    size = len(content[start:end])
    new = random.choice([*random.choices(TOKENS, k=3), b"", copied, copied * 50, random.randbytes(size), bytes(size)])
    return content[:start] + new + content[end:]


def run_reader(reader: Reader, path: Path) -> tuple[str, str]:
    """Return the outcome of reading `path`, and the error message without its variable parts."""
    start_time = time.process_time()
    try:
        reader.read(path)
        outcome, message = "read", ""
    except Exception as error:
        outcome, message = "refused" if isinstance(error, TellapartError) else "fault", repr(error)
    kind = " ".join(re.findall(r"\b[A-Za-z]{3,}\b", re.sub(r"'[^']*'", "", message.replace(str(path), "")))[:12])
    return ("fault", "Slow") if time.process_time() - start_time > MAX_CPU_SECONDS else (outcome, kind or message[:40])


def fuzz_reader(name: str, fraction: float) -> list[object]:
    reader, random, directory = READERS[name], Random(name), get_work_directory() / "fuzz"
    directory.mkdir(exist_ok=True)
    seeds, path = reader.create_seeds(directory), directory / f"{name}-current{reader.suffix}"
    corpus: dict[tuple[str, str], bytes] = {}
    counts, start_time = Counter[str](), time.process_time()
    while time.process_time() - start_time < fraction * reader.seconds:
        content = random.choice(random.choice([seeds, list(corpus.values()) or seeds]))
        for _ in range(random.choice([1, 1, 2, 4])):
            content = mutate_content(content, random)
        path.write_bytes(content)
        outcome, kind = run_reader(reader, path)
        counts[outcome] += 1
        if outcome == "fault" and (outcome, kind) not in corpus:
            print(kind, path.replace(path.with_stem(f"{name}-{counts['fault']}")), file=sys.stderr)
        if len(content) < 100_000 and (outcome == "read" or (outcome, kind) not in corpus):
            corpus[outcome, kind] = content
    return [name, round(fraction * reader.seconds), counts["read"], counts["refused"], counts["fault"]]


def main(fraction: float = 1, *names: str) -> None:
    with ProcessPoolExecutor(initializer=logging.disable) as pool:
        rows = list(pool.map(partial(fuzz_reader, fraction=fraction), names or READERS))
    publish("fuzz", ["reader", "CPU seconds", "inputs read", "refused clearly", "faults"], rows)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:2]), *sys.argv[2:])

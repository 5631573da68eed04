"""Build `voices/<split>/<speaker>/<session>.opus` for the sessions in lists/speakers.csv."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.prepare.files import Row, load_audio, read_rows, write_opus
from tellapart import timeline
from tellapart.records import SAMPLE_RATE, Floats
from training.corpus import detect_speech

Index = Iterator[tuple[str, str, Path]]
"""The speaker id, session and path of each utterance of a corpus."""

_BIT_RATES = {"dev": 32_000, "train-large": 14_000}
_DEFAULT_BIT_RATE = 22_000
_KEPT_SILENCE_SECONDS = 0.1  # on each side of the speech, in train-large
_COMMON_VOICE_ID_LENGTH = 10


def _index_librispeech(root: Path) -> Index:
    for path in root.rglob("*-*-*.flac"):
        speaker, chapter, _ = path.stem.split("-")
        yield f"ls{speaker}", chapter, path


def _index_speechocean(root: Path) -> Index:
    return ((f"so{path.parent.name.removeprefix('SPEAKER')}", "1", path) for path in root.rglob("SPEAKER*/*.WAV"))


def _index_common_voice(root: Path) -> Index:
    for table_path in root.rglob("validated.tsv"):
        for row in read_rows(table_path, "\t"):
            yield f"cv{row['client_id'][:_COMMON_VOICE_ID_LENGTH]}", "1", table_path.parent / "clips" / row["path"]


def _index_an4(root: Path) -> Index:
    return ((f"an{path.parent.name}", "1", path) for path in root.rglob("*.sph"))


def _index_audiomnist(root: Path) -> Index:
    return ((f"am{path.parent.name}", "1", path) for path in root.rglob("?_*_*.wav"))


def _index_harper_valley(root: Path) -> Index:
    for path in root.glob("data/metadata/*.json"):
        metadata = json.loads(path.read_text("utf-8"))
        for role in ("agent", "caller"):
            yield f"hv{metadata[role]['speaker_id']}", "1", root / "data/audio" / role / f"{path.stem}.wav"


INDEXERS: Mapping[str, tuple[str, Callable[[Path], Index]]] = {
    "librispeech": ("ls", _index_librispeech),
    "speechocean762": ("so", _index_speechocean),
    "common-voice": ("cv", _index_common_voice),
    "an4": ("an", _index_an4),
    "audiomnist": ("am", _index_audiomnist),
    "harper-valley": ("hv", _index_harper_valley),
}
"""The speaker id prefix and the indexer of each corpus."""


def _concatenate_utterances(paths: Sequence[Path], seconds: float, *, shorten_silences: bool) -> Floats:
    utterances, sample_count = [], round(seconds * SAMPLE_RATE)
    for path in paths:
        samples = load_audio(path)
        if shorten_silences:
            spans = timeline.dilate(detect_speech(samples), _KEPT_SILENCE_SECONDS)
            samples = samples[timeline.spans_to_mask(spans, len(samples), SAMPLE_RATE)]
        utterances.append(samples)
        if sum(map(len, utterances)) >= sample_count:
            break
    return np.concatenate(utterances)[:sample_count]


def prepare_voices(corpus: str, root: Path, data_directory: Path, sessions: Sequence[Row]) -> list[str]:
    """Write the `sessions` that belong to `corpus`. Return the names of those that `root` does not contain."""
    prefix, index_corpus = INDEXERS[corpus]
    rows = [row for row in sessions if row["speaker"].startswith(prefix)]
    speakers = {row["speaker"] for row in rows}
    paths = defaultdict(list)
    for speaker, session, path in index_corpus(root):
        if speaker in speakers:
            paths[speaker, session].append(path)
    missing = []
    for row in rows:
        split, name = row["split"], f"voices/{row['split']}/{row['speaker']}/{row['session']}.opus"
        if not (session_paths := sorted(paths[row["speaker"], row["session"]])):
            missing.append(name)
        elif not (data_directory / name).exists():
            is_large = split == "train-large"
            samples = _concatenate_utterances(session_paths, float(row["seconds"]), shorten_silences=is_large)
            write_opus(data_directory / name, samples, _BIT_RATES.get(split, _DEFAULT_BIT_RATE))
    return missing

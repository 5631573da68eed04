"""The training speech and noise, read from the directory that TELLAPART_DATA names."""

import os
import tempfile
import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tellapart import timeline
from tellapart.records import SAMPLE_RATE, Floats

SPEECH_RMS = 0.05
"""The level to which the speech of every session is normalised."""

_SPEECH_SPLITS = ("train", "train-large", "calibration")
_HOP = SAMPLE_RATE // timeline.FRAME_RATE
_MIN_PAUSE_SECONDS = 0.2
_MIN_TRAINING_SECONDS = 3


def get_data_directory() -> Path:
    return Path(os.environ["TELLAPART_DATA"])


def get_work_directory() -> Path:
    """Return the directory for caches and checkpoints."""
    directory = Path(os.environ.get("TELLAPART_WORK", Path(tempfile.gettempdir()) / "tellapart"))
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@cache
def _index_sessions() -> dict[str, list[Path]]:
    """Map each speaker id to its audio files. An id that occurs in two splits is one person."""
    sessions = defaultdict(list)
    for split in _SPEECH_SPLITS:
        for path in sorted((get_data_directory() / "voices" / split).glob("*/*")):
            sessions[path.parent.name].append(path)
    return dict(sorted(sessions.items()))


def list_speakers() -> list[str]:
    """Return all speaker ids, held-out ones included. The first two letters of an id name its corpus."""
    return list(_index_sessions())


def get_splits(speaker: str) -> set[str]:
    return {path.parent.parent.name for path in _index_sessions()[speaker]}


def is_held_out(speaker: str) -> bool:
    """Return whether no embedding model may train on `speaker`: the calibration split, and a sixth of `train`."""
    splits = get_splits(speaker)
    return "calibration" in splits or ("train" in splits and zlib.crc32(speaker.encode()) % 6 == 0)


def detect_speech(samples: Floats) -> timeline.Spans:
    """Return the speech intervals of a single-speaker recording, by an energy threshold."""
    power = np.square(samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP)).mean(1)
    level_db = 10 * np.log10(power + 1e-10)
    noise_db, peak_db = np.percentile(level_db, [10, 95])
    spans = timeline.mask_to_spans(level_db > max(peak_db - 32, (2 * noise_db + peak_db) / 3))
    return timeline.dilate(timeline.filter_by_duration(timeline.union(spans, max_gap=_MIN_PAUSE_SECONDS), 0.15), 0.02)


def _read_audio(path: Path) -> Floats:
    samples, sample_rate = soundfile.read(path, dtype="float32")
    return soxr.resample(samples, sample_rate, SAMPLE_RATE)


@cache
def _load_session(path: Path) -> Floats:
    cache_path = get_work_directory() / "voices" / f"{path.parent.parent.name}-{path.parent.name}-{path.stem}.npy"
    if not cache_path.exists():
        samples = _read_audio(path)
        speech = samples[timeline.spans_to_mask(detect_speech(samples), len(samples), SAMPLE_RATE)]
        cache_path.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cache_path.parent, delete=False) as file:  # processes share the cache
            np.save(file, samples * np.float32(SPEECH_RMS / (speech if len(speech) else samples).std()))
        Path(file.name).replace(cache_path)
    return np.load(cache_path)


def load_sessions(speaker: str) -> list[Floats]:
    """Return each recording session of `speaker` at 16 kHz, pauses included."""
    return [_load_session(path) for path in _index_sessions()[speaker]]


def decode_corpus() -> None:
    """Load every session, on all cores. The corpus takes 4 GB; processes forked afterwards share it."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(load_sessions, list_speakers()))


@cache
def load_phrases(speaker: str) -> list[Floats]:
    """Return the speech between pauses, over all sessions of `speaker`."""
    return [
        samples[start:end]
        for samples in load_sessions(speaker)
        for start, end in timeline.seconds_to_index(detect_speech(samples), SAMPLE_RATE)
    ]


@cache
def get_speech_seconds() -> dict[str, float]:
    decode_corpus()
    return {speaker: sum(map(len, load_phrases(speaker))) / SAMPLE_RATE for speaker in list_speakers()}


def get_training_speech_seconds() -> dict[str, float]:
    """Return the seconds of speech of each speaker whom an embedding model may train on."""
    return {
        speaker: seconds
        for speaker, seconds in get_speech_seconds().items()
        if seconds > _MIN_TRAINING_SECONDS and not is_held_out(speaker)
    }


@cache
def load_noise_clips() -> dict[str, Floats]:
    """Return the ESC-10 clips at 16 kHz by name, such as `crying_baby-22694`."""
    return {path.stem: _read_audio(path) for path in sorted((get_data_directory() / "noise-train").glob("*.opus"))}


def change_speed(samples: Floats, factor: float) -> Floats:
    """Apply speed perturbation, which scales pitch and formants by `factor`."""
    return samples if factor == 1 else soxr.resample(samples, SAMPLE_RATE * factor, SAMPLE_RATE, "MQ")

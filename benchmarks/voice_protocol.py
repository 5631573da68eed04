"""Sustained vowels against Praat, a vowel within a consultation, measured rooms, and speed on short recordings.

python -m benchmarks.voice_protocol [vowels] [insertion] [rooms] [vowel-rooms] [speed]
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from parselmouth.praat import call
from scipy.signal import oaconvolve

import tellapart
from benchmarks import sets
from benchmarks.command import create_scratch_path, run_tellapart
from benchmarks.page import publish
from benchmarks.scorer import align_speakers
from tellapart import timeline
from tellapart.audio.mixdown import read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.measures import dictionary
from tellapart.measures.tables import Row
from tellapart.records import SAMPLE_RATE, Audio, Diarization, Floats, Track, Turn
from training.corpus import get_data_directory

REPORT_LABELS = {
    "pitch_mean": "Mean pitch",
    "pitch_median": "Median pitch",
    "jitter": "Jitter (local)",
    "jitter_ppq5": "Jitter (ppq5)",
    "shimmer": "Shimmer (local)",
    "hnr": "Mean harmonics-to-noise ratio",
}
_INSERTED_SECONDS = 10
_MAX_CHANGE = 0.02
_ROOM_EXCERPT_SECONDS = 60
_ROOM_COLUMNS = ("shimmer", "hnr", "cpps")
_VOWEL_SNRS_DB = {"white noise": 35, "ambience": 25}
_CLIP_COUNT = 200
_CLIP_SECONDS = 15


def _list_audio(set_name: str) -> list[Path]:
    return sorted(sets.get_set_directories(set_name)[0].glob("audio/*"))


def _measure_samples(samples: Floats, diarization: Diarization | list[Turn]) -> dict[str, Row]:
    rows = tellapart.measure(Audio(samples, SAMPLE_RATE), diarization, jobs=1)
    return {str(row["speaker"]): row for row in rows if row["task"] == "conversation"}


def compute_voice_report(path: Path, start: float, end: float) -> dict[str, float]:
    """Return Praat's voice report for an interval of the file at its own sample rate, with the default settings."""
    sound = parselmouth.Sound(*soundfile.read(path)).extract_part(start, end)
    pitch = sound.to_pitch_cc()
    objects = [sound, pitch, call([sound, pitch], "To PointProcess (cc)")]
    report = call(objects, "Voice report", 0, 0, 75, 600, 1.3, 1.6, 0.03, 0.45)
    return {
        name: float(re.findall(rf"{re.escape(label)}: ([\d.]+)", report)[0]) for name, label in REPORT_LABELS.items()
    }


def benchmark_vowels() -> None:
    paths, table = sorted(get_data_directory().glob("vowels/*")), []
    for task in (None, "vowel"):
        errors = []
        for path in paths:
            [row] = tellapart.measure(path, task=task, jobs=1)
            if row["task"] == "vowel":
                expected = compute_voice_report(path, row["interval_start"], row["interval_end"])
                errors.append([100 * abs(row[name] / value - 1) for name, value in expected.items()])
        table.append([task or "not given", f"{len(errors)} of {len(paths)}", *np.nanmax(errors, 0).tolist()])
    publish("measures-vowels", ["task", "rows", *(f"`{name}`" for name in REPORT_LABELS)], table)


def _shift_turns(diarization: Diarization, time: float) -> Diarization:
    """Return `diarization` with `_INSERTED_SECONDS` inserted at `time`, which lies in no turn."""
    spans = {speaker: diarization.spans(speaker) for speaker in diarization.speakers}
    shifted = {speaker: array + _INSERTED_SECONDS * (array[:, :1] > time) for speaker, array in spans.items()}
    unsure = timeline.union(diarization.unsure)
    unsure += _INSERTED_SECONDS * (unsure[:, :1] > time)
    return replace(diarization, turns=Diarization.build_turns(shifted), unsure=timeline.to_tuples(unsure))


def _list_changes(before: Row, after: Row) -> Iterator[str]:
    for name in (column.name for column in dictionary.MEASURE_COLUMNS):
        if not np.isclose(after[name], before[name], _MAX_CHANGE, 0, equal_nan=True):
            yield name


def benchmark_insertion() -> None:
    """Insert a vowel into a silence near the middle of each of two consultations."""
    vowel = read_mono([Track(get_data_directory() / "vowels/als4.flac")])
    vowel = np.r_[vowel, vowel[::-1]][: _INSERTED_SECONDS * SAMPLE_RATE]
    table = []
    for path in _list_audio("osce")[:2]:
        samples = read_mono([Track(path)])
        diarization = tellapart.diarize(Audio(samples, SAMPLE_RATE))
        speech = timeline.union([(turn.start, turn.end) for turn in diarization.turns], diarization.unsure)
        gaps = timeline.filter_by_duration(timeline.subtract((0, diarization.seconds), speech), 0.5)
        time = round(gaps[len(gaps) // 2].mean(), 2)
        extended = np.insert(samples, round(time * SAMPLE_RATE), vowel * 2 * samples.std() / vowel.std())
        before, shifted = _measure_samples(samples, diarization), _shift_turns(diarization, time)
        for name, turns in {"same": shifted, "diarized again": tellapart.diarize(Audio(extended, SAMPLE_RATE))}.items():
            after, labels = _measure_samples(extended, turns), align_speakers(shifted.turns, turns.turns).labels
            changes = [column for key, label in labels.items() for column in _list_changes(before[key], after[label])]
            total = len(labels) * len(dictionary.MEASURE_COLUMNS)
            table.append([path.stem, name, f"{len(changes)} of {total}", ", ".join(dict.fromkeys(changes))])
    publish("measures-insertion", ["recording", "turns", "values that change by over 2 %", "columns"], table)


def _apply_rooms(samples: Floats) -> Iterator[tuple[str, Floats]]:
    """Yield the name of each measured room, and `samples` convolved with it at their original level."""
    for path in sorted(get_data_directory().glob("rooms/*")):
        response = read_mono([Track(path)])
        wet = oaconvolve(samples, response[np.abs(response).argmax() :])[: len(samples)]
        yield path.stem, wet * samples.std() / wet.std()


def benchmark_rooms() -> None:
    """Convolve the start of every osce recording, and of every other clean one, with each measured room."""
    pairs: dict[str, list[tuple[Row, Row]]] = defaultdict(list)
    for path in (*_list_audio("clean")[::2], *_list_audio("osce")):
        samples = read_mono([Track(path)])[: _ROOM_EXCERPT_SECONDS * SAMPLE_RATE]
        reference = read_annotation(path.parent.parent / "reference" / f"{path.stem}.rttm")
        turns = [turn for turn in reference if turn.start < _ROOM_EXCERPT_SECONDS]
        dry = {key: row for key, row in _measure_samples(samples, turns).items() if row["seconds_used"] >= 1}
        pairs["none"] += [(row, row) for row in dry.values()]
        for name, wet in _apply_rooms(samples):
            rows = _measure_samples(wet, turns)
            pairs[name] += [(row, rows[key]) for key, row in dry.items()]
    _publish_rooms("measures-rooms", pairs)


def benchmark_vowel_rooms() -> None:
    """Convolve each vowel with each measured room, without noise, with white noise and with one of the ambiences."""
    pairs: dict[str, list[tuple[Row, Row]]] = defaultdict(list)
    rng = np.random.default_rng(0)

    def measure_vowel(samples: Floats) -> Row:
        turns = [Turn(0, len(samples) / SAMPLE_RATE, "patient")]
        return tellapart.measure(Audio(samples, SAMPLE_RATE), turns, task="vowel", jobs=1)[0]

    ambiences = [read_mono([Track(path)]) for path in sorted(get_data_directory().glob("noise/*"))]
    for path, ambience in zip(sorted(get_data_directory().glob("vowels/*")), cycle(ambiences)):
        dry = measure_vowel(samples := read_mono([Track(path)]))
        noises = {"": np.zeros_like(samples)}
        sources = rng.normal(size=len(samples)), np.resize(ambience, len(samples))
        for (name, snr_db), noise in zip(_VOWEL_SNRS_DB.items(), sources, strict=True):
            noises[f", {name} at SNR {snr_db} dB"] = noise * samples.std() / noise.std() * 10 ** (-snr_db / 20)
        rooms = [("none", samples), *(("all seven", wet) for _, wet in _apply_rooms(samples))]
        for (room, wet), (suffix, noise) in product(rooms, noises.items()):
            pairs[room + suffix].append((dry, measure_vowel(wet + noise)))
    _publish_rooms("measures-vowel-rooms", pairs)


def _publish_rooms(table_name: str, pairs: Mapping[str, Sequence[tuple[Row, Row]]]) -> None:
    """`pairs` holds each voice's dry and reverberant row, by room."""
    table = []
    for name, room_pairs in pairs.items():
        dry_values, wet_values = np.array(
            [[[row[key] for key in _ROOM_COLUMNS] for row in pair] for pair in room_pairs]
        ).swapaxes(0, 1)
        tolerances = np.column_stack([0.15 * dry_values[:, 0], np.full((len(room_pairs), 2), 1.5)])
        drr_db = np.nanpercentile([wet["reverberation_drr"] for _, wet in room_pairs], [0, 50, 100])
        counts = np.isfinite(wet_values).any(1).sum(), (np.abs(wet_values - dry_values) > tolerances).any(1).sum()
        table.append([name, len(room_pairs), " / ".join(f"{value:.1f}" for value in drr_db), *counts])
    header = [
        "room",
        "voices",
        "`reverberation_drr`: least / median / most",
        "reported",
        "reported and out of tolerance",
    ]
    publish(table_name, header, table)


def benchmark_speed() -> None:
    (audio_directory := create_scratch_path("clips", "audio")).mkdir()
    samples = np.concatenate([read_mono([Track(path)]) for path in _list_audio("osce")])
    clips = samples[: _CLIP_COUNT * _CLIP_SECONDS * SAMPLE_RATE].reshape(_CLIP_COUNT, -1)
    for index, clip in enumerate(clips):
        soundfile.write(audio_directory / f"clip{index:03}.wav", clip, SAMPLE_RATE)
    study = create_scratch_path("clips", "study")
    usages = {
        "run": run_tellapart("run", audio_directory, "--out", study, "--voiceprint", "builtin", "--jobs", 2),
        "measure": run_tellapart("measure", study, "--jobs", 2),
    }
    rows = ([f"`{name}`", usage.seconds, usage.cpu_seconds] for name, usage in usages.items())
    publish("measures-clips", ["command", "seconds", "CPU seconds"], rows)


def main() -> None:
    benchmarks = {
        "vowels": benchmark_vowels,
        "insertion": benchmark_insertion,
        "rooms": benchmark_rooms,
        "vowel-rooms": benchmark_vowel_rooms,
        "speed": benchmark_speed,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main()

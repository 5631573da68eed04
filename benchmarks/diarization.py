"""Diarization accuracy, speed and peak memory, beside the peers': `python -m benchmarks.diarization [TABLE...]`."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np

import tellapart
from benchmarks import sets
from benchmarks.command import ResourceUsage, create_scratch_path, run_program, run_tellapart
from benchmarks.conditions import score_condition
from benchmarks.page import publish
from benchmarks.scorer import read_turns, score_turns
from tellapart import Audio, Diarization, Turn
from tellapart.audio.decode import measure_duration
from tellapart.audio.mixdown import Mixdown, extract_spans
from tellapart.records import SAMPLE_RATE, Track
from training.corpus import get_data_directory

_METRICS = ("der", "confusion", "word_error", "count_right", "leak", "kept")
_CONDITION_METRICS = ("confusion", "count_right", "kept", "event_speech")
_REAL_SETS = ("osce", "calls/calls", "calls/clinic", "ami")
_SETS = (*_REAL_SETS, "clean", "room", "phone")
_PEERS = ("senko", "sherpa")  # sherpa-onnx is slow and needs the speaker count, so it runs on osce alone
_REPEAT_COUNT = 3
_MAX_CONFUSION_PERCENT = 5

Hypotheses = dict[str, Sequence[Turn]]
Rows = Iterator[list[object]]


def _list_audio(set_directory: Path) -> list[Path]:
    return sorted((set_directory / "audio").iterdir())


@cache
def diarize_set(set_directory: Path) -> dict[str, Diarization]:
    return {path.stem: tellapart.diarize(path) for path in _list_audio(set_directory)}


def _get_turns(set_directory: Path) -> Hypotheses:
    return {name: diarization.turns for name, diarization in diarize_set(set_directory).items()}


def load_peer_turns(peer: str, set_directories: Sequence[Path]) -> dict[Path, Hypotheses]:
    """Return a peer's cached turns for each set. All missing files go through one process, as it is slow to start."""
    outputs = {
        path: sets.get_work_path(directory, peer) / "rttm" / f"{path.stem}.rttm"
        for directory in set_directories
        for path in _list_audio(directory)
    }
    if missing := [path for path, rttm_path in outputs.items() if not rttm_path.exists()]:
        with tempfile.TemporaryDirectory() as audio_directory:
            for index, path in enumerate(missing):
                Path(audio_directory, f"{index}{path.suffix}").symlink_to(path)
            sets.run_peer(peer, audio_directory, output_directory := create_scratch_path(peer))
        for index, path in enumerate(missing):
            outputs[path].parent.mkdir(parents=True, exist_ok=True)
            (output_directory / f"{index}.rttm").rename(outputs[path])
    return {
        directory: {path.stem: read_turns(outputs[path]) for path in _list_audio(directory)}
        for directory in set_directories
    }


def measure_accuracy() -> Rows:
    for name in _SETS:
        directories = sets.get_set_directories(name)
        systems = {"tellapart": {directory: _get_turns(directory) for directory in directories}}
        systems |= {peer: load_peer_turns(peer, directories) for peer in (_PEERS if name == "osce" else _PEERS[:1])}
        for system, turns in systems.items():
            scores = sets.pool_scores(score_turns(path / "reference", turns[path]) for path in directories)
            yield [name, system, *map(scores.get, _METRICS)]


def measure_conditions() -> Rows:
    for directory, senko_turns in load_peer_turns(
        "senko", sorted((get_data_directory() / "conditions").iterdir())
    ).items():
        for system, turns in ("tellapart", _get_turns(directory)), ("senko", senko_turns):
            yield [directory.name, system, *map(score_condition(directory, turns).get, _CONDITION_METRICS)]


def measure_monologues() -> Rows:
    """Diarize each osce speaker's non-overlapped reference turns, joined into a recording of their own."""
    (directory,), speaker_counts = sets.get_set_directories("osce"), []
    for path in _list_audio(directory):
        reference = Diarization(tuple(read_turns(directory / "reference" / f"{path.stem}.rttm")), 0)
        for speaker in reference.speakers:
            samples = np.concatenate(list(extract_spans(Mixdown([Track(path)]), reference.alone(speaker))))
            speaker_counts.append(len(tellapart.diarize(Audio(samples, SAMPLE_RATE)).speakers))
    yield [len(speaker_counts), sum(count > 1 for count in speaker_counts)]


def measure_warnings() -> Rows:
    counts: Counter[tuple[bool, bool]] = Counter()
    for directory in (directory for name in _REAL_SETS for directory in sets.get_set_directories(name)):
        for name, diarization in diarize_set(directory).items():
            with tempfile.TemporaryDirectory() as reference_directory:
                Path(reference_directory, f"{name}.rttm").symlink_to(directory / "reference" / f"{name}.rttm")
                scores = score_turns(Path(reference_directory), {name: diarization.turns})
            is_wrong = not scores["count_right"] or scores["confusion"] > _MAX_CONFUSION_PERCENT
            counts[is_wrong, bool(diarization.doubts)] += 1
    yield [
        f"a wrong speaker count or confusion above {_MAX_CONFUSION_PERCENT}",
        counts[True, True],
        counts[True, False],
    ]
    yield ["neither", counts[False, True], counts[False, False]]


def _time_run(audio_path: Path, *options: object, repeat_count: int = 1) -> ResourceUsage:
    runs = [
        run_tellapart("run", audio_path, "--out", create_scratch_path("timed"), *options) for _ in range(repeat_count)
    ]
    return ResourceUsage(median(run.seconds for run in runs), max(run.megabytes for run in runs))


def _time_peer(peer: str, set_directory: Path) -> ResourceUsage:
    command = sets.get_peer_command(peer, set_directory / "audio", sets.get_work_path(set_directory, peer) / "rttm")
    with tempfile.TemporaryFile() as output:
        megabytes = run_program(*command, output=output).megabytes
        output.seek(0)
        return ResourceUsage(json.loads(output.readlines()[-1])["seconds"], megabytes)


def measure_speed() -> Rows:
    (directory,) = sets.get_set_directories("osce")
    usages = {f"{peer}, processing only": _time_peer(peer, directory) for peer in _PEERS}
    for name, options in {
        "run, built-in voiceprint": ("--voiceprint", "builtin"),
        "run, CAM++": ("--voiceprint", sets.get_peers_directory() / "campplus.onnx"),
        "run --method classic": ("--method", "classic"),
    }.items():
        usages[name] = _time_run(directory / "audio", *options, repeat_count=_REPEAT_COUNT)
    audio_seconds = sum(map(measure_duration, _list_audio(directory)))
    for name, usage in usages.items():
        speedup = usages["senko, processing only"].seconds / usage.seconds
        yield [name, usage.seconds, round(audio_seconds / usage.seconds), speedup, round(usage.megabytes)]


def create_looped_recording(minutes: int) -> Path:
    """Return the path of an osce recording repeated to `minutes`."""
    source = _list_audio(sets.get_set_directories("osce")[0])[0]
    path = sets.get_work_path(source.parent, "looped").with_name(f"{minutes}-minutes{source.suffix}")
    if not path.exists():
        arguments = ["-stream_loop", "-1", "-i", source, "-t", str(60 * minutes), "-c", "copy"]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *arguments, path], check=True)
    return path


def measure_scaling() -> Rows:
    usages = {minutes: _time_run(create_looped_recording(minutes), "--voiceprint", "builtin") for minutes in (24, 240)}
    for minutes, usage in usages.items():
        yield [minutes, usage.seconds, usage.seconds / usages[24].seconds, round(usage.megabytes)]


_TABLES = {
    "speed": (["", "seconds", "times real time", "times senko's speed", "peak MB"], measure_speed),
    "length": (["minutes", "seconds", "times the shorter", "peak MB"], measure_scaling),
    "accuracy": (["set", "system", *_METRICS], measure_accuracy),
    "conditions": (["condition", "system", *_CONDITION_METRICS], measure_conditions),
    "monologues": (["one-speaker recordings", "split in two or more"], measure_monologues),
    "warnings": (["recordings with", "with a warning", "without"], measure_warnings),
}


def main(table_names: Sequence[str] = ()) -> None:
    for name in table_names or _TABLES:
        header, measure = _TABLES[name]
        publish(f"diarization-{name}", header, measure())


if __name__ == "__main__":
    main(sys.argv[1:])

"""Time each command and its Python function: `python -m benchmarks.commands [TABLE...]`."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import tellapart
from benchmarks import sets
from benchmarks.command import create_scratch_path, run_ffmpeg, run_program, run_tellapart
from benchmarks.page import publish
from benchmarks.review_client import ReviewClient
from tellapart.audio.decode import probe_file
from training.corpus import get_data_directory, get_work_directory

Rows = Iterator[list[object]]

_RECORDING_COUNT = 200
_RECORDING_SECONDS = 15
_REPEAT_COUNT = 3
_WORD_SECONDS = 0.4
_SEGMENT_WORD_COUNT = 10
_ENCODING_OPTIONS = ("-ar", 44_100, "-ac", 1, "-compression_level", 9)
_BUILTIN_VOICEPRINT = ("--voiceprint", "builtin")


class Call(NamedTuple):
    """A command's arguments, or None to time only the function, and the same job as a function."""

    name: str
    arguments: Sequence[object] | None
    function: Callable[[], object]


def get_input_directory() -> Path:
    """Return the cached directory of clip.mp3, hour.mp3, many/ and added/."""
    directory = get_work_directory() / "command-inputs"
    if not directory.exists():
        (scratch := create_scratch_path("command-inputs")).mkdir()
        source = get_data_directory() / "osce/audio/GAS0003.mp3"
        run_ffmpeg("-i", source, *_ENCODING_OPTIONS, consultation := scratch / "consultation.mp3")
        for name, seconds in ("clip.mp3", 30), ("hour.mp3", 3600):
            run_ffmpeg("-stream_loop", -1, "-i", consultation, "-t", seconds, "-c", "copy", scratch / name)
        _split_calls(scratch)
        scratch.rename(directory)
    return directory


def _split_calls(directory: Path) -> None:
    """Write disjoint excerpts of the calls: `_RECORDING_COUNT` to many/, and the next few to added/."""
    excerpts = [
        (path, index * _RECORDING_SECONDS)
        for path in sorted((get_data_directory() / "calls/calls/audio").iterdir())
        for index in range(int(probe_file(path).seconds // _RECORDING_SECONDS))
    ]
    for index, (path, start) in enumerate(excerpts[: _RECORDING_COUNT + _REPEAT_COUNT]):
        output_path = directory / ("many" if index < _RECORDING_COUNT else "added") / f"{index:03}.mp3"
        output_path.parent.mkdir(exist_ok=True)
        run_ffmpeg("-ss", start, "-i", path, "-t", _RECORDING_SECONDS, *_ENCODING_OPTIONS, output_path)


def write_transcripts(audio: Path) -> Path:
    """Return a directory with a Whisper transcript of each recording, in which words are evenly spaced."""
    (directory := create_scratch_path("command-transcripts")).mkdir()
    for path in audio.iterdir() if audio.is_dir() else [audio]:
        words = [
            {"word": " word", "start": index * _WORD_SECONDS, "end": (index + 1) * _WORD_SECONDS}
            for index in range(int(probe_file(path).seconds / _WORD_SECONDS))
        ]
        groups = (words[index : index + _SEGMENT_WORD_COUNT] for index in range(0, len(words), _SEGMENT_WORD_COUNT))
        segments = [
            {"start": group[0]["start"], "end": group[-1]["end"], "text": " word" * len(group), "words": group}
            for group in groups
        ]
        (directory / f"{path.stem}.json").write_text(json.dumps({"segments": segments}))
    return directory


def _fetch_overview(study: Path) -> None:
    with tellapart.review(study) as server:
        ReviewClient(server.address).fetch_json("study")


def _define_writing_call(name: str, *inputs: object, out: Path, **options: str) -> Call:
    flags = [item for option, value in options.items() for item in (f"--{option}", value)]
    return Call(name, [*inputs, "--out", out, *flags], partial(getattr(tellapart, name), *inputs, out, **options))


def list_calls(audio: Path, directory: Path) -> Iterator[Call]:
    """Yield the calls in dependency order. They write to `directory`."""
    study, rttm, campplus = directory / "study", directory / "study/rttm", sets.get_peers_directory() / "campplus.onnx"
    yield _define_writing_call("run", audio, out=study, voiceprint="builtin")
    yield Call("review", None, partial(_fetch_overview, study))
    yield Call("measure", [study], partial(tellapart.measure, study))
    yield Call("report", [study], partial(tellapart.report, study))
    yield _define_writing_call("share", study, out=directory / "share")
    yield _define_writing_call("dataset", study, out=directory / "dataset", roles="doctor,patient,other,unknown")
    yield _define_writing_call("attribute", study, write_transcripts(audio), out=directory / "dialogue")
    yield Call("score", [rttm, rttm], partial(tellapart.score, rttm, rttm))
    if audio.is_file():
        turns = rttm / f"{audio.stem}.rttm"
        yield Call("diarize", [audio], partial(tellapart.diarize, audio))
        yield _define_writing_call("cut", audio, turns, out=directory / "cut")
        yield Call("dominant", [audio], partial(tellapart.dominant, audio))
        yield _define_writing_call("separate", audio, out=directory / "parts")
        yield Call("save", None, partial(tellapart.save, turns, directory / "turns.TextGrid"))
        yield Call("plot", None, partial(tellapart.plot, turns))
        yield Call("to_pyannote", None, partial(tellapart.to_pyannote, turns))
    yield Call("fix", [study, "--role", 1, "doctor"], partial(tellapart.fix, study, role=(1, "doctor")))
    yield Call("corrections", None, partial(tellapart.corrections, study))
    yield Call("relink", [study, "--voiceprint", campplus], partial(tellapart.relink, study, campplus))
    yield Call("forget", [study, 1, "--yes"], partial(tellapart.forget, study, 1))
    if audio.is_dir():
        yield _define_writing_call("train", audio, out=directory / "model.npz")


def measure_calls(input_name: str) -> Rows:
    audio, directory = get_input_directory() / input_name, create_scratch_path("commands")
    calls = list(list_calls(audio, directory))
    usages = [call.arguments and run_tellapart(call.name, *call.arguments) for call in calls]
    shutil.rmtree(directory)
    for call, usage in zip(calls, usages, strict=True):
        start_time = time.perf_counter()
        call.function()
        yield [f"`{call.name}`", usage and usage.seconds, time.perf_counter() - start_time]


def measure_startup() -> Rows:
    def measure_best_time(*arguments: object) -> float:
        return min(run_program(*arguments).seconds for _ in range(5))

    program = Path(sys.executable).with_name("tellapart")
    imports = measure_best_time("env", "ORT_DISABLE_TELEMETRY=1", sys.executable, "-c", "import numpy, onnxruntime")
    yield ["importing NumPy and onnxruntime", imports, 1.0]
    for name, arguments in (
        ("`--help`", ["--help"]),
        ("`diarize`, 30 s", ["diarize", get_input_directory() / "clip.mp3"]),
    ):
        seconds = measure_best_time(program, *arguments)
        yield [name, seconds, seconds / imports]


def measure_increment() -> Rows:
    """Time `run` on one recording in a new study, and in a study of `_RECORDING_COUNT` others."""

    def time_run(audio: Path, study: Path) -> float:
        return run_tellapart("run", audio, "--out", study, *_BUILTIN_VOICEPRINT).seconds

    time_run(get_input_directory() / "many", large_study := create_scratch_path("increment"))
    consultations = sorted((get_data_directory() / "osce/audio").iterdir())[:_REPEAT_COUNT]
    excerpts = sorted((get_input_directory() / "added").iterdir())
    for name, paths in (f"{_RECORDING_SECONDS} s", excerpts), ("a consultation of osce", consultations):
        alone_seconds = median(time_run(path, create_scratch_path("alone")) for path in paths)
        yield [name, alone_seconds, median(time_run(path, large_study) for path in paths)]


_CALL_HEADER = ["", "command", "function"]
_TABLES = {
    "start-up": (["", "seconds", "times the imports"], measure_startup),
    "increment": (["recording", "in a new study", f"added to {_RECORDING_COUNT} recordings"], measure_increment),
    "clip": (_CALL_HEADER, partial(measure_calls, "clip.mp3")),
    "hour": (_CALL_HEADER, partial(measure_calls, "hour.mp3")),
    "many": (_CALL_HEADER, partial(measure_calls, "many")),
}


def main(table_names: Sequence[str] = ()) -> None:
    for name in table_names or _TABLES:
        header, measure = _TABLES[name]
        publish(f"commands-{name}", header, measure())


if __name__ == "__main__":
    main(sys.argv[1:])

"""The cost of a study by recording count, by total duration and by the size of one joined file."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import sets
from benchmarks.command import create_scratch_path, run_tellapart
from benchmarks.page import publish
from tellapart.audio.mixdown import read_mono
from tellapart.audio.write import concatenate_files
from tellapart.records import SAMPLE_RATE, Track
from tellapart.study.repository import open_for_reading, open_for_writing

RECORDING_COUNTS = (100, 1000)
CLIP_SECONDS = 12
COPY_COUNT = 2000
EXTRAPOLATED_HOURS = 100_000

_HEADER = ["seconds", "core-seconds", "peak MB"]
_VISITS_PER_DOCTOR = 50


def measure_command(*arguments: object) -> list[float]:
    usage = run_tellapart(*arguments)
    return [usage.seconds, usage.cpu_seconds, round(usage.megabytes)]


def write_clips(count: int) -> list[Path]:
    """Write `count` distinct excerpts of the crowd set's recordings."""
    (directory := create_scratch_path("clips")).mkdir()
    sources = sorted((sets.get_set_directories("crowd")[0] / "audio").iterdir())
    paths = [directory / f"clip{number:04}.wav" for number in range(count)]
    for first, source in enumerate(sources):
        samples, clip_paths = read_mono([Track(source)]), paths[first :: len(sources)]
        starts = np.linspace(0, len(samples) - CLIP_SECONDS * SAMPLE_RATE, len(clip_paths), dtype=int)
        for path, start in zip(clip_paths, starts, strict=True):
            soundfile.write(path, samples[start : start + CLIP_SECONDS * SAMPLE_RATE], SAMPLE_RATE)
    return paths


def measure_by_recording_count() -> Iterator[list[object]]:
    *paths, extra = write_clips(max(RECORDING_COUNTS) + 1)
    costs = []
    for count in RECORDING_COUNTS:
        study = create_scratch_path("growing")
        costs.append(
            measure_command("run", *paths[:count], "--out", study, "--voiceprint", "builtin", "--audio", "visits")
        )
        yield [f"a new study of {count:,}", *costs[-1]]
    yield ["the second over the first", *(np.divide(costs[1], costs[0]).tolist())]
    yield ["one more", *measure_command("run", extra.parent, "--out", study)]
    yield ["a rerun with nothing new", *measure_command("run", extra.parent, "--out", study)]
    yield ["a correction", *measure_command("fix", study, "--role", 1, "other")]
    for directory in (study, extra.parent):
        shutil.rmtree(directory)


def replicate_recordings(directory: Path) -> None:
    """Copy the recordings up to `COPY_COUNT`. Permuted embeddings simulate new patients and doctors."""
    with open_for_writing(directory) as study, study.transaction():
        originals = study.list_recordings()
        for number in range(len(originals), COPY_COUNT):
            original = originals[number // _VISITS_PER_DOCTOR % len(originals)]
            study.save_recording(replace(original, key=str(number + 1), name=f"copy{number}"))
            embeddings = study.get_embeddings(original.key)
            for rank, (speaker, embedding) in enumerate(embeddings.items()):
                rng = np.random.default_rng([rank, number if rank else number // _VISITS_PER_DOCTOR])
                embeddings[speaker] = replace(embedding, vector=rng.permutation(embedding.vector))
            study.save_embeddings(str(number + 1), embeddings)


def sum_megabytes(directory: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in directory.glob(pattern)) / 1e6


def measure_by_duration() -> None:
    study = create_scratch_path("osce-hours")
    audio = shutil.copytree(sets.get_set_directories("osce")[0] / "audio", create_scratch_path("osce-audio"))
    _, core_seconds, peak = measure_command("run", audio, "--out", study, "--voiceprint", "builtin")
    with open_for_reading(study) as repository:
        lengths = [recording.seconds / 3600 for recording in repository.list_recordings()]
    totals = {
        "core-hours": core_seconds / 3600,
        "GB of `visits` audio, and as much of `joined`": sum_megabytes(study, "audio/*/*") / 1000,
        "GB of study.db": sum_megabytes(study, "study.db") / 1000,
        "GB of RTTM files and tables": (sum_megabytes(study, "rttm/*") + sum_megabytes(study, "*.csv")) / 1000,
    }
    rows = [[name, f"{total / sum(lengths) * EXTRAPOLATED_HOURS:,.0f}"] for name, total in totals.items()]
    publish("sizing", [f"for {EXTRAPOLATED_HOURS:,} hours", ""], [*rows, ["peak MB of one worker", peak]])
    run_tellapart("run", "--out", study, "--audio", "none")
    shutil.rmtree(audio)
    replicate_recordings(study)
    steps = {"link, name and write": ("run", "--out", study), "a rerun with nothing new": ("run", "--out", study)}
    steps["a correction"] = ("fix", study, "--role", 1, "other")
    heading = f"main process, {COPY_COUNT:,} recordings, {COPY_COUNT * np.mean(lengths):,.0f} hours"
    publish(
        "coordinator", [heading, *_HEADER], [[name, *measure_command(*arguments)] for name, arguments in steps.items()]
    )


def check_large_joined_file() -> None:
    """Concatenate more than 4 GiB, and read the last part back with libsndfile."""
    (directory := create_scratch_path("joining")).mkdir()
    part = np.random.default_rng(0).integers(-9000, 9000, 1 << 26, np.int16)
    soundfile.write(directory / "part.wav", part, SAMPLE_RATE)
    concatenate_files([directory / "part.wav"] * 33, joined := directory / "joined.wav")
    end, _ = soundfile.read(joined, start=32 * len(part), dtype="int16")
    row = [joined.stat().st_size / 2**30, soundfile.info(joined).format, np.array_equal(end, part)]
    shutil.rmtree(directory)
    publish("joined", ["GiB", "format", "libsndfile reads its end rightly"], [row])


def main() -> None:
    publish("growth", [f"recordings of {CLIP_SECONDS} s", *_HEADER], list(measure_by_recording_count()))
    measure_by_duration()
    check_large_joined_file()


if __name__ == "__main__":
    main()

"""The effect of the input format: encodings, timestamp drift over an hour, two microphones, and in-memory arrays."""

import os
import resource
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import openpyxl
import soundfile
import soxr
from scipy.signal import correlate, fftconvolve

import tellapart
from benchmarks import sets
from benchmarks.command import create_scratch_path
from benchmarks.page import publish
from tellapart.audio.mixdown import Mixdown, extract_spans, read_mono
from tellapart.diarization.methods import create_diarizer
from tellapart.formats import annotations
from tellapart.formats.manifest import read_manifest
from tellapart.metrics import compute_diarization_errors, sum_errors
from tellapart.records import SAMPLE_RATE, Audio, Floats, Track
from tellapart.study.tracks import align_tracks
from training.corpus import get_data_directory, get_work_directory

ENCODINGS = {
    "WAV": "-ar 16000 -ac 1 x.wav",
    "MP3, 44.1 kHz": "-ar 44100 -q:a 5 -compression_level 9 x.mp3",
    "M4A, 44.1 kHz": "-ar 44100 -b:a 64k -aac_coder fast x.m4a",
    "WMA, 44.1 kHz": "-ar 44100 -b:a 64k x.wma",
    "Opus": "-b:a 32k -compression_level 0 x.opus",
    "WebM": "-b:a 32k -compression_level 0 x.webm",
    "MP4, 48 kHz": "-ar 48000 -b:a 64k -aac_coder fast x.mp4",
    "MOV, 16 kHz": "-b:a 48k -aac_coder fast x.mov",
    "AIFF, 22.05 kHz": "-ar 22050 x.aiff",
    "FLAC": "x.flac",
    "24-bit WAV, 96 kHz": "-ar 96000 -c:a pcm_s24le x.wav",
    "float WAV, 48 kHz": "-ar 48000 -c:a pcm_f32le x.wav",
    "mu-law WAV": "-c:a pcm_mulaw x.wav",
    "one dead channel": "-af pan=stereo|c1=c0 x.wav",
    "opposite phase": "-af pan=stereo|c0=c0|c1=-1*c0 x.wav",
    "DC offset": "-af dcshift=0.2 x.wav",
    "60 dB too low, 24-bit": "-af volume=-60dB:precision=float -c:a pcm_s24le x.wav",
}
DRIFT_ENCODINGS = list(ENCODINGS)[1:8]
SETS_BY_BLEED_CONDITION = {"dry": "clean", "echoing": "clean", "far": "room"}
BLEED_GAIN = 10 ** (-12 / 20)
COLLAR_SECONDS = 0.25
CLOCK_ERRORS = {"in step": (0.0, 0.0), "drifts by 0.2 s": (0.0, 0.2), "starts 3 s late": (3.0, 0.0)}
RECORDER_VISIT_COUNT = 6
CALL_DELAYS = (1, 2, 3, 10)
MAX_ALIGNMENT_ERROR = 0.025  # seconds


def convert_file(source: Path, encoding: str, seconds: int | None = None) -> Path:
    """Return a cached copy of `source` in `encoding`, looped to `seconds` if given."""
    *options, name = ENCODINGS[encoding].split()
    path = get_work_directory() / "forms" / f"{source.stem} {encoding} {seconds}{Path(name).suffix}"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        looped = ["-stream_loop", "-1", "-i", source, "-t", str(seconds)] if seconds else ["-i", source]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *looped, *options, path.with_name(name)], check=True)
        path.with_name(name).rename(path)
    return path


def measure_drift(source: Path, encoding: str) -> tuple[float, float]:
    """Return the drift in milliseconds after one hour, and the decoding speed as a multiple of real time."""
    original, start = read_mono([Track(source)]), 3590
    path, start_time = convert_file(source, encoding, 3600), time.process_time()
    (decoded,) = extract_spans(Mixdown([Track(path)]), [(start - 1, start + 9)])
    speed = 3600 / (time.process_time() - start_time)
    expected = original.take(np.arange(start * SAMPLE_RATE, (start + 8) * SAMPLE_RATE), mode="wrap")
    return 1000 * (int(correlate(decoded, expected, "valid").argmax()) - SAMPLE_RATE) / SAMPLE_RATE, speed


def benchmark_encodings() -> Iterator[tuple[object, ...]]:
    directory = sets.get_set_directories("room")[0]
    source, reference = (
        directory / "audio/visit001.wav",
        annotations.read_annotation(directory / "reference/visit001.rttm"),
    )
    baseline_der = compute_diarization_errors(reference, tellapart.diarize(source).turns, COLLAR_SECONDS).der
    for encoding in ENCODINGS:
        der = compute_diarization_errors(
            reference, tellapart.diarize(convert_file(source, encoding)).turns, COLLAR_SECONDS
        ).der
        drift, speed = measure_drift(source, encoding) if encoding in DRIFT_ENCODINGS else (None, None)
        yield encoding, der, der - baseline_der, drift, speed and round(speed)


def simulate_two_microphones(sources: Path, condition: str, rng: np.random.Generator) -> Floats:
    """Return stereo audio with the doctor on one channel and all other speakers on the other."""
    signals = {path.name: read_mono([Track(path)]) for path in sorted(sources.glob("*.flac"))}
    sides = np.array([sum(signals[name] for name in signals if ("doctor" in name) == side) for side in (True, False)])
    bleed, noise = sides[::-1], rng.normal(0, 4e-4, sides.shape)
    if condition == "echoing":
        room, ambience = (rng.choice(sorted((get_data_directory() / kind).iterdir())) for kind in ("rooms", "noise"))
        response = read_mono([Track(room)])
        response = response[np.abs(response).argmax() :] / np.linalg.norm(response)
        bleed = fftconvolve(bleed, np.pad(response, (80, 0))[None], axes=1)[:, : sides.shape[1]]
        noise = np.resize(read_mono([Track(ambience)]), sides.shape)
        noise *= 0.004 / noise.std()
    gains = 10 ** (rng.uniform(-6, 0, (2, 1)) / 20)
    return np.asarray(gains * (sides + BLEED_GAIN * bleed + noise), np.float32)


def benchmark_microphones(condition: str, speaker_count: int) -> tuple[object, ...]:
    """Return one table row, pooled over the recordings with `speaker_count` speakers."""
    rng, errors, correct_count_errors = np.random.default_rng(0), [], []
    for directory in sets.get_set_directories(SETS_BY_BLEED_CONDITION[condition]):
        source_directories = [
            path for path in sorted((directory / "sources").iterdir()) if len(list(path.iterdir())) == speaker_count
        ]
        for sources in source_directories:
            reference = annotations.read_annotation(directory / "reference" / f"{sources.name}.rttm")
            stereo = simulate_two_microphones(sources, condition, rng)
            hypotheses = [tellapart.diarize(Audio(samples, SAMPLE_RATE)).turns for samples in (stereo.mean(0), stereo)]
            errors.append(
                [
                    compute_diarization_errors(reference, turns, collar)
                    for collar in (COLLAR_SECONDS, 0)
                    for turns in hypotheses
                ]
            )
            correct_count_errors += [errors[-1][:2]] * (len({turn.speaker for turn in hypotheses[0]}) == speaker_count)
    mono_der, stereo_der, mono_strict_der, stereo_strict_der = (
        sum_errors(column).der for column in zip(*errors, strict=True)
    )
    correct_mono_der, correct_stereo_der = (
        sum_errors(column).der for column in zip(*correct_count_errors, strict=True)
    )
    correct_count_columns = len(correct_count_errors), correct_stereo_der / correct_mono_der
    return (
        condition,
        speaker_count,
        len(errors),
        mono_der,
        stereo_der,
        stereo_der / mono_der,
        mono_strict_der,
        stereo_strict_der,
        *correct_count_columns,
    )


def benchmark_recorders(name: str, delay: float, drift: float) -> tuple[object, ...]:
    """Return one table row for two recorders. The second starts `delay` seconds late and ends `drift` seconds off."""
    directory, scratch = sets.get_set_directories("clean")[0], create_scratch_path("recorders")
    scratch.mkdir(parents=True, exist_ok=True)
    rng, diarizer, errors = np.random.default_rng(0), create_diarizer("neural"), []
    tracks = [Track(scratch / "first.wav"), Track(scratch / "second.wav")]
    for sources in sorted((directory / "sources").iterdir())[:RECORDER_VISIT_COUNT]:
        first, second = simulate_two_microphones(sources, "echoing", rng)
        true_rate = SAMPLE_RATE * (1 + drift * SAMPLE_RATE / len(first))
        soundfile.write(tracks[0].path, first, SAMPLE_RATE)
        second = soxr.resample(second[round(delay * SAMPLE_RATE) :], true_rate, SAMPLE_RATE)
        soundfile.write(tracks[1].path, second, SAMPLE_RATE)
        reference = annotations.read_annotation(directory / "reference" / f"{sources.name}.rttm")
        hypotheses = (diarizer(Mixdown(item)).turns for item in (tracks, align_tracks(tracks)))
        errors.append([compute_diarization_errors(reference, turns, COLLAR_SECONDS) for turns in hypotheses])
    return name, len(errors), *(sum_errors(column).der for column in zip(*errors, strict=True))


def _classify_alignment(first: Floats, second: Floats, delay: float) -> str:
    """Align two tracks, of which `second` truly starts `delay` seconds later."""
    tracks = [Track(create_scratch_path("recorders", name)) for name in ("first.wav", "second.wav")]
    for track, samples in zip(tracks, (first, second), strict=True):
        soundfile.write(track.path, samples, SAMPLE_RATE)
    first_track, second_track = align_tracks(tracks)
    if second_track.alignment.misaligned_spans:
        return "flagged"
    return "right" if abs(second_track.start - first_track.start - delay) <= MAX_ALIGNMENT_ERROR else "wrong"


def _iter_track_pairs() -> Iterator[tuple[str, Floats, Floats, float]]:
    """Yield the name of a condition, two tracks, and the seconds by which the second starts later."""
    rng, directory = np.random.default_rng(0), sets.get_set_directories("clean")[0]
    visits = [
        simulate_two_microphones(path, "echoing", rng)
        for path in sorted((directory / "sources").iterdir())[:RECORDER_VISIT_COUNT]
    ]
    for index, (first, second) in enumerate(visits):
        before = np.concatenate([visits[index - 1][0], visits[index - 2][0]])
        tracks = np.r_[before, first], np.r_[second, visits[index - 3][1], visits[index - 4][1]]
        yield "lapels, of whose three visits only one is common", *tracks, len(before) / SAMPLE_RATE
    for path in sorted(get_data_directory().glob("calls/stereo/audio/*")):
        first, second = soxr.resample(*soundfile.read(path, dtype="float32"), SAMPLE_RATE).T
        yield "call, in step", first, second, 0
        yield "call, in step, one side ends 5 s early", first, second[: -5 * SAMPLE_RATE], 0
        for delay in CALL_DELAYS:
            yield f"call, one side starts {delay} s late", first, second[delay * SAMPLE_RATE :], delay


def publish_alignment() -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, first, second, delay in _iter_track_pairs():
        counts[name][_classify_alignment(first, second, delay)] += 1
    outcomes = "right", "flagged", "wrong"
    publish("alignment", ["tracks", *outcomes], ([name, *(row[x] for x in outcomes)] for name, row in counts.items()))


def publish_recorders() -> None:
    rows = [benchmark_recorders(name, *error) for name, error in CLOCK_ERRORS.items()]
    publish("recorders", ["second recorder", "recordings", "der, as declared", "der, aligned"], rows)


def benchmark_notebook() -> Iterator[tuple[object, ...]]:
    """Time `diarize` in a process that has already loaded the models."""
    path = convert_file(get_data_directory() / "osce/audio/CAR0001.mp3", "WAV", 1200)
    array = Audio(read_mono([Track(path)]), SAMPLE_RATE)
    tellapart.diarize(Audio(array.samples[: 30 * SAMPLE_RATE], SAMPLE_RATE))
    calls = {"path, one core": (path, 1), "path, all cores": (path, None), "array, all cores": (array, None)}
    for name, (audio, jobs) in calls.items():
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        tellapart.diarize(audio, jobs=jobs)
        yield name, time.perf_counter() - start_time, time.process_time() - start_cpu_time


def benchmark_manifests() -> Iterator[tuple[object, ...]]:
    """Time the refusal of an oversize workbook by `run`, and the matching of many files that share one name."""
    directory = create_scratch_path("manifests")
    directory.mkdir(parents=True, exist_ok=True)
    workbook = openpyxl.Workbook()
    sheet = workbook.worksheets[0]
    sheet["A1"], sheet["A2"], sheet["XFD1048576"] = "file", "visit1", "x"
    workbook.save(directory / "oversize.xlsx")
    command = [sys.executable, "-m", "tellapart", "run", directory, "--out", directory / "study", "--manifest"]
    start_time, start_cpu_time = time.perf_counter(), sum(os.times()[2:4])
    process = subprocess.run([*command, directory / "oversize.xlsx"], capture_output=True, preexec_fn=limit_memory)
    if b"the limit is" not in process.stderr:
        raise RuntimeError(f"Expected a refusal, got {process.stderr!r}.")
    cpu_seconds = sum(os.times()[2:4]) - start_cpu_time
    yield "refuse a cell at XFD1048576, within 1.5 GB", time.perf_counter() - start_time, cpu_seconds
    for file_count in (2_000, 20_000):
        paths = [Path(f"P{number}/audio.wav") for number in range(file_count)]
        (directory / "manifest.csv").write_text("\n".join(["file", *map(str, paths)]))
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        match_count = len(read_manifest(directory / "manifest.csv").match_paths(paths))
        cpu_seconds = time.process_time() - start_cpu_time
        yield f"read and match {match_count:,} rows of `P*/audio.wav`", time.perf_counter() - start_time, cpu_seconds


def limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (1_500_000_000, 1_500_000_000))


def publish_manifests() -> None:
    publish("manifests", ["task", "seconds", "CPU seconds"], list(benchmark_manifests()))


def main() -> None:
    publish(
        "forms",
        ["encoding", "der", "against WAV", "ms out after an hour", "decoding, x real time"],
        list(benchmark_encodings()),
    )
    publish_manifests()
    rows = [benchmark_microphones(name, speaker_count) for speaker_count in (2, 3) for name in SETS_BY_BLEED_CONDITION]
    errors = ["der, mono mix", "der, two channels", "ratio", "der_strict, mono mix", "der_strict, two channels"]
    publish("microphones", ["bleed", "speakers", "recordings", *errors, "count right in the mix", "their ratio"], rows)
    publish_recorders()
    publish_alignment()
    publish("notebook", ["20 minutes as", "seconds", "CPU seconds"], list(benchmark_notebook()))


if __name__ == "__main__":
    main()

"""How often the acoustic fingerprint recognizes a converted copy, and how often it matches different audio."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from benchmarks.command import create_scratch_path, run_ffmpeg
from benchmarks.page import publish
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.features.audio_fingerprint import (
    MAX_DELAY_SECONDS,
    AudioFingerprint,
    compute_fingerprint,
    find_copy_offset,
)
from tellapart.records import SAMPLE_RATE, Audio, Track
from training.corpus import get_data_directory

CALL_COUNT = 20
CONVERSIONS = {
    "8 kHz mu-law": ("copy.wav", 0.0, ["-ar", "8000", "-c:a", "pcm_mulaw"]),
    "MP3, 16 kbit/s": ("copy.mp3", 0.0, ["-b:a", "16k"]),
    "AAC, 24 kbit/s": ("copy.m4a", 0.0, ["-b:a", "24k"]),
    "levels normalised": ("copy.wav", 0.0, ["-af", "dynaudnorm"]),
    "first 3.025 s cut off": ("copy.wav", 3.025, ["-ss", "3.025"]),
}
"""The file name, the true offset in seconds and the ffmpeg options of each conversion."""


def fingerprint_file(path: Path) -> AudioFingerprint:
    return compute_fingerprint(Mixdown([Track(path)]))


def convert_file(source: Path, destination: Path, options: Sequence[str]) -> Path:
    run_ffmpeg("-i", source, *options, destination)
    return destination


def count_recognized_copies(paths: Sequence[Path], directory: Path) -> Iterator[list[object]]:
    for name, (filename, true_offset, options) in CONVERSIONS.items():
        copies = (fingerprint_file(convert_file(path, directory / filename, options)) for path in paths)
        offsets = list(map(find_copy_offset, map(fingerprint_file, paths), copies))
        errors = [abs(offset - true_offset) for offset in offsets if offset is not None]
        yield [name, len(paths), sum(error <= MAX_DELAY_SECONDS for error in errors)]


def count_false_matches(paths: Sequence[Path], clip_seconds: int) -> list[object]:
    clips, clip_length = [], clip_seconds * SAMPLE_RATE
    for samples in (read_mono([Track(path)]) for path in paths):
        starts = range(0, len(samples) - clip_length, clip_length)[:8]
        clips += [
            compute_fingerprint(Mixdown(Audio(samples[start : start + clip_length], SAMPLE_RATE))) for start in starts
        ]
    offsets = [find_copy_offset(first, second) for first, second in combinations(clips, 2)]
    return [f"different audio, clips of {clip_seconds} s", len(offsets), sum(offset is not None for offset in offsets)]


def main() -> None:
    (directory := create_scratch_path("copies")).mkdir()
    sources = sorted((get_data_directory() / "calls" / "calls" / "audio").iterdir())[:CALL_COUNT]
    paths = [convert_file(path, directory / f"{path.stem}.wav", ["-t", "60", "-ar", "16000"]) for path in sources]
    rows = [*count_recognized_copies(paths, directory), *(count_false_matches(paths, seconds) for seconds in (3, 15))]
    publish("copies", ["", "pairs", "taken for copies"], rows)


if __name__ == "__main__":
    main()

"""`read_interval` returns the same samples as decoding from the start."""

import numpy as np
import pytest
import soundfile

from tellapart.audio import seek
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.records import SAMPLE_RATE, Track

SECONDS = 12
FFMPEG_OPTIONS = {
    "plain.wav": "-ar 44100 -ac 2",
    "variable.mp3": "-ar 44100 -q:a 4",
    "audio.m4a": "-ar 48000",
    "audio.opus": "",
    "audio.flac": "-ar 8000",
    "audio.wma": "-ar 44100",
    "audio.webm": "",
    "two-tracks.mov": "-filter_complex asplit[one][two];[two]areverse[back] -map [one] -map [back] -c:a pcm_s16le",
}


@pytest.fixture(scope="module")
def wav_path(example_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("seek") / "speech.wav"
    samples = read_mono([Track(example_directory / "audio" / "visit1.opus")])
    soundfile.write(path, samples[: SECONDS * SAMPLE_RATE], SAMPLE_RATE)
    return path


def assert_matches_full_decode(samples, tracks, start, end):
    """The tolerance is 2 ms, because containers round their timestamps."""
    start_index, tolerance = round(start * SAMPLE_RATE), SAMPLE_RATE // 500
    assert len(samples) == round((end - start) * SAMPLE_RATE)
    expected = read_mono(tracks)[start_index - tolerance : start_index + len(samples) + tolerance]
    assert np.correlate(expected, samples).max() > 0.9 * np.linalg.norm(expected) * np.linalg.norm(samples) > 0


@pytest.mark.parametrize("filename", FFMPEG_OPTIONS)
def test_read_interval_seeks_without_decoding_from_start(filename, wav_path, run_ffmpeg, tmp_path, monkeypatch):
    tracks = [Track(run_ffmpeg("-i", wav_path, *FFMPEG_OPTIONS[filename].split(), tmp_path / filename))]
    monkeypatch.delattr(seek, "Mixdown")
    assert_matches_full_decode(seek.read_interval(tracks, 8.5, 11), tracks, 8.5, 11)


def test_read_interval_applies_track_offsets(wav_path):
    tracks = [Track(wav_path), Track(wav_path, offset=SECONDS), Track(wav_path, offset=3)]
    assert_matches_full_decode(seek.read_interval(tracks, 10, 16), tracks, 10, 16)


@pytest.mark.parametrize("filename", ["variable.mp3", "audio.opus"])
@pytest.mark.parametrize("start", [2.5, 9])
def test_read_interval_is_aligned_in_damaged_file(filename, start, wav_path, run_ffmpeg, tmp_path):
    path = run_ffmpeg("-i", wav_path, *FFMPEG_OPTIONS[filename].split(), tmp_path / filename)
    content = bytearray(path.read_bytes())
    content[len(content) // 4 : len(content) // 3] = bytes(len(content) // 3 - len(content) // 4)
    path.write_bytes(content)
    audio = Mixdown(tracks := [Track(path)])
    audio.measure_duration()
    damaged_spans = audio.channels.get_damaged_spans().tolist()
    assert damaged_spans
    assert_matches_full_decode(
        seek.read_interval(tracks, start, start + 2.5, damaged_spans), tracks, start, start + 2.5
    )

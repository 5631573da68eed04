"""The bandwidth of telephone audio is that of the line, whatever the decoder adds above it."""

import numpy as np
import pytest
import soxr

import tellapart
from tellapart import Audio, Turn
from tellapart.audio.mixdown import read_mono
from tellapart.records import SAMPLE_RATE, Track
from tests.measures.signals import synthesize_vowel

TURNS = [Turn(1, 5, "doctor")]


@pytest.fixture(scope="module")
def speech(example_directory):
    return read_mono([Track(example_directory / "audio/visit1.opus")])[: 6 * SAMPLE_RATE]


def test_narrowband_opus_has_telephone_bandwidth(example_directory, run_ffmpeg, tmp_path):
    options = ("-t", 6, "-ar", 8000, "-b:a", "16k", "-application", "voip")
    path = run_ffmpeg("-i", example_directory / "audio/visit1.opus", *options, tmp_path / "call.opus")
    [row] = tellapart.measure(path, TURNS, jobs=1)
    assert row["bandwidth"] == 4000


def test_real_call_withholds_cpps_and_formants(data_directory):
    pytest.importorskip("parselmouth")
    samples = read_mono([Track(data_directory / "calls/clinic/audio/call001.opus")])
    [row] = tellapart.measure(Audio(samples[: 16 * SAMPLE_RATE], SAMPLE_RATE), [Turn(10.5, 15.7, "caller")], jobs=1)
    assert np.isnan([row["cpps"], row["f1"]]).all()
    assert "bandwidth under 4500 Hz" in row["missing"]


def test_recording_at_10_khz_keeps_its_bandwidth(speech):
    [row] = tellapart.measure(Audio(soxr.resample(speech, SAMPLE_RATE, 10_000), 10_000), TURNS, jobs=1)
    assert row["bandwidth"] == pytest.approx(5000, abs=200)


@pytest.mark.parametrize("f0_hz", [100, 125, 200])
def test_harmonics_symmetric_about_4_khz_are_not_images(f0_hz):
    audio = Audio(np.pad(synthesize_vowel(1.5, f0_hz), SAMPLE_RATE // 2), SAMPLE_RATE)
    [row] = tellapart.measure(audio, [Turn(0.5, 2, "a")], task="vowel", jobs=1)
    assert row["bandwidth"] > 4500

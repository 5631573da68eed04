import numpy as np
import parselmouth
import pytest

from tellapart.audio.mixdown import read_mono
from tellapart.features.pitch import estimate_pitch
from tellapart.records import SAMPLE_RATE, Track


def synthesize_harmonics(f0_hz, first_harmonic=1):
    times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    return sum(np.sin(2 * np.pi * f0_hz * n * times) / n for n in range(first_harmonic, 12)).astype(np.float32) / 10


@pytest.mark.parametrize("f0_hz", [65, 110, 233, 410, 580])
@pytest.mark.parametrize("first_harmonic", [1, 2])
def test_f0_is_estimated_with_a_missing_fundamental(f0_hz, first_harmonic):
    assert estimate_pitch(synthesize_harmonics(f0_hz, first_harmonic))[5:-5] == pytest.approx(f0_hz, rel=0.01)


def test_noise_and_silence_are_unvoiced():
    assert not estimate_pitch(np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE).astype(np.float32)).any()
    assert not estimate_pitch(np.zeros(SAMPLE_RATE, np.float32)).any()


@pytest.mark.parametrize("samples", [0, 159, 160, 1000])
def test_output_has_one_value_per_complete_frame(samples):
    assert len(estimate_pitch(synthesize_harmonics(100)[:samples])) == samples // 160


def test_f0_matches_praat_on_speech(example_directory):
    samples = read_mono([Track(example_directory / "audio/visit1.opus")])[: 15 * SAMPLE_RATE]
    estimated, track = estimate_pitch(samples), parselmouth.Sound(samples, SAMPLE_RATE).to_pitch(0.01, 60, 600)
    praat = np.nan_to_num([track.get_value_at_time((frame + 0.5) / 100) for frame in range(len(estimated))])
    is_voiced = (estimated > 0) & (praat > 0)
    assert np.mean((estimated > 0) == (praat > 0)) > 0.88
    assert np.mean(np.abs(estimated[is_voiced] / praat[is_voiced] - 1) < 0.05) > 0.9

import numpy as np
import pytest
from pytest import approx

from tellapart.audio.mixdown import Mixdown
from tellapart.features.pitch import estimate_pitch
from tellapart.measures.prosody import stream_prosody, synthesize_prosody
from tellapart.records import SAMPLE_RATE, Audio
from tests.measures.signals import synthesize_vowel


def compute_spectrum(samples):
    magnitudes = np.abs(
        np.fft.rfft(samples[SAMPLE_RATE // 4 : -SAMPLE_RATE // 4] * np.hanning(len(samples) - SAMPLE_RATE // 2))
    )
    return magnitudes / np.linalg.norm(magnitudes)


def test_pitch_and_amplitude_are_preserved():
    low, high = synthesize_prosody(np.r_[synthesize_vowel(1, 110), synthesize_vowel(1, 220) / 4]).reshape(2, -1)[
        :, 2000:-2000
    ]
    assert (np.median(estimate_pitch(low)), np.median(estimate_pitch(high))) == approx((110, 220), rel=0.01)
    assert (low.std(), high.std()) == approx((0.1, 0.025), rel=0.1)


def test_different_vowels_give_same_tone():
    open_vowel, close_vowel = synthesize_vowel(1), synthesize_vowel(1, formants_hz=(280, 2250, 3000, 3500, 4500))
    assert compute_spectrum(open_vowel) @ compute_spectrum(close_vowel) < 0.7
    assert compute_spectrum(synthesize_prosody(open_vowel)) @ compute_spectrum(synthesize_prosody(close_vowel)) > 0.99


@pytest.mark.parametrize("sample_count", [0, 1, 159, 161, 1000, 16_001])
def test_tone_keeps_length_and_does_not_clip(sample_count):
    tone = synthesize_prosody(np.clip(20 * synthesize_vowel(2)[:sample_count], -1, 1))
    assert (len(tone), tone.dtype) == (sample_count, np.float32)
    assert np.all(np.abs(tone) <= 1.0001)


def test_unvoiced_input_gives_silence():
    assert not synthesize_prosody(
        np.diff(np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE)).astype(np.float32)
    ).any()


def test_turns_keep_source_times():
    tone = np.concatenate(
        list(stream_prosody(Mixdown(Audio(synthesize_vowel(4), SAMPLE_RATE)), np.array([[1.0, 2.0], [3.0, 9.0]]), 4.0))
    )
    assert tone.reshape(4, SAMPLE_RATE).std(1) == approx([0, 0.1, 0, 0.1], rel=0.12)

"""The fingerprint finds copies, and nothing else."""

from itertools import combinations

import numpy as np
import pytest

from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.features.audio_fingerprint import AudioFingerprint, compute_fingerprint, find_copy_offset
from tellapart.records import SAMPLE_RATE, Audio, Track


def fingerprint_samples(samples):
    return compute_fingerprint(Mixdown(Audio(samples.astype(np.float32), SAMPLE_RATE)))


@pytest.fixture(scope="module")
def speech(example_directory):
    return read_mono([Track(example_directory / "audio" / "visit1.opus")])


@pytest.mark.parametrize("start", [0, 3.025, 20])
def test_offset_of_quieter_noisy_excerpt_is_found(speech, start):
    excerpt = speech[int(start * SAMPLE_RATE) :][: 25 * SAMPLE_RATE] / 4
    noise = np.random.default_rng(0).normal(0, excerpt.std() / 30, len(excerpt))
    original = AudioFingerprint.from_bytes(fingerprint_samples(speech).to_bytes())
    assert find_copy_offset(original, fingerprint_samples(excerpt + noise)) == pytest.approx(start, abs=0.03)


def test_other_speech_of_same_speakers_is_no_copy(speech):
    clips = [fingerprint_samples(clip) for clip in speech[: 60 * SAMPLE_RATE].reshape(20, -1)]
    assert {find_copy_offset(first, second) for first, second in combinations(clips, 2)} == {None}


@pytest.mark.parametrize("sample_count", [100, 5 * SAMPLE_RATE])
def test_silence_is_no_copy(sample_count):
    silence = fingerprint_samples(np.zeros(sample_count))
    assert find_copy_offset(silence, silence) is None

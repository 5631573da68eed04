"""Single-speaker speech from which the tests build conversations."""

from functools import cache

import pytest
import soundfile
import soxr

from tellapart import timeline
from tellapart.audio.mixdown import read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.records import SAMPLE_RATE, Diarization, Track
from training.corpus import SPEECH_RMS, detect_speech


def extract_speech(samples, spans):
    speech = samples[timeline.spans_to_mask(spans, len(samples), SAMPLE_RATE)]
    return speech * SPEECH_RMS / speech.std()


@pytest.fixture(scope="session")
def load_speech(data_directory):
    """Returns a LibriSpeech reader's speech without pauses."""

    @cache
    def load(speaker_id):
        samples, rate = soundfile.read(min((data_directory / "voices/dev" / speaker_id).iterdir()), dtype="float32")
        samples = soxr.resample(samples, rate, SAMPLE_RATE)
        return extract_speech(samples, detect_speech(samples))

    return load


@pytest.fixture(scope="session")
def load_synthetic_speech(example_directory):
    """Returns the non-overlapped speech of a speaker of the bundled example."""

    @cache
    def load(speaker_id):
        recording = {"doctor-1": "visit1", "patient-2": "visit1", "patient-3": "visit2", "patient-4": "visit3"}[
            speaker_id
        ]
        reference = Diarization(read_annotation(example_directory / f"reference/{recording}.rttm"), 0)
        samples = read_mono([Track(example_directory / f"audio/{recording}.opus")])
        return extract_speech(samples, reference.alone(speaker_id))

    return load

import numpy as np
import pytest

from tellapart.audio.mixdown import Mixdown, extract_spans
from tellapart.formats.annotations import read_annotation
from tellapart.records import SAMPLE_RATE, Diarization, Track


@pytest.fixture(scope="session")
def speech(example_directory):
    """12 s of solo speech of each of the example's first two speakers, at equal RMS: (2, samples)."""
    reference = Diarization(read_annotation(example_directory / "reference/visit1.rttm"), seconds=0)
    audio = Mixdown([Track(example_directory / "audio/visit1.opus")])
    signals = (np.concatenate(list(extract_spans(audio, reference.alone(name)))) for name in reference.speakers[:2])
    return np.array([np.resize(samples, 12 * SAMPLE_RATE) * (0.05 / samples.std()) for samples in signals], np.float32)

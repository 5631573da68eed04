"""Single-speaker training examples for `train`, extracted from an unlabelled recording."""

import numpy as np

from tellapart.diarization.classic.frontend import STEP_SECONDS, HalfFloats, SpeechSteps
from tellapart.diarization.classic.speakers import SpeakerClusterer
from tellapart.records import AudioStream, SpeakerRange
from tellapart.speech_models import ivector

EXAMPLE_SECONDS = 2.0
"""Equal to the length of the windows that the trained model will embed."""

_SPEAKER_RANGE = SpeakerRange(1, 4)


def extract_training_examples(audio: AudioStream, max_example_count: int) -> list[HalfFloats]:
    """Return evenly spaced MFCCs (examples, frames, 20) for each speaker that the built-in model finds."""
    steps = SpeechSteps.from_audio(audio, ivector.load_extractor())
    example_steps = round(EXAMPLE_SECONDS / STEP_SECONDS)
    if not steps:
        return []
    labels, _ = SpeakerClusterer(steps).select_speakers(_SPEAKER_RANGE)
    examples, speaker_count = [], labels.max() + 1
    for label in range(speaker_count):
        step_indices = np.flatnonzero(labels == label)
        if example_count := min(len(step_indices) // example_steps, max_example_count // speaker_count):
            starts = np.arange(example_count) * len(step_indices) // example_count
            mfcc = steps.mfcc[step_indices[starts[:, None] + np.arange(example_steps)]]
            examples.append(mfcc.reshape(example_count, -1, steps.mfcc.shape[2]))
    return examples

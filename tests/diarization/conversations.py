"""Builds test conversations and scores their diarizations."""

from itertools import cycle

import numpy as np
import soxr
from scipy.signal import butter, sosfilt

import tellapart
from tellapart import Audio, timeline
from tellapart.records import SAMPLE_RATE


def simulate_conversation(voices, turn_ranges, gap_range, seconds, noise_rms=3e-4):
    """Simulate alternating turns of `voices` from `turn_ranges`. Return the samples and each speaker's spans."""
    rng = np.random.default_rng(1)
    samples = rng.normal(0, noise_rms, (seconds + 30) * SAMPLE_RATE).astype(np.float32)
    spans, offsets, start = [[] for _ in voices], [0] * len(voices), 0.5
    speakers = cycle(range(len(voices)))
    while start <= seconds:
        speaker = next(speakers)
        indices = np.arange(int(rng.uniform(*turn_ranges[speaker]) * SAMPLE_RATE))
        fade = np.minimum(1, np.minimum(indices, indices[::-1]) / 320)
        samples[int(start * SAMPLE_RATE) + indices] += (
            voices[speaker].take(offsets[speaker] + indices, mode="wrap") * fade
        )
        spans[speaker].append((start, start + len(indices) / SAMPLE_RATE))
        offsets[speaker] += len(indices)
        start += len(indices) / SAMPLE_RATE + rng.uniform(*gap_range)
    return samples[: int(start * SAMPLE_RATE)], [np.array(speaker_spans) for speaker_spans in spans]


def apply_telephone_band(samples):
    """Return `samples` band-passed to 300-3400 Hz, at 8 kHz."""
    sections = butter(4, [300, 3400], "bandpass", fs=SAMPLE_RATE, output="sos")
    return soxr.resample(sosfilt(sections, samples), SAMPLE_RATE, 8000)


def compute_coverage(spans, reference):
    """Return the fraction of `reference` that `spans` cover."""
    return timeline.sum_durations(timeline.intersect(spans, reference)) / timeline.sum_durations(reference)


def compute_recalls(diarization, references):
    """Assert the speaker count, and return each speaker's recall, pairing speakers by order of first appearance."""
    assert len(diarization.speakers) == len(references)
    pairs = zip(diarization.speakers, references, strict=True)
    return [compute_coverage(diarization.spans(speaker), reference) for speaker, reference in pairs]


def diarize_samples(samples, rate=SAMPLE_RATE, **options):
    return tellapart.diarize(Audio(samples.astype(np.float32), rate), **options)

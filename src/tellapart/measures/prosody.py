"""Delexicalised speech: a tone of fixed timbre that keeps only the F0 and amplitude contours."""

from collections.abc import Iterator

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import extract_spans
from tellapart.features.levels import compute_frame_power
from tellapart.features.pitch import HOP_SAMPLES, apply_median_filter, estimate_pitch
from tellapart.measures.sampling import split_spans
from tellapart.records import SAMPLE_RATE, AudioStream, Floats
from tellapart.timeline import Spans

_SMOOTHING_KERNEL = np.hanning(11)[1:-1] / 5  # removes the fast amplitude changes that distinguish consonants
_MEDIAN_FILTER_FRAMES = 9  # removes brief octave errors
_HARMONICS = np.arange(1, 7)  # enough for small loudspeakers to reproduce a low F0
_PHASES = np.linspace(0, 2 * np.pi, 4096, endpoint=False)
_WAVETABLE = (_HARMONICS**-1.5 @ np.sin(np.outer(_HARMONICS, _PHASES))).astype(np.float32)
_MAX_BLOCK_SECONDS = 60


def _smooth_contour(contour: Floats) -> Floats:
    return np.convolve(contour, _SMOOTHING_KERNEL)[len(_SMOOTHING_KERNEL) // 2 :][: len(contour)].astype(np.float32)


def synthesize_prosody(samples: Floats) -> Floats:
    """Return a tone with the length, F0 and amplitude of 16 kHz `samples`; it is silent where they are unvoiced."""
    f0_hz = estimate_pitch(samples)
    if not (voiced := f0_hz > 0).any():
        return np.zeros(len(samples), np.float32)
    frame_centers, indices = (np.arange(len(f0_hz)) + 0.5) * HOP_SAMPLES, np.arange(len(samples))
    frequency = np.interp(indices, frame_centers[voiced], apply_median_filter(f0_hz[voiced], _MEDIAN_FILTER_FRAMES))
    amplitude = _smooth_contour(np.sqrt(compute_frame_power(samples)) * voiced) / _WAVETABLE.std()
    envelope = np.interp(indices, np.r_[0, frame_centers, len(samples)], np.pad(amplitude, 1))
    tone = _WAVETABLE[(np.cumsum(frequency / SAMPLE_RATE) * len(_WAVETABLE)).astype(np.int64) % len(_WAVETABLE)]
    return np.asarray(np.minimum(envelope, 1 / _WAVETABLE.max()) * tone, np.float32)


def stream_prosody(audio: AudioStream, spans: Spans, seconds: float) -> Iterator[Floats]:
    """Yield blocks that last `seconds` in total: the tone of each of `spans` at its source time, silence elsewhere."""
    segments = split_spans(timeline.intersect(spans, (0, seconds)), _MAX_BLOCK_SECONDS)
    starts = timeline.seconds_to_index(segments[:, 0], SAMPLE_RATE).tolist()
    position = 0
    for start, samples in zip(starts, extract_spans(audio, segments), strict=True):
        yield from _generate_zeros(start - position)
        yield synthesize_prosody(samples)
        position = start + len(samples)
    yield from _generate_zeros(int(timeline.seconds_to_index(seconds, SAMPLE_RATE)) - position)


def _generate_zeros(sample_count: int) -> Iterator[Floats]:
    for remaining_count in range(sample_count, 0, -_MAX_BLOCK_SECONDS * SAMPLE_RATE):
        yield np.zeros(min(remaining_count, _MAX_BLOCK_SECONDS * SAMPLE_RATE), np.float32)

"""Blind separation of two speakers in audio of any length."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from tellapart.audio.mixdown import Mixdown, downmix_blocks
from tellapart.audio.streams import rechunk_blocks, resample_blocks
from tellapart.overlap.permutation import compute_speech_mean, order_sources
from tellapart.parallel.threads import map_in_threads
from tellapart.records import SAMPLE_RATE, AudioStream, Floats
from tellapart.speech_models.separator import compute_speaker_profile, separate_clip

_CHUNK_HOP_SAMPLES = 5 * SAMPLE_RATE // 2
_CROSSFADE_SAMPLES = SAMPLE_RATE // 2
_MAX_SINGLE_PASS_CHUNKS = 2
_MAX_SAMPLED_CHUNKS = 16
_AUGMENTATION_SPEED = 1.12
_MAX_AMPLITUDE = 1 - 2**-15


def _iter_chunks(audio: AudioStream) -> Iterator[Floats]:
    """Yield chunks of 2 to 4 s, or all of a shorter `audio`. Consecutive chunks share `_CROSSFADE_SAMPLES`."""
    buffer = np.zeros(0, np.float32)
    for block in audio.iter_blocks():
        buffer = np.concatenate([buffer, block])
        while len(buffer) > 1.5 * _CHUNK_HOP_SAMPLES + _CROSSFADE_SAMPLES:
            yield buffer[: _CHUNK_HOP_SAMPLES + _CROSSFADE_SAMPLES]
            buffer = buffer[_CHUNK_HOP_SAMPLES:]
    yield buffer


def _sample_chunks(audio: AudioStream) -> list[Floats]:
    """Return at most `_MAX_SAMPLED_CHUNKS` chunks: the loudest of each of as many equal periods."""
    candidates: list[Floats] = []
    stride = 1
    for index, chunk in enumerate(_iter_chunks(audio)):
        if index == stride * _MAX_SAMPLED_CHUNKS:
            stride *= 2
            candidates = [max(pair, key=np.std) for pair in zip(candidates[::2], candidates[1::2], strict=True)]
        candidates.append(max(candidates.pop(), chunk, key=np.std) if index % stride else chunk)
    return candidates


def _crossfade_chunks(chunks: Iterable[Floats]) -> Iterator[Floats]:
    ramp, tail = np.linspace(0, 1, _CROSSFADE_SAMPLES, dtype=np.float32), None
    for chunk in chunks:
        if tail is not None:
            chunk[:, :_CROSSFADE_SAMPLES] = tail + ramp * (chunk[:, :_CROSSFADE_SAMPLES] - tail)
        yield chunk[:, :-_CROSSFADE_SAMPLES]
        tail = chunk[:, -_CROSSFADE_SAMPLES:]
    if tail is not None:
        yield tail


def _resample(samples: Floats, input_rate: float, output_rate: float) -> Floats:
    return np.asarray(soxr.resample(samples.T, input_rate, output_rate, "MQ").T)


def _separate_short_clip(clip: Floats) -> Floats:
    """Average a blind pass and a pass that its sources guide, on a faster copy, as errors differ with the pitch."""
    first, faster_rate = separate_clip(clip), SAMPLE_RATE * _AUGMENTATION_SPEED
    faster_clip, *faster_sources = _resample(np.pad([clip, *first], ((0, 0), (0, 4))), faster_rate, SAMPLE_RATE)
    profiles = np.array([compute_speaker_profile(source) for source in faster_sources])
    second = _resample(separate_clip(faster_clip, profiles), SAMPLE_RATE, faster_rate)[:, : len(clip)]
    is_same_order = (first[0] - first[1]) @ (second[0] - second[1]) > 0
    return np.asarray((first + (second if is_same_order else second[::-1])) / 2)


def _estimate_profiles(chunks: list[Floats], thread_count: int) -> Floats:
    """Return both speakers' profiles, from a blind separation of `chunks`."""
    sources = order_sources(list(map_in_threads(separate_clip, chunks, thread_count)), compute_speech_mean(chunks))
    return np.array([compute_speaker_profile(source) for source in np.hstack(sources)])


def separate_sources(audio: AudioStream, thread_count: int) -> Iterable[Floats]:
    """Return blocks (2, samples) at 16 kHz. Each speaker stays in the same row throughout."""
    sampled_chunks = _sample_chunks(audio)
    if len(sampled_chunks) <= _MAX_SINGLE_PASS_CHUNKS:
        return [_separate_short_clip(np.concatenate(list(audio.iter_blocks())))]
    profiles = _estimate_profiles([chunk[:_CHUNK_HOP_SAMPLES] for chunk in sampled_chunks], thread_count)
    return _crossfade_chunks(
        map_in_threads(lambda chunk: separate_clip(chunk, profiles), _iter_chunks(audio), thread_count)
    )


def _enforce_mixture_consistency(mixture: Floats, sources: Floats, hop_samples: int) -> Floats:
    """Add the residual of `mixture` (noise and the band above 8 kHz) to `sources`, in proportion to their energy."""
    sources = np.pad(sources, ((0, 0), (0, max(0, len(mixture) - sources.shape[1]))))[:, : len(mixture)]
    residual, starts = mixture - sources.sum(0), np.arange(0, len(mixture), hop_samples)
    energy = np.add.reduceat(np.square(sources) + np.square(residual), starts, 1) + 1e-30
    fractions = np.interp(np.arange(len(mixture)), starts + hop_samples / 2, energy[0] / energy.sum(0))
    limit = np.maximum(_MAX_AMPLITUDE, np.abs(mixture) / 2)
    first = (sources[0] + residual * fractions).clip(np.maximum(mixture, 0) - limit, np.minimum(mixture, 0) + limit)
    return np.array([first, mixture - first], np.float32)


def separate_at_source_rate(audio: Mixdown, thread_count: int) -> Iterator[Floats]:
    """Yield blocks (2, samples) that sum to the mono mix at the source's rate and stay within full scale."""
    rate, blocks = audio.channels.rate, audio.channels.iter_blocks()
    is_mono = audio.channels.channel_count == 1
    mono_blocks = (block[0] for block in blocks) if is_mono else (mix for _, mix in downmix_blocks(blocks))
    separated = separate_sources(audio, thread_count)
    source_blocks = rechunk_blocks(resample_blocks(separated, SAMPLE_RATE, rate), 10 * rate)
    for mixture in rechunk_blocks(mono_blocks, 10 * rate):
        yield _enforce_mixture_consistency(mixture, next(source_blocks, np.zeros((2, 0), np.float32)), rate // 100)

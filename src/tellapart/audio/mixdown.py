"""Downmix a recording to mono at `SAMPLE_RATE`, correcting DC offset and inverted polarity."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.audio.channels import AudioSource, MultichannelStream
from tellapart.audio.streams import BlockCache, resample_blocks
from tellapart.features.levels import LevelMeter
from tellapart.records import SAMPLE_RATE, Audio, AudioStream, Floats

_DC_OFFSET_THRESHOLD = 0.05  # a mean above this fraction of the RMS is a DC offset
_INVERTED_POLARITY_CORRELATION = -0.3  # a lower correlation with the loudest channel means inverted polarity
_COMB_PEAK_HZ = 2_000  # the first peak of the comb filter through which channel power is measured


def _remove_dc_offset(block: Floats) -> Floats:
    """Subtract the DC offset from a block (channels, samples). Channels without one are unchanged."""
    mean = block.mean(1)
    power = np.einsum("ij,ij->i", block, block) / block.shape[1]
    offset = np.where(np.square(mean) > _DC_OFFSET_THRESHOLD**2 * power, mean, np.float32(0))
    return block - offset[:, None] if offset.any() else block


def downmix_blocks(blocks: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
    """Yield each block (channels, samples) without DC offset, and its mono mix with polarity corrected."""
    gram_matrix = np.zeros(())
    for block in map(_remove_dc_offset, blocks):
        if len(block) == 1:
            yield block, block[0]
            continue
        gram_matrix = gram_matrix + block @ block.T
        energy = gram_matrix.diagonal()
        loudest = energy.argmax()
        is_inverted = gram_matrix[loudest] < _INVERTED_POLARITY_CORRELATION * np.sqrt(energy * energy[loudest])
        yield block, (np.where(is_inverted, -1, 1) / len(block)).astype(np.float32) @ block


def _compute_frame_powers(block: Floats, rate: int) -> Floats:
    """Return the power (channels, frames) after a comb filter, which suppresses mains hum and rumble."""
    delay = round(rate / _COMB_PEAK_HZ / 2)
    frame_starts = np.arange(0, block.shape[1] - delay, rate / timeline.FRAME_RATE).astype(int)
    filtered = block[:, delay:] - block[:, :-delay]
    powers: Floats = np.add.reduceat(np.square(filtered, out=filtered), frame_starts, axis=1)
    return powers


class Mixdown:
    """The `AudioStream` of a source, or of its channel at index `channel`. The level is not normalized.

    `cache_capacity` raises the number of samples that are kept in memory between passes.
    """

    def __init__(self, source: AudioSource, channel: int | None = None, *, cache_capacity: int = 0) -> None:
        self.channels = MultichannelStream(source)
        self._channel = channel
        self._cache = BlockCache(cache_capacity)
        self._levels: Floats | None = None
        self._powers: Floats | None = np.zeros((1, 0), np.float32) if self.channels.channel_count == 1 else None

    def iter_blocks(self) -> Iterator[Floats]:
        """Yield consecutive read-only blocks of about 10 s."""
        return self._cache.iter_blocks(self._iter_resampled)

    def get_frame_levels(self) -> Floats:
        """Return the level of each frame in dBFS. The first complete pass of `iter_blocks` computes them."""
        if self._levels is None:
            deque(self.iter_blocks(), maxlen=0)
        assert self._levels is not None
        return self._levels

    def read_source_interval(self, start: float, end: float) -> Audio:
        """Return the mono samples from `start` to `end` seconds, at the source's sample rate."""
        first, stop = timeline.seconds_to_index((start, end), self.channels.rate).tolist()
        parts, offset = [], 0
        for block in self._iter_mono():
            parts.append(block[max(0, first - offset) : stop - offset].copy())
            if (offset := offset + len(block)) >= stop:
                break
        return Audio(np.concatenate(parts), self.channels.rate)

    def measure_duration(self) -> float:
        """Return the exact duration in seconds."""
        return sum(len(block) for block in self._iter_mono()) / self.channels.rate

    def get_channel_powers(self) -> Floats:
        """Return the power of each channel in each frame, (channels, frames). A mono source has zero frames."""
        if self._powers is None:
            deque(self._iter_mono(), maxlen=0)
        assert self._powers is not None
        return self._powers

    def iter_channel_blocks(self, channel_indices: Sequence[int]) -> Iterator[Floats]:
        """Yield blocks (channels, samples) of the given channels at `SAMPLE_RATE`, unmixed."""
        blocks = (block[list(channel_indices)] for block in self.channels.iter_blocks())
        return resample_blocks(blocks, self.channels.rate, SAMPLE_RATE)

    def _iter_resampled(self) -> Iterator[Floats]:
        meter = LevelMeter() if self._levels is None else None
        for block in resample_blocks(self._iter_mono(), self.channels.rate, SAMPLE_RATE):
            if meter:
                meter.push(block)
            yield block
        if meter:
            self._levels = meter.get_levels()

    def _iter_mono(self) -> Iterator[Floats]:
        powers = [np.zeros((self.channels.channel_count, 0), np.float32)]
        for block, mix in downmix_blocks(self.channels.iter_blocks()):
            if self._powers is None:
                powers.append(_compute_frame_powers(block, self.channels.rate))
            yield mix if self._channel is None else block[self._channel].copy()
        if self._powers is None:
            self._powers = np.hstack(powers)


def read_mono(source: AudioSource) -> Floats:
    """Decode a whole source into memory, mono at `SAMPLE_RATE`. Use it only for short audio."""
    return np.concatenate(list(Mixdown(source).iter_blocks()))


def extract_spans(audio: AudioStream, spans: ArrayLike) -> Iterator[Floats]:
    """Yield the samples of each (start, end) in one pass. `spans` is sorted by start; it may overlap or overrun."""
    blocks = audio.iter_blocks()
    buffer: deque[tuple[int, Floats]] = deque()
    position = 0
    for start, end in np.maximum(timeline.seconds_to_index(spans, SAMPLE_RATE), 0).reshape(-1, 2).tolist():
        while position < end and (block := next(blocks, None)) is not None:
            buffer.append((position, block))
            position += len(block)
            while buffer and buffer[0][0] + len(buffer[0][1]) <= start:
                buffer.popleft()
        parts = [block[max(0, start - offset) : max(0, end - offset)] for offset, block in buffer]
        yield np.concatenate([np.zeros(0, np.float32), *parts])

"""Operations on iterators of sample blocks. Time is the last axis of each block."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, zip_longest

import numpy as np
import soxr

from tellapart.records import Floats

_MAX_CACHED_SAMPLES = 20_000_000  # 80 MB; longer audio is decoded again, because speech is never spilled to disk
_SILENCE_BLOCK_SIZE = 1 << 16


class BlockCache:
    """An in-memory cache for a stream of up to `_MAX_CACHED_SAMPLES` samples, or of `capacity` if that is more."""

    def __init__(self, capacity: int = 0) -> None:
        self._capacity = max(capacity, _MAX_CACHED_SAMPLES)
        self._blocks: list[Floats] | None = None

    def iter_blocks(self, open_stream: Callable[[], Iterator[Floats]]) -> Iterator[Floats]:
        """Yield read-only blocks from the cache, or from `open_stream()` on a cache miss."""
        if self._blocks is not None:
            yield from self._blocks
            return
        blocks, sample_count = [], 0
        for block in open_stream():
            block.flags.writeable = False
            sample_count += block.size
            blocks.append(block)
            if sample_count > self._capacity:
                blocks.clear()
            yield block
        self._blocks = blocks or None


def resample_blocks(blocks: Iterable[Floats], rate: float, target_rate: int) -> Iterator[Floats]:
    """Resample from `rate` to `target_rate`, with no delay."""
    if rate == target_rate:
        yield from blocks
        return
    resampler = None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(rate, target_rate, len(block) if block.ndim > 1 else 1)
        yield resampler.resample_chunk(np.ascontiguousarray(block.T)).T
    if resampler:
        yield resampler.resample_chunk(np.ascontiguousarray(block.T[:0]), last=True).T


def rechunk_blocks(blocks: Iterable[Floats], block_size: int) -> Iterator[Floats]:
    """Yield the same signal in blocks of `block_size` samples. The last block may be shorter."""
    buffer: list[Floats] = []
    buffered_count = 0
    for block in blocks:
        buffer.append(block)
        buffered_count += block.shape[-1]
        if buffered_count >= block_size:
            samples = np.concatenate(buffer, -1) if len(buffer) > 1 else block
            stop = buffered_count - buffered_count % block_size
            yield from (samples[..., start : start + block_size] for start in range(0, stop, block_size))
            buffered_count -= stop
            buffer = [samples[..., stop:]] if buffered_count else []
    if buffered_count:
        yield np.concatenate(buffer, -1)


def stack_channels(
    streams: Sequence[Iterable[Floats]], channel_counts: Sequence[int], block_size: int
) -> Iterator[Floats]:
    """Concatenate `streams` along the channel axis. Streams that end early are zero-padded."""
    if len(streams) == 1:
        yield from streams[0]
        return
    for blocks in zip_longest(*(rechunk_blocks(stream, block_size) for stream in streams)):
        sample_count = max(block.shape[1] for block in blocks if block is not None)
        stacked = np.zeros((sum(channel_counts), sample_count), np.float32)
        for block, first_channel in zip(blocks, accumulate(channel_counts, initial=0), strict=False):
            if block is not None:
                stacked[first_channel : first_channel + len(block), : block.shape[1]] = block
        yield stacked


def generate_silence(sample_count: int, channel_count: int) -> Iterator[Floats]:
    """Yield blocks (channels, samples) of zeros, `sample_count` samples in total."""
    for start in range(0, sample_count, _SILENCE_BLOCK_SIZE):
        yield np.zeros((channel_count, min(_SILENCE_BLOCK_SIZE, sample_count - start)), np.float32)

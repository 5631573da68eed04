"""A block decoder for all audio and video formats. Memory use is independent of the duration."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from tellapart import timeline
from tellapart.audio import limits
from tellapart.audio.arrays import convert_to_float
from tellapart.audio.container import (
    create_decode_error,
    get_declared_seconds,
    list_audio_streams,
    open_audio_stream,
    read_start_seconds,
)
from tellapart.audio.duplicates import compute_envelope, is_redundant
from tellapart.audio.recovery import get_frame_format, recover_frames
from tellapart.audio.streams import generate_silence, resample_blocks, stack_channels
from tellapart.records import Floats

DamagedSpans = list[tuple[float, float]]

_SAMPLES_PER_BLOCK = 1 << 18  # over all channels
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_MAX_AMPLITUDE = 2.0**32  # exceeds every full scale that float files use
_INVALID_SAMPLE_MARGIN_SECONDS = 0.005  # muted on each side of an invalid sample
_DAMAGE_MARGIN_SECONDS = 0.1  # reported on each side of a gap, where the audio may be distorted
_MAX_PRIMING_SECONDS = 0.25
_MAX_SHORTFALL_SECONDS = 2.0  # an intact file may be this much shorter than it declares


@dataclass(frozen=True)
class AudioInfo:
    """The properties of a file according to its header."""

    rate: int
    channel_count: int
    seconds: float
    """Declared or estimated, and possibly wrong. `measure_duration` is exact."""
    is_high_resolution: bool
    """Whether the audio is lossless with more than 16 bits per sample."""
    has_declared_duration: bool
    """Whether `seconds` is declared by the header rather than estimated."""


@dataclass(frozen=True)
class StreamInfo:
    """One audio stream of a file. `offset` is its start in seconds, negative if it starts with priming samples."""

    index: int
    info: AudioInfo
    offset: float


def _read_stream_header(path: Path, container: InputContainer, stream: AudioStream) -> AudioInfo:
    context = stream.codec_context
    if not context.rate or not context.format:
        raise create_decode_error(path, "its header is damaged")
    limits.validate_format(path, context.rate, context.channels)
    declared_seconds = get_declared_seconds(stream)
    seconds = declared_seconds or max(0, container.duration or 0) / av.time_base
    if (container.size or 0) * 8 > limits.MIN_BIT_RATE * seconds:  # otherwise the declared duration is impossible
        limits.validate_duration(path, seconds)
    is_high_resolution = context.codec.lossless and context.format.bits > 16
    return AudioInfo(context.rate, context.channels, seconds, is_high_resolution, bool(declared_seconds))


def _read_streams(path: Path) -> tuple[list[StreamInfo], int]:
    """Return all audio streams, and how many of the first have the main stream's codec and rate."""
    with open_audio_stream(path) as (container, _):
        streams = list_audio_streams(container)
        encodings = [(stream.codec_context.name, stream.codec_context.rate) for stream in streams]
        main_count = encodings.count(encodings[0])
        infos = {
            index: _read_stream_header(path, container, stream)
            for index, stream in enumerate(streams)
            if index < main_count or stream.codec_context.format  # otherwise the stream is declared, but empty
        }
    limits.validate_format(path, infos[0].rate, sum(info.channel_count for info in infos.values()))
    starts = {index: read_start_seconds(path, index) if len(infos) > 1 else 0.0 for index in infos}
    limits.validate_duration(path, max(starts.values()) - min(starts.values()))
    stream_infos = [StreamInfo(index, info, starts[index]) for index, info in infos.items()]
    return _align_streams(stream_infos, main_count), main_count


def _align_streams(streams: Sequence[StreamInfo], main_count: int) -> list[StreamInfo]:
    """Make the offsets relative to the earliest stream, disregarding another codec's priming samples."""
    origin = min(stream.offset for stream in streams[:main_count])
    origin = min([origin, *(stream.offset for stream in streams if stream.offset < origin - _MAX_PRIMING_SECONDS)])
    return [replace(stream, offset=stream.offset - origin) for stream in streams]


@lru_cache(maxsize=256)
def _drop_redundant_streams(
    path: Path, streams: tuple[StreamInfo, ...], main_count: int, *file_state: int
) -> list[StreamInfo]:
    """Decode every stream once. `file_state` only keys the cache."""
    envelopes = [compute_envelope(_decode_stream(path, stream, []), stream.info.rate) for stream in streams]
    indices = list(range(main_count))
    for index in range(main_count, len(streams)):
        if not is_redundant(envelopes[index], [envelopes[selected] for selected in indices]):
            indices.append(index)
    return _align_streams([streams[index] for index in indices], main_count)


def select_streams(path: Path) -> list[StreamInfo]:
    """Return the audio streams that form the file's channels.

    Streams in the main encoding are a camera's microphones. One in another encoding is either a further microphone or
    a copy for other players, which only its content shows.
    """
    streams, main_count = _read_streams(path)
    if main_count == len(streams):
        return streams
    file_stat = path.stat()
    return _drop_redundant_streams(path, tuple(streams), main_count, file_stat.st_size, file_stat.st_mtime_ns)


def probe_file(path: Path) -> AudioInfo:
    """Read the file's header. Raise `InputError` if it has no audio or exceeds the limits."""
    infos = [stream.info for stream in select_streams(path)]
    return replace(
        infos[0],
        rate=max(info.rate for info in infos),
        channel_count=sum(info.channel_count for info in infos),
        is_high_resolution=any(info.is_high_resolution for info in infos),
    )


def get_audio_start(path: Path) -> float:
    """Return the time in seconds at which a player of the video reaches the first audio sample. 0 without video."""
    with open_audio_stream(path) as (container, _):
        if all(stream.disposition & Disposition.attached_pic for stream in container.streams.video):
            return 0.0
        container_start = (container.start_time or 0) / av.time_base
    return max(0.0, min(read_start_seconds(path, stream.index) for stream in select_streams(path)) - container_start)


def _frame_to_array(frame: av.AudioFrame) -> Floats:
    dtype, channel_count = _DTYPES[frame.format.packed.name], frame.layout.nb_channels
    if frame.format.is_planar:
        planes = [np.frombuffer(memoryview(plane), dtype, frame.samples) for plane in frame.planes]
        return convert_to_float(np.array(planes))
    interleaved = np.frombuffer(memoryview(frame.planes[0]), dtype, frame.samples * channel_count)
    return convert_to_float(interleaved.reshape(-1, channel_count).T)


def _batch_frames(frames: Iterable[av.AudioFrame], channel_count: int) -> Iterator[Floats]:
    """Concatenate frames of one format into large blocks. FFmpeg's FIFO is faster at this than NumPy."""
    fifo, block_size = av.AudioFifo(), _SAMPLES_PER_BLOCK // channel_count
    for frame in frames:
        pts, frame.pts = frame.pts, None  # the FIFO rejects timestamps that are not exactly contiguous
        fifo.write(frame)
        frame.pts = pts
        if fifo.samples >= block_size and (block := fifo.read()):
            yield _frame_to_array(block)
    if fifo.samples and (block := fifo.read()):
        yield _frame_to_array(block)


def _iter_stream_blocks(path: Path, stream: StreamInfo) -> Iterator[tuple[Floats, bool]]:
    """Yield (block, is_gap) at the header's rate and channel count, even if the format changes mid-stream."""
    info, all_events = stream.info, recover_frames(path, stream.index)
    for frame_format, events in groupby(
        all_events, lambda event: None if isinstance(event, float) else get_frame_format(event)
    ):
        if frame_format is None:
            gap_seconds = sum(event for event in events if isinstance(event, float))
            yield np.zeros((info.channel_count, 0), np.float32), True  # a gap of unknown duration is reported too
            yield from ((block, True) for block in generate_silence(round(gap_seconds * info.rate), info.channel_count))
            continue
        rate, channel_count = frame_format[0], frame_format[1].nb_channels
        limits.validate_format(path, rate, channel_count)
        blocks = _batch_frames((event for event in events if not isinstance(event, float)), channel_count)
        for block in resample_blocks(blocks, rate, info.rate):
            is_same_count = channel_count == info.channel_count
            yield block if is_same_count else np.tile(block.mean(0), (info.channel_count, 1)), False


def _append_damage(damaged_spans: DamagedSpans, start: float, end: float) -> None:
    start = max(0.0, start - _DAMAGE_MARGIN_SECONDS)
    if damaged_spans and start <= damaged_spans[-1][1]:
        start = damaged_spans.pop()[0]
    damaged_spans.append((round(start, 3), round(end + _DAMAGE_MARGIN_SECONDS, 3)))


def _mute_invalid_samples(block: Floats, rate: int, block_start: float, damaged_spans: DamagedSpans) -> Floats:
    """Zero the samples that are NaN or out of range, with a margin, and append them to `damaged_spans`."""
    invalid_spans = timeline.mask_to_spans(~(np.abs(block).max(0) < _MAX_AMPLITUDE), rate)
    muted_spans = timeline.dilate(invalid_spans, _INVALID_SAMPLE_MARGIN_SECONDS)
    for start, end in muted_spans.tolist():
        _append_damage(damaged_spans, block_start + start, block_start + end)
    return np.where(timeline.spans_to_mask(muted_spans, block.shape[1], rate), np.float32(0), block)


def _decode_stream(path: Path, stream: StreamInfo, damaged_spans: DamagedSpans) -> Iterator[Floats]:
    info, stream_damage = stream.info, DamagedSpans()
    seconds, sample_count = stream.offset, round(stream.offset * info.rate)
    yield from generate_silence(sample_count, info.channel_count)
    for block, is_gap in _iter_stream_blocks(path, stream):
        block_start, sample_count = seconds, sample_count + block.shape[1]
        limits.validate_duration(path, seconds := sample_count / info.rate)
        if is_gap:
            _append_damage(stream_damage, block_start, seconds)
        elif block.size and not -_MAX_AMPLITUDE < block.min() <= block.max() < _MAX_AMPLITUDE:
            block = _mute_invalid_samples(block, info.rate, block_start, stream_damage)
        if sample_count < block.shape[1]:  # it starts before 0
            block = block[:, block.shape[1] - max(0, sample_count) :]
        if block.size:
            yield block
    if not sample_count and not stream.index:
        raise create_decode_error(path, "it has no decodable audio")
    if info.has_declared_duration and seconds < info.seconds - _MAX_SHORTFALL_SECONDS:
        _append_damage(stream_damage, seconds, seconds)
    damaged_spans += stream_damage


def decode_file(path: Path, damaged_spans: DamagedSpans | None = None) -> Iterator[Floats]:
    """Yield blocks (channels, samples) at the rate that `probe_file` returns.

    Undecodable intervals are replaced by silence and appended to `damaged_spans`.
    """
    streams, damaged_spans = select_streams(path), [] if damaged_spans is None else damaged_spans
    rate = max(stream.info.rate for stream in streams)
    decoders = [
        resample_blocks(_decode_stream(path, stream, damaged_spans), stream.info.rate, rate) for stream in streams
    ]
    yield from stack_channels(decoders, [stream.info.channel_count for stream in streams], rate)


def measure_duration(path: Path) -> float:
    """Decode the whole file and return its exact duration in seconds."""
    return sum(block.shape[1] for block in decode_file(path)) / probe_file(path).rate

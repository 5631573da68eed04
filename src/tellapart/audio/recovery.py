"""Decode the valid frames of a possibly corrupt file, and measure each gap so that later times do not shift."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import av
from av import AudioFrame, AudioLayout
from av.audio.stream import AudioStream

from tellapart.audio.container import Packet, get_declared_seconds, iter_packets, lacks_timestamps, open_audio_stream

DecodedFrame = tuple[Packet, AudioFrame]
DecodeResult = tuple[Packet, AudioFrame | None]
"""The frame is None at a decoding error or a discontinuity."""

_RESYNC_FRAME_COUNT = 4  # consecutive frames of one format required after an error: corrupt data sometimes decodes
_MAX_JITTER_SECONDS = 0.1  # a smaller jump in timestamps is not a loss
_TAG_PREFIXES = (b"ID3", b"TAG", b"APETAGEX")  # these occur inside concatenated MP3 files
_MAX_MISSING_SECONDS = 60  # if the header declares more than this beyond the content, the file is truncated


@dataclass(frozen=True)
class _Gap:
    """The distance between two valid frames, in timestamps and in file offset."""

    seconds: float
    byte_count: int


def get_frame_format(frame: AudioFrame) -> tuple[int, AudioLayout, str]:
    """Return the sample rate, channel layout and sample format, which must match to concatenate frames."""
    return frame.sample_rate, frame.layout, frame.format.name


def _decode_packets(stream: AudioStream, packets: Iterable[Packet]) -> Iterator[DecodeResult]:
    """Yield each packet's frames, or None if the packet is corrupt or bytes were skipped before it."""
    decode = stream.codec_context.decode
    is_elementary, is_mpeg = lacks_timestamps(stream), stream.container.format.name == "mp3"
    packet, expected_offset = av.Packet(), None
    for packet in packets:
        if is_elementary:
            if expected_offset and packet.pos != expected_offset:
                yield packet, None
            expected_offset = (packet.pos or 0) + packet.size
        try:
            # The MPEG decoder skips zeros without an error. Every valid frame starts with 0xFF.
            frames = (None,) if is_mpeg and memoryview(packet)[0] != 0xFF else decode(packet)
        except av.FFmpegError:
            frames = (None,)
        for frame in frames:
            yield packet, frame
    with suppress(av.FFmpegError):
        yield from ((packet, frame) for frame in decode(None))


def _mark_discontinuities(results: Iterable[DecodeResult], time_base: float) -> Iterator[DecodeResult]:
    """Give every frame a timestamp, and insert None before each forward jump."""
    expected_pts = None
    for packet, frame in results:
        if frame is not None:
            if (pts := frame.pts) is None:
                frame.pts = pts = round(expected_pts or 0)
            if expected_pts is not None and (pts - expected_pts) * time_base > _MAX_JITTER_SECONDS:
                yield packet, None
            expected_pts = pts + frame.samples / frame.sample_rate / time_base
        yield packet, frame


def _measure_gap(stream: AudioStream, before: DecodedFrame | None, bad_packet: Packet, after: DecodedFrame) -> _Gap:
    time_base = float(stream.time_base or 1)
    start_offset, start_seconds = bad_packet.pos or 0, (stream.start_time or 0) * time_base
    if before:
        packet, frame = before
        start_offset = (packet.pos or 0) + packet.size
        start_seconds = (frame.pts or 0) * time_base + frame.samples / frame.sample_rate
    byte_count = 0 if bytes(bad_packet).startswith(_TAG_PREFIXES) else max(0, (after[0].pos or 0) - start_offset)
    return _Gap((after[1].pts or 0) * time_base - start_seconds, byte_count)


def _iter_valid_frames(stream: AudioStream, packets: Iterable[Packet]) -> Iterator[AudioFrame | _Gap]:
    """Yield the valid frames, with a `_Gap` before the first frame after each error."""
    results = _decode_packets(stream, packets)
    if not lacks_timestamps(stream):
        results = _mark_discontinuities(results, float(stream.time_base or 1))
    last_valid: DecodedFrame | None = None
    candidates: list[DecodedFrame] = []
    bad_packet = current_format = None
    for packet, frame in results:
        if frame is not None and bad_packet is None and not candidates and get_frame_format(frame) == current_format:
            last_valid = packet, frame
            yield frame
            continue
        if frame is None or (candidates and get_frame_format(frame) != get_frame_format(candidates[0][1])):
            bad_packet, candidates = packet if bad_packet is None else bad_packet, []
        if frame is not None:
            candidates.append((packet, frame))
        if len(candidates) == _RESYNC_FRAME_COUNT:
            if bad_packet is not None:
                yield _measure_gap(stream, last_valid, bad_packet, candidates[0])
            yield from (candidate for _, candidate in candidates)
            last_valid, current_format = candidates[-1], get_frame_format(candidates[-1][1])
            bad_packet, candidates = None, []
    if bad_packet is None:
        yield from (candidate for _, candidate in candidates)


def _estimate_seconds_per_byte(path: Path) -> float:
    """Estimate the duration of one lost byte of an elementary stream, from its frame count or else its bit rate."""
    decoded_seconds, frame_seconds, lost_bytes = 0.0, 0.0, 0
    start_offset = end_offset = 0

    def track_offsets(packets: Iterable[Packet]) -> Iterator[Packet]:
        nonlocal start_offset, end_offset
        for packet in packets:
            start_offset = start_offset if end_offset else packet.pos or 0
            end_offset = (packet.pos or 0) + packet.size
            yield packet

    with open_audio_stream(path) as (container, stream):
        declared_seconds = get_declared_seconds(stream)
        for event in _iter_valid_frames(stream, track_offsets(iter_packets(path, container, stream))):
            if isinstance(event, _Gap):
                lost_bytes += event.byte_count
            else:
                decoded_seconds += event.samples / event.sample_rate
                frame_seconds = max(frame_seconds, event.samples / event.sample_rate)
    mean_seconds_per_byte = decoded_seconds / max(1, end_offset - start_offset - lost_bytes)
    # Round up to whole frames: the declared duration omits the padding of the last frame.
    missing_seconds = ceil((declared_seconds - decoded_seconds) / frame_seconds) * frame_seconds
    if 0 < missing_seconds < max(_MAX_MISSING_SECONDS, 4 * mean_seconds_per_byte * lost_bytes):
        return missing_seconds / lost_bytes
    return mean_seconds_per_byte


def recover_frames(path: Path, stream_index: int) -> Iterator[AudioFrame | float]:
    """Yield the valid frames of one audio stream, and the duration in seconds of each gap between them."""
    seconds_per_byte = None
    with open_audio_stream(path, stream_index) as (container, stream):
        for event in _iter_valid_frames(stream, iter_packets(path, container, stream)):
            if not isinstance(event, _Gap):
                yield event
            elif not lacks_timestamps(stream):
                is_plausible = 0 < event.seconds < (get_declared_seconds(stream) or 3600)
                yield event.seconds if is_plausible else 0.0
            elif event.byte_count:
                seconds_per_byte = seconds_per_byte or _estimate_seconds_per_byte(path)
                yield event.byte_count * seconds_per_byte

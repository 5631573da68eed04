"""Extract and concatenate intervals of a recording at its source rate, for all speakers in one pass."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tellapart import timeline
from tellapart.audio.channels import AudioSource, MultichannelStream
from tellapart.audio.mixdown import Mixdown, downmix_blocks
from tellapart.audio.streams import resample_blocks
from tellapart.audio.write import open_wav_writer
from tellapart.records import Audio, Floats
from tellapart.timeline import Spans

FADE_SECONDS = 0.005
"""The linear fade inside each end of a segment, which prevents clicks."""


@dataclass(frozen=True, eq=False)
class SpliceRequest:
    """The intervals of one speaker, and the output paths."""

    spans: Spans
    spliced_path: Path | None = None
    """Receives the concatenated segments."""
    timeline_path: Path | None = None
    """Receives audio of the recording's duration that is silent outside the segments."""
    channel: int | None = None
    """The index of the speaker's dedicated channel, or None for the downmix."""
    separated: Sequence[tuple[float, Audio]] = ()
    """Non-overlapping (start, mono audio) pairs that replace the recording in their intervals."""


@dataclass(frozen=True)
class TimeMapEntry:
    """The origin of one segment of spliced audio. Source times are relative to the file `source`."""

    start: float
    source: Path | None
    channel: int | None
    source_start: float
    source_end: float
    separated: bool


@dataclass(frozen=True, eq=False)
class _Segment:
    """The sample range [start, stop) of the recording, with replacement `samples` if it was separated."""

    start: int
    stop: int
    samples: Floats | None = None


def _build_segments(request: SpliceRequest, rate: int) -> list[_Segment]:
    separated: list[_Segment] = []
    for start_seconds, audio in sorted(request.separated, key=lambda pair: pair[0]):
        end_seconds = start_seconds + len(audio.samples) / audio.rate
        start, stop = timeline.seconds_to_index([start_seconds, end_seconds], rate).tolist()
        start = max(start, separated[-1].stop) if separated else start  # rounding may make neighbors overlap
        if stop > start:
            samples = np.concatenate([*resample_blocks([audio.samples], audio.rate, rate), np.zeros(2, np.float32)])
            separated.append(_Segment(start, stop, samples))
    requested = np.maximum(timeline.seconds_to_index(request.spans, rate), 0)
    unmodified = timeline.subtract(requested, [(segment.start, segment.stop) for segment in separated])
    segments = [*separated, *(_Segment(start, stop) for start, stop in unmodified.astype(int).tolist())]
    return sorted(segments, key=lambda segment: segment.start)


class _Splicer:
    """Writes the segments of one request from consecutive blocks."""

    def __init__(self, request: SpliceRequest, stream: MultichannelStream, exit_stack: ExitStack) -> None:
        def open_writer(path: Path | None) -> Callable[[Floats], object] | None:
            if path is None:
                return None
            writer = open_wav_writer(path, stream.rate, is_high_resolution=stream.is_high_resolution)
            return exit_stack.enter_context(writer)

        self.channel = request.channel
        self.segments = _build_segments(request, stream.rate)
        self._pending = deque(self.segments)
        starts, stops = {segment.start for segment in self.segments}, {segment.stop for segment in self.segments}
        self._shared_boundaries = starts & stops  # contiguous segments are not faded
        self._fade_length = round(FADE_SECONDS * stream.rate)
        self._write_spliced = open_writer(request.spliced_path)
        self._write_timeline = open_writer(request.timeline_path)

    def process_block(self, block: Floats, block_start: int) -> None:
        parts = list(self._extract_parts(block, block_start))
        if self._write_spliced and parts:
            self._write_spliced(np.concatenate([part for _, part in parts]))
        if self._write_timeline:
            masked = np.zeros_like(block)
            for start, part in parts:
                masked[start - block_start : start - block_start + len(part)] = part
            self._write_timeline(masked)

    def _extract_parts(self, block: Floats, block_start: int) -> Iterator[tuple[int, Floats]]:
        block_stop = block_start + len(block)
        while self._pending and (segment := self._pending[0]).start < block_stop:
            start, stop = max(segment.start, block_start), min(segment.stop, block_stop)
            samples, offset = (block, block_start) if segment.samples is None else (segment.samples, segment.start)
            part = samples[start - offset : stop - offset].copy()
            if segment.start not in self._shared_boundaries:
                self._apply_fade_in(part, start - segment.start)
            if segment.stop not in self._shared_boundaries:
                self._apply_fade_in(part[::-1], segment.stop - stop)
            yield start, part
            if segment.stop > block_stop:
                return
            self._pending.popleft()

    def _apply_fade_in(self, part: Floats, fade_offset: int) -> None:
        ramp = np.arange(fade_offset, min(self._fade_length, fade_offset + len(part)), dtype=np.float32)
        part[: len(ramp)] *= ramp / self._fade_length


def _build_time_map(splicer: _Splicer, stream: MultichannelStream, sample_count: int) -> Iterator[TimeMapEntry]:
    """Yield one entry for each segment and each file that contributes to it."""
    written_count, rate = 0, stream.rate
    for segment in (segment for segment in splicer.segments if segment.start < sample_count):
        stop = min(segment.stop, sample_count)
        start, end, is_separated = segment.start / rate, stop / rate, segment.samples is not None
        if not stream.placements:
            yield TimeMapEntry(written_count / rate, None, splicer.channel, start, end, is_separated)
        for placement in stream.placements:
            track, channel = placement.track, splicer.channel
            part_start, part_end = max(start, track.start), min(end, placement.end)
            if part_start < part_end and (channel is None or channel in placement.channels):
                if channel is not None:
                    channel = placement.channels.index(channel) % placement.info.channel_count
                output_start = written_count / rate + part_start - start
                shift = track.to_file_time(part_start) - part_start  # an entry keeps its duration despite drift
                source_span = part_start + shift, part_end + shift
                yield TimeMapEntry(output_start, track.path, channel, *source_span, is_separated)
        written_count += stop - segment.start


def splice_audio(source: Mixdown | AudioSource, requests: Sequence[SpliceRequest]) -> list[list[TimeMapEntry]]:
    """Write the files of each request and return its time map. A `Mixdown`'s cached blocks are reused."""
    stream = source.channels if isinstance(source, Mixdown) else MultichannelStream(source)
    position = 0
    with ExitStack() as exit_stack:
        splicers = [_Splicer(request, stream, exit_stack) for request in requests]
        for block, mix in downmix_blocks(stream.iter_blocks()):
            for splicer in splicers:
                splicer.process_block(mix if splicer.channel is None else block[splicer.channel], position)
            position += len(mix)
    return [sorted(_build_time_map(splicer, stream, position), key=lambda entry: entry.start) for splicer in splicers]

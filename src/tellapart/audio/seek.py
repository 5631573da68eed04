"""Random access to a recording by container timestamps, for playback without decoding from the start."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from tellapart.audio.container import iter_packets, lacks_timestamps, open_audio_stream
from tellapart.audio.decode import select_streams
from tellapart.audio.mixdown import Mixdown, downmix_blocks, extract_spans
from tellapart.records import SAMPLE_RATE, Floats, Track

_PREROLL_SECONDS = 2.0  # lets the decoder converge, and covers an imprecise container index
_TIMESTAMP_TOLERANCE_SECONDS = 0.1


class _SeekError(Exception):
    """The timestamps are missing or inconsistent."""


def _decode_frames(path: Path, stream_index: int, start: float, end: float) -> Iterator[tuple[float, av.AudioFrame]]:
    """Yield frames from before `start` until `end`, each with its time relative to the stream's first sample."""
    with open_audio_stream(path, stream_index) as (container, stream):
        frames = (
            frame for packet in iter_packets(path, container, stream) for frame in stream.codec_context.decode(packet)
        )
        if (first_pts := next((frame.pts for frame in frames), None)) is None or not stream.time_base:
            raise _SeekError
        container.seek(first_pts + int((start - _PREROLL_SECONDS) / stream.time_base), stream=stream)
        expected_time = None  # used for a frame without a timestamp
        for frame in container.decode(stream):
            time = expected_time if frame.pts is None else float((frame.pts - first_pts) * stream.time_base)
            if time is None:
                raise _SeekError
            if time > end:
                return
            yield time, frame
            expected_time = time + frame.samples / frame.sample_rate


def _read_stream_interval(path: Path, stream_index: int, start: float, end: float) -> Floats:
    """Return one stream's samples (channels, samples), truncated if the stream ends before `end`."""
    if not (timed_frames := list(_decode_frames(path, stream_index, start, end + _PREROLL_SECONDS))):
        return np.zeros((1, 0), np.float32)
    times, frames = zip(*timed_frames, strict=True)
    gap_seconds = times[-1] - times[0] - sum(frame.samples / frame.sample_rate for frame in frames[:-1])
    if times[0] > start or abs(gap_seconds) > _TIMESTAMP_TOLERANCE_SECONDS:
        raise _SeekError
    resampler = av.AudioResampler("flt", rate=SAMPLE_RATE)
    blocks = [output.to_ndarray() for frame in [*frames, None] for output in resampler.resample(frame)]
    samples = np.hstack(blocks, dtype=np.float32).reshape(-1, frames[0].layout.nb_channels)
    start_index = round((start - times[0]) * SAMPLE_RATE)
    return samples[start_index : start_index + round((end - start) * SAMPLE_RATE)].T


def _read_file_interval(path: Path, start: float, end: float, has_earlier_damage: bool) -> Floats:
    """Return one file's mono samples, truncated if the file ends before `end`."""
    if start < 2 * _PREROLL_SECONDS:
        return next(extract_spans(Mixdown([Track(path)]), [(start, end)]))
    with open_audio_stream(path) as (_, main_stream):
        if has_earlier_damage and lacks_timestamps(main_stream):
            raise _SeekError
    parts = [
        _read_stream_interval(path, stream.index, start - stream.offset, end - stream.offset)
        for stream in select_streams(path)
    ]
    if not (sample_count := min(part.shape[1] for part in parts)):
        return np.zeros(0, np.float32)
    _, mix = next(downmix_blocks([np.vstack([part[:, :sample_count] for part in parts])]))
    return mix


def _mix_tracks(tracks: Sequence[Track], start: float, end: float, has_earlier_damage: bool) -> Floats:
    mix, filled_count = np.zeros(round((end - start) * SAMPLE_RATE), np.float32), 0
    for track in (track for track in tracks if track.start < end):
        start_index = round(max(0, track.start - start) * SAMPLE_RATE)
        file_start = track.to_file_time(start)  # the drift within one interval is inaudible
        samples = _read_file_interval(track.path, max(0, file_start), file_start + end - start, has_earlier_damage)
        samples = samples[: len(mix) - start_index]
        mix[start_index : start_index + len(samples)] += samples
        filled_count = max(filled_count, start_index + len(samples))
    if filled_count < len(mix) - _TIMESTAMP_TOLERANCE_SECONDS * SAMPLE_RATE:
        raise _SeekError
    return mix


def read_interval(
    tracks: Sequence[Track], start: float, end: float, damaged_spans: Sequence[Sequence[float]] = ()
) -> Floats:
    """Return mono samples at `SAMPLE_RATE` from `start` to `end`.

    If the timestamps are unreliable, as within `damaged_spans`, the files are decoded from the beginning.
    """
    damage_ends = [damage_end for damage_start, damage_end in damaged_spans if damage_start < end]
    if all(damage_end <= start for damage_end in damage_ends):
        with suppress(_SeekError, av.FFmpegError, ValueError):
            return _mix_tracks(tracks, start, end, has_earlier_damage=bool(damage_ends))
    return next(extract_spans(Mixdown(tracks), [(start, end)]))

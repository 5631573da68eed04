"""All channels of a recording as one stream, from an array, one file, simultaneous tracks or consecutive parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import zip_longest
from math import inf

import numpy as np

from tellapart import timeline
from tellapart.audio import arrays, limits
from tellapart.audio.decode import AudioInfo, DamagedSpans, decode_file, measure_duration, probe_file
from tellapart.audio.streams import BlockCache, generate_silence, rechunk_blocks, resample_blocks
from tellapart.records import Audio, Floats, Track
from tellapart.timeline import Spans

AudioSource = Audio | Sequence[Track]

_BLOCK_SECONDS = 10
_MAX_SAMPLES_PER_BLOCK = 1 << 23  # over all channels
_MAX_LISTED_TIMES = 3
_MAX_PART_OVERLAP_SECONDS = 0.1  # a consecutive part may start this much before the previous one ends


@dataclass(frozen=True)
class TrackPlacement:
    """The recording's channels that a track occupies, and an upper bound on its end time."""

    track: Track
    info: AudioInfo
    channels: range
    end: float


def _assign_channels(tracks: Sequence[Track]) -> list[TrackPlacement]:
    """Give simultaneous tracks separate channels. A consecutive part reuses the channels of its predecessor."""
    last_offset = max(track.offset for track in tracks)
    sequences: list[list[tuple[Track, AudioInfo, float]]] = []
    for track in sorted(tracks, key=lambda track: track.offset):
        info = probe_file(track.path)
        end = track.to_recording_time(measure_duration(track.path)) if track.offset < last_offset else inf
        ended = [sequence for sequence in sequences if sequence[-1][2] <= track.offset + _MAX_PART_OVERLAP_SECONDS]
        if ended:
            ended[0].append((track, info, end))
        else:
            sequences.append([(track, info, end)])
    placements: list[TrackPlacement] = []
    for sequence in sequences:
        first_channel = placements[-1].channels.stop if placements else 0
        channels = range(first_channel, first_channel + max(info.channel_count for _, info, _ in sequence))
        placements += [TrackPlacement(track, info, channels, end) for track, info, end in sequence]
    return placements


class MultichannelStream:
    """All channels of a source at its highest sample rate. The constructor validates headers and limits."""

    def __init__(self, source: AudioSource) -> None:
        self._audio = arrays.normalize_audio(source) if isinstance(source, Audio) else None
        self.placements = [] if isinstance(source, Audio) else _assign_channels(source)
        self._damage_by_track: dict[Track, DamagedSpans] = {}
        self._end_by_track: dict[Track, float] = {}
        self._cache = BlockCache()
        if self._audio:
            self.name, self.rate, self.channel_count = "The array", self._audio.rate, len(self._audio.samples)
            self.is_high_resolution = True
        else:
            self.name = str(self.placements[0].track.path)
            self.rate = max(placement.info.rate for placement in self.placements)
            self.channel_count = self.placements[-1].channels.stop
            self.is_high_resolution = any(placement.info.is_high_resolution for placement in self.placements)
        self.declared_seconds = max(
            (placement.track.to_recording_time(placement.info.seconds) for placement in self.placements), default=0.0
        )
        """The duration according to the files' headers, which may be wrong."""
        limits.validate_format(self.name, self.rate, self.channel_count)
        limits.validate_duration(self.name, max((placement.track.offset for placement in self.placements), default=0))

    def iter_blocks(self) -> Iterator[Floats]:
        """Yield blocks (channels, samples). Each but the last is a whole number of seconds."""
        return self._cache.iter_blocks(self._decode_blocks)

    def get_damaged_spans(self) -> Spans:
        """Return the undecodable intervals. They are complete once `iter_blocks` has been exhausted."""
        return timeline.union(
            *(track.to_recording_time(np.array(spans)) for track, spans in self._damage_by_track.items())
        )

    def get_recorder_gaps(self) -> dict[int, Spans]:
        """Return, by channel, when its recorder is off, so that its wearer is only on other channels, as bleed.

        They are available once `iter_blocks` has been exhausted.
        """
        channels = {index for item in self.placements if item.track.alignment.has_bleed for index in item.channels}
        gaps_by_channel = {}
        for channel in channels:
            tracks = (item.track for item in self.placements if channel in item.channels)
            spans = [(track.start, self._end_by_track[track]) for track in tracks]
            gaps_by_channel[channel] = timeline.subtract([(0, max(self._end_by_track.values()))], spans)
        return gaps_by_channel

    def describe_damage(self) -> tuple[str, ...]:
        """Return a warning message that lists the damaged intervals, or an empty tuple if there are none."""
        if not len(spans := self.get_damaged_spans()):
            return ()
        times = ", ".join(str(timedelta(seconds=int(start))) for start, _ in spans[:_MAX_LISTED_TIMES])
        if len(spans) > _MAX_LISTED_TIMES:
            times += f" and {len(spans) - _MAX_LISTED_TIMES} more"
        return (f"the audio is damaged or cut short at {times}; {timeline.sum_durations(spans):.1f} s is left out",)

    def _decode_blocks(self) -> Iterator[Floats]:
        block_seconds = max(1, min(_BLOCK_SECONDS, _MAX_SAMPLES_PER_BLOCK // (self.rate * self.channel_count)))
        block_size = self.rate * block_seconds
        if self._audio:
            return rechunk_blocks([self._audio.samples], block_size)
        streams = [rechunk_blocks(self._decode_track(placement), block_size) for placement in self.placements]
        return streams[0] if len(streams) == 1 else map(self._merge_tracks, zip_longest(*streams))

    def _decode_track(self, placement: TrackPlacement) -> Iterator[Floats]:
        track, info = placement.track, placement.info
        damaged_spans: DamagedSpans = []
        position = int(timeline.seconds_to_index(track.start, self.rate))
        yield from generate_silence(position, info.channel_count)
        file_rate = info.rate / track.alignment.scale
        for block in resample_blocks(decode_file(track.path, damaged_spans), file_rate, self.rate):
            position += block.shape[1]
            yield block
        self._end_by_track[track] = position / self.rate
        self._damage_by_track[track] = damaged_spans

    def _merge_tracks(self, blocks: Sequence[Floats | None]) -> Floats:
        merged = np.zeros(
            (self.channel_count, max(block.shape[1] for block in blocks if block is not None)), np.float32
        )
        for placement, block in zip(self.placements, blocks, strict=True):
            if block is not None:
                merged[placement.channels, : block.shape[1]] += block[np.arange(len(placement.channels)) % len(block)]
        return merged

"""Diarization of one microphone's own speech, which reveals speakers who share it.

A speaker with little speech is often merged into another in the mono mix, but stands out on their own channel.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization import Diarizer
from tellapart.records import SAMPLE_RATE, Diarization, Floats, SpeakerRange
from tellapart.timeline import Spans


@dataclass(frozen=True, eq=False)
class _ChannelExcerpts:
    """An `AudioStream` of the concatenated `spans` of one channel."""

    audio: Mixdown
    channel: int
    spans: Spans

    def iter_blocks(self) -> Iterator[Floats]:
        edges, offset = timeline.seconds_to_index(self.spans, SAMPLE_RATE), 0
        for (block,) in self.audio.iter_channel_blocks([self.channel]):
            ranges = edges[(edges[:, 1] > offset) & (edges[:, 0] < offset + len(block))] - offset
            yield from (block[max(0, start) : end] for start, end in ranges)
            offset += len(block)

    def map_to_source(self, spans: Spans) -> Spans:
        """Convert `spans` from the time of this stream to that of the recording."""
        ends = np.cumsum(self.spans[:, 1] - self.spans[:, 0])
        stream_edges = np.column_stack([np.r_[0, ends[:-1]], ends])
        return timeline.intersect(np.interp(spans, stream_edges.ravel(), self.spans.ravel()), self.spans)


def diarize_channel(
    diarizer: Diarizer, audio: Mixdown, channel: int, spans: Spans, max_speaker_count: int, thread_count: int
) -> Diarization:
    """Diarize `spans` of `channel`, and return the result on the recording's timeline."""
    excerpts = _ChannelExcerpts(audio, channel, spans)
    result = diarizer(excerpts, SpeakerRange(1, max_speaker_count), threads=thread_count)
    turns = Diarization.build_turns({label: excerpts.map_to_source(result.spans(label)) for label in result.speakers})
    return replace(
        result, turns=turns, unsure=timeline.to_tuples(excerpts.map_to_source(timeline.union(result.unsure)))
    )

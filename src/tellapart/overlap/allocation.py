"""Allocation of a recording's overlapped speech to its speakers, for each `OverlapMode`."""

from dataclasses import dataclass, field

from tellapart import timeline
from tellapart.audio.splice import SpliceRequest
from tellapart.features.pitch import HOP_SAMPLES, apply_median_filter
from tellapart.overlap.frames import compute_windowed_power
from tellapart.overlap.guided import SeparatedSegment, separate_overlaps
from tellapart.records import SAMPLE_RATE, Audio, AudioStream, Diarization, OverlapMode
from tellapart.timeline import Spans

_DOMINANCE_MEDIAN_FRAMES = 7  # shorter cuts produce audible artefacts


@dataclass(frozen=True, eq=False)
class OverlapAllocation:
    """What is added to a speaker's solo speech. Its parts overlap neither that speech nor each other."""

    source_spans: Spans = field(default_factory=timeline.union)
    """Cut from the source unmodified."""
    segments: tuple[SeparatedSegment, ...] = ()

    @property
    def spans(self) -> Spans:
        """All allocated intervals."""
        return timeline.union(self.source_spans, [(segment.start, segment.end) for segment in self.segments])


def _allocate_unmodified(diarization: Diarization, excluded: Spans) -> dict[str, OverlapAllocation]:
    overlap = timeline.subtract(diarization.overlap(), timeline.union(diarization.unsure, excluded))
    speakers = diarization.speakers
    return {speaker: OverlapAllocation(timeline.intersect(diarization.spans(speaker), overlap)) for speaker in speakers}


def _allocate_to_dominant(
    audio: AudioStream, diarization: Diarization, excluded: Spans
) -> dict[str, OverlapAllocation]:
    span_groups: dict[str, list[Spans]] = {speaker: [] for speaker in diarization.speakers}
    for segment in separate_overlaps(audio, diarization, excluded):
        if len(segment.samples) >= HOP_SAMPLES:
            power_margins = compute_windowed_power(segment.samples) - compute_windowed_power(segment.other_samples)
            is_dominant = apply_median_filter(power_margins, _DOMINANCE_MEDIAN_FRAMES) > 0
            span_groups[segment.speaker].append(segment.start + timeline.mask_to_spans(is_dominant))
    dominant_spans = {speaker: timeline.union(*groups) for speaker, groups in span_groups.items()}
    conflicts = timeline.find_overlap(*dominant_spans.values(), min_count=2)
    return {
        speaker: OverlapAllocation(timeline.subtract(spans, conflicts)) for speaker, spans in dominant_spans.items()
    }


def _allocate_separated(audio: AudioStream, diarization: Diarization, excluded: Spans) -> dict[str, OverlapAllocation]:
    """A speaker with an exclusive microphone is cut from that channel, which isolates better than the network."""
    allocations, channels = _allocate_unmodified(diarization, excluded), list(diarization.channels.values())
    isolated = [speaker for speaker, channel in diarization.channels.items() if channels.count(channel) == 1]
    if remaining := [speaker for speaker in diarization.speakers if speaker not in isolated]:
        segments = list(separate_overlaps(audio, diarization, excluded))
        for speaker in remaining:
            allocations[speaker] = OverlapAllocation(
                segments=tuple(item for item in segments if item.speaker == speaker)
            )
    return allocations


def allocate_overlap(
    audio: AudioStream, diarization: Diarization, mode: OverlapMode, excluded_intervals: Spans
) -> dict[str, OverlapAllocation]:
    """Return each speaker's allocation outside `excluded_intervals`. Only `dominant` and `separate` read `audio`."""
    match mode:
        case "drop":
            return {speaker: OverlapAllocation() for speaker in diarization.speakers}
        case "keep":
            return _allocate_unmodified(diarization, excluded_intervals)
        case "dominant":
            return _allocate_to_dominant(audio, diarization, excluded_intervals)
        case "separate":
            return _allocate_separated(audio, diarization, excluded_intervals)


def plan_cuts(
    audio: AudioStream, diarization: Diarization, mode: OverlapMode, excluded_intervals: Spans
) -> dict[str, SpliceRequest]:
    """Return a request without output paths for each speaker who has audio: their solo speech and their overlap."""
    requests = {}
    for speaker, allocation in allocate_overlap(audio, diarization, mode, excluded_intervals).items():
        if len(spans := timeline.union(diarization.alone(speaker), allocation.spans)):
            separated = [(item.start, Audio(item.samples.clip(-1, 1), SAMPLE_RATE)) for item in allocation.segments]
            requests[speaker] = SpliceRequest(spans, channel=diarization.channels.get(speaker), separated=separated)
    return requests

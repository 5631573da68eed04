"""Refine the diarization of the mono mix with the activity of separate microphones.

The mix distinguishes speech from noise, and speakers who share a microphone. The microphones show who is active.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization import Diarizer, WarningCode, has_warning
from tellapart.diarization.multichannel.bleed import detect_microphone_activity
from tellapart.diarization.multichannel.config import DEFAULT_CONFIG, MultichannelConfig
from tellapart.diarization.multichannel.microphones import Microphones, detect_microphones
from tellapart.diarization.multichannel.shared import diarize_channel
from tellapart.records import Diarization, Floats, SpeakerRange
from tellapart.timeline import Spans

_MERGE_WARNING = "two voices on one microphone were taken for one person; the rarer is left out of the audio"
_SHARED_WARNING = "one microphone seems to have a second speaker, whom the mix did not show"
_GAP_WARNING = "a recorder was off for part of the time; {:.0f} s of speech is left out of the audio"
_CONFLICT_WARNING = "the voices and the microphones disagree; someone may have moved"


@dataclass(frozen=True, eq=False)
class _ChannelSpeaker:
    spans: Spans
    channel: int | None
    """None for a speaker between the microphones."""
    mono_label: str | None = None
    is_stationary: bool = False
    """Whether the speech of `mono_label` comes consistently from this microphone."""
    merged_spans: Spans = field(default_factory=timeline.union)
    """The speech that the mono diarization assigned to another label."""
    unsure: tuple[tuple[float, float], ...] | None = None
    """From the diarization of this speaker's channel, if that revealed the speaker."""


def _get_speech(diarization: Diarization) -> Spans:
    return timeline.union([(turn.start, turn.end) for turn in diarization.turns])


def _compute_speaker_shares(diarization: Diarization, microphones: Microphones, powers: Floats) -> dict[str, Floats]:
    overlap = diarization.overlap()
    solo_spans = {label: timeline.subtract(diarization.spans(label), overlap) for label in diarization.speakers}
    return {label: microphones.compute_shares(powers, spans) for label, spans in solo_spans.items()}


def _select_channels(diarization: Diarization, microphones: Microphones, powers: Floats) -> dict[str, int]:
    return {
        label: microphones.channels[shares.argmax()]
        for label, shares in _compute_speaker_shares(diarization, microphones, powers).items()
        if shares.max() >= microphones.config.min_primary_share
    }


def assign_speaker_channels(
    diarization: Diarization, channel_powers: Floats, config: MultichannelConfig = DEFAULT_CONFIG
) -> dict[str, int]:
    """Return the channel of each speaker who stays on one microphone, taking `diarization` as correct."""
    if not (microphones := detect_microphones(channel_powers, _get_speech(diarization), config)):
        return {}
    return _select_channels(diarization, microphones, channel_powers)


def _group_by_microphone(
    mono: Diarization, shares: Mapping[str, Floats], microphones: Microphones, max_extra_count: int
) -> list[list[str]]:
    """Return the mono labels at each microphone. At most `max_extra_count` labels join an occupied microphone.

    A label that is spread over several microphones is a speaker confusion, and is kept at one of them at most.
    """
    groups: list[list[str]] = [[] for _ in microphones.channels]
    min_share = microphones.config.min_primary_share
    seconds = {label: timeline.sum_durations(mono.spans(label)) for label in shares}
    for label in sorted(shares, key=lambda label: (shares[label].max() < min_share, -seconds[label])):
        unoccupied_shares = shares[label] * [not labels for labels in groups]
        if unoccupied_shares.max() > 1 - min_share:
            groups[unoccupied_shares.argmax()].append(label)
        elif shares[label].max() >= min_share and max_extra_count > 0:
            groups[shares[label].argmax()].append(label)
            max_extra_count -= 1
    return groups


def _partition_activity(activity: Spans, mono_spans: list[Spans]) -> list[Spans]:
    """Divide one microphone's `activity` as `mono_spans` do, and give the remainder to the nearest in time."""
    if len(mono_spans) < 2:
        return [activity]
    remainder = timeline.subtract(activity, timeline.union(*mono_spans))
    edges = sorted((time, index) for index, spans in enumerate(mono_spans) for time in spans.ravel())
    times, indices = np.array(edges).T
    nearest = indices[np.interp(remainder.mean(1), times, np.arange(len(times))).round().astype(int)]
    return [
        timeline.union(timeline.intersect(activity, spans), remainder[nearest == index])
        for index, spans in enumerate(mono_spans)
    ]


def _is_speech(solo_activity: Spans, speech: Spans, config: MultichannelConfig) -> bool:
    """Whether a microphone's `solo_activity` is speech, as opposed to music or handling noise."""
    required_seconds = max(config.min_new_speaker_seconds, timeline.sum_durations(solo_activity) / 2)
    return timeline.sum_durations(timeline.intersect(solo_activity, speech)) >= required_seconds


def _smooth_spans(spans: Spans, config: MultichannelConfig) -> Spans:
    return timeline.filter_by_duration(timeline.union(spans, max_gap=config.max_gap_seconds), config.min_turn_seconds)


def _find_speakers(
    mono: Diarization, microphones: Microphones, audio: Mixdown, max_count: int
) -> list[_ChannelSpeaker]:
    """Return all speakers, or none if some microphone's activity is not speech."""
    config, speech = microphones.config, _get_speech(mono)
    all_shares = _compute_speaker_shares(mono, microphones, audio.get_channel_powers())
    shares = {label: values for label, values in all_shares.items() if values.sum() >= config.min_attributed_share}
    speakers = [_ChannelSpeaker(mono.spans(label), None) for label in all_shares if label not in shares]
    unattributed = timeline.union(*(speaker.spans for speaker in speakers))
    raw_activity = detect_microphone_activity(audio, microphones, mono.overlap())
    activity = [timeline.subtract(timeline.select_overlapping(spans, speech), unattributed) for spans in raw_activity]
    groups = _group_by_microphone(mono, shares, microphones, max_count - len(speakers) - len(activity))
    for index, labels in enumerate(groups):
        other_activity = timeline.union(*activity[:index], *activity[index + 1 :])
        if not labels and not _is_speech(timeline.subtract(raw_activity[index], other_activity), speech, config):
            return []
        mono_spans = [mono.spans(label) for label in labels]
        mono_speech = timeline.union(*mono_spans)
        uncontested = timeline.subtract(mono_speech, timeline.dilate(other_activity, config.boundary_tolerance_seconds))
        masked = timeline.intersect(mono_speech, timeline.union(activity[index], max_gap=config.max_masked_seconds))
        partition = _partition_activity(timeline.union(activity[index], uncontested, masked), mono_spans)
        for spans, label in zip_longest(partition, labels):
            is_stationary = label in shares and shares[label].max() >= config.min_primary_share
            spans = _smooth_spans(spans, config)
            speakers.append(_ChannelSpeaker(spans, microphones.channels[index], label, is_stationary))
    return [speaker for speaker in speakers if len(speaker.spans)]


def _split_shared_microphones(
    speakers: list[_ChannelSpeaker],
    audio: Mixdown,
    diarizer: Diarizer,
    max_count: int,
    thread_count: int,
    config: MultichannelConfig,
) -> list[_ChannelSpeaker]:
    """Diarize the speech of each microphone that has one speaker, and split it, up to `max_count` speakers in all.

    A diarizer often splits a monologue, so only a confident split into speakers who take separate turns is accepted.
    """
    channels = [speaker.channel for speaker in speakers]
    for speaker in list(speakers):
        if speaker.channel is None or channels.count(speaker.channel) > 1 or len(speakers) >= max_count:
            continue
        other_speakers = [other for other in speakers if other is not speaker]
        other_speech = timeline.union(*(other.spans for other in other_speakers))
        context = timeline.subtract(timeline.dilate(speaker.spans, config.channel_context_seconds), other_speech)
        spans = timeline.union(speaker.spans, context)
        result = diarize_channel(diarizer, audio, speaker.channel, spans, max_count - len(other_speakers), thread_count)
        if len(result.speakers) < 2 or has_warning(result, WarningCode.SPLIT_SPEAKER):
            continue
        solo_spans = [timeline.subtract(result.alone(label), other_speech) for label in result.speakers]
        partition = _partition_activity(speaker.spans, [result.spans(label) for label in result.speakers])
        parts = [
            _ChannelSpeaker(_smooth_spans(part, config), speaker.channel, unsure=result.unsure) for part in partition
        ]
        has_fragment = len(_merge_fragments([part for part in parts if len(part.spans)], 1, config)) < len(parts)
        if not has_fragment and min(map(timeline.sum_durations, solo_spans)) >= config.min_shared_speaker_seconds:
            speakers = other_speakers + parts
    return speakers


def _is_fragment(speaker: _ChannelSpeaker, parent: _ChannelSpeaker, config: MultichannelConfig) -> bool:
    """Whether `speaker` occurs only next to `parent` on the same microphone, as a whisper or a quotation does."""
    turns = timeline.union(speaker.spans, max_gap=config.max_turn_gap_seconds)
    adjacent_turns = timeline.select_overlapping(turns, timeline.dilate(parent.spans, config.max_adjacent_gap_seconds))
    required_count = max(config.min_adjacent_turns, config.min_adjacent_share * len(turns))
    return speaker.channel is not None and speaker.channel == parent.channel and len(adjacent_turns) >= required_count


def _merge_fragments(
    speakers: list[_ChannelSpeaker], max_merge_count: int, config: MultichannelConfig
) -> list[_ChannelSpeaker]:
    """Merge up to `max_merge_count` fragments into their parents, and sort by first appearance."""
    merged: list[_ChannelSpeaker] = []
    for speaker in sorted(speakers, key=lambda speaker: -timeline.sum_durations(speaker.spans)):
        parent = next((candidate for candidate in merged if _is_fragment(speaker, candidate, config)), None)
        if parent and max_merge_count > 0:
            spans = _smooth_spans(timeline.union(parent.spans, speaker.spans), config)
            merged_spans = timeline.union(parent.merged_spans, speaker.spans)
            merged[merged.index(parent)] = replace(parent, spans=spans, merged_spans=merged_spans)
            max_merge_count -= 1
        else:
            merged.append(speaker)
    return sorted(merged, key=lambda speaker: speaker.spans[0, 0])


def _find_conflicts(mono: Diarization, speakers: list[_ChannelSpeaker], config: MultichannelConfig) -> Spans:
    """Return where `mono` is confident of one speaker but another's microphone is active, as after a change of seat."""
    removed = [timeline.subtract(mono.alone(item.mono_label), item.spans) for item in speakers if item.mono_label]
    stationary_speech = timeline.union(*(speaker.spans for speaker in speakers if speaker.is_stationary))
    conflicts = timeline.intersect(timeline.union(*removed), stationary_speech)
    conflicts = timeline.union(conflicts, max_gap=2 * config.max_gap_seconds)
    return timeline.filter_by_duration(conflicts, config.min_conflict_seconds)


def _build_diarization(
    mono: Diarization, speakers: list[_ChannelSpeaker], conflicts: Spans, config: MultichannelConfig
) -> Diarization:
    """The uncertainty of `mono` is kept only for speakers without an exclusive microphone."""
    channels = [speaker.channel for speaker in speakers]
    shared_speech = timeline.union(
        *(speaker.spans for speaker in speakers if speaker.channel is None or channels.count(speaker.channel) > 1)
    )
    speech_seconds = timeline.sum_durations(_get_speech(mono))
    merged_spans = timeline.union(*(speaker.merged_spans for speaker in speakers))
    diarizer_uncertain_spans = timeline.union(mono.unsure, *(speaker.unsure or () for speaker in speakers))
    uncertain_spans = timeline.union(
        conflicts, merged_spans, timeline.intersect(diarizer_uncertain_spans, shared_speech)
    )
    warnings = list(mono.doubts) if len(shared_speech) else []
    if timeline.sum_durations(conflicts) > config.max_conflict_share * speech_seconds:
        warnings.append(_CONFLICT_WARNING)
    if any(speaker.unsure is not None for speaker in speakers):
        warnings.append(_SHARED_WARNING)
    if len(merged_spans):
        warnings.append(_MERGE_WARNING)
    shared_fraction = min(1, timeline.sum_durations(shared_speech) / speech_seconds)
    return replace(
        mono,
        turns=Diarization.build_turns({str(number): speaker.spans for number, speaker in enumerate(speakers, 1)}),
        unsure=timeline.to_tuples(uncertain_spans),
        channels={str(number): channel for number, channel in enumerate(channels, 1) if channel is not None},
        impurity=mono.impurity and round(mono.impurity * shared_fraction, 1),
        doubts=tuple(warnings),
    )


def _mark_recorder_gaps(
    refined: Diarization, mono: Diarization, gaps_by_channel: Mapping[int, Spans], config: MultichannelConfig
) -> Diarization:
    """While a recorder is off, the turns are those of `mono`. Mark as unsure those that no channel can supply.

    These are the turns of its wearer, and those of a label that the microphones show to be several speakers.
    """
    if not len(gaps := timeline.union(*gaps_by_channel.values())):
        return refined
    unusable = [
        timeline.intersect(refined.spans(label), gaps_by_channel.get(channel, ()))
        for label, channel in refined.channels.items()
    ]
    for label in mono.speakers:
        spans = timeline.subtract(mono.alone(label), gaps)
        shared_seconds = (timeline.sum_durations(timeline.intersect(spans, refined.spans(x))) for x in refined.speakers)
        if max(shared_seconds) < config.min_primary_share * timeline.sum_durations(spans):
            unusable.append(timeline.intersect(mono.spans(label), gaps))
    seconds = timeline.sum_durations(unusable_spans := timeline.union(*unusable))
    unsure = timeline.union(refined.unsure, unusable_spans, timeline.intersect(mono.unsure, gaps))
    is_substantial = seconds > config.max_conflict_share * timeline.sum_durations(_get_speech(mono))
    warnings = [_GAP_WARNING.format(seconds)] if is_substantial else []
    return replace(refined, unsure=timeline.to_tuples(unsure), doubts=(*refined.doubts, *warnings))


def refine_with_channels(
    mono_diarization: Diarization,
    audio: Mixdown,
    speakers: SpeakerRange | None = None,
    config: MultichannelConfig = DEFAULT_CONFIG,
    *,
    channel_diarizer: Diarizer | None = None,
    thread_count: int = 1,
) -> Diarization:
    """Return the refined diarization, or `mono_diarization` itself if `audio` has no separate microphones.

    `channel_diarizer` is run on each microphone's speech, to find further speakers who share it.
    """
    channel_powers, gaps_by_channel = audio.get_channel_powers(), audio.channels.get_recorder_gaps()
    gaps = timeline.union(*gaps_by_channel.values())
    if not (microphones := detect_microphones(channel_powers, _get_speech(mono_diarization), config, gaps)):
        return mono_diarization
    allowed = speakers or SpeakerRange(1, len(mono_diarization.speakers) + len(channel_powers))
    channel_speakers = _find_speakers(mono_diarization, microphones, audio, allowed.maximum)
    conflicts = _find_conflicts(mono_diarization, channel_speakers, config)
    if channel_diarizer:
        channel_speakers = _split_shared_microphones(
            channel_speakers, audio, channel_diarizer, allowed.maximum, thread_count, config
        )
    if allowed.minimum <= len(channel_speakers) <= allowed.maximum:
        merged_speakers = _merge_fragments(channel_speakers, len(channel_speakers) - allowed.minimum, config)
        refined = _build_diarization(mono_diarization, merged_speakers, conflicts, config)
    else:
        refined = replace(mono_diarization, channels=_select_channels(mono_diarization, microphones, channel_powers))
    return _mark_recorder_gaps(refined, mono_diarization, gaps_by_channel, config)

"""Separation of a recording's overlaps, conditioned on each speaker's solo speech and on the surrounding turns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import extract_spans
from tellapart.diarization import WarningCode, has_warning
from tellapart.overlap.verification import SegmentVerifier, compute_match_log_odds
from tellapart.records import SAMPLE_RATE, AudioStream, Diarization, Floats
from tellapart.speech_models import separator
from tellapart.timeline import Spans


@dataclass(frozen=True)
class GuidedSeparationConfig:
    """The tunable values of guided separation."""

    context_seconds: float = 0.15  # on each side of an overlap; more costs time and gains little
    max_window_seconds: float = 3.0
    neighbor_seconds: float = 2.0  # a suspected second speaker is whoever else speaks this close, if only one does
    enrollment_span_count: int = 12
    enrollment_seconds: float = 20.0
    min_enrollment_seconds: float = 1.0
    min_level_db: float = -20  # relative to the speaker's solo speech; below it, they are not really speaking
    min_match_log_odds: float = 2.3  # of the verifier; the error rate rises below it, and hardly falls above it
    impurity_margin_log_odds: float = 0.7  # added where the solo speech that the verifier relies on may be impure


DEFAULT_CONFIG = GuidedSeparationConfig()


@dataclass(frozen=True, eq=False)
class SeparatedSegment:
    """One speaker's separated signal during an overlap, at `SAMPLE_RATE` and at the recording's level."""

    speaker: str
    start: float
    samples: Floats
    other_samples: Floats
    """The other speaker's separated signal."""
    verification_features: Mapping[str, float]

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / SAMPLE_RATE


@dataclass(frozen=True, eq=False)
class _Window:
    """One input of the network, and the intervals within it whose output is used."""

    speakers: tuple[str, str]
    start: float
    end: float
    targets: Spans


def _select_enrollment_spans(solo_spans: Spans, config: GuidedSeparationConfig) -> Spans:
    """Return the centres of the longest of `solo_spans`."""
    longest = solo_spans[np.argsort(solo_spans[:, 0] - solo_spans[:, 1], kind="stable")[: config.enrollment_span_count]]
    radius = config.enrollment_seconds / max(1, len(longest)) / 2
    return timeline.intersect(solo_spans, longest.mean(1, keepdims=True) + np.array([-radius, radius]))


def _clip_spans(spans: Spans, start: float, end: float) -> Spans:
    """Intersect `spans` with one interval, by bisection."""
    return spans[np.searchsorted(spans[:, 1], start, "right") : np.searchsorted(spans[:, 0], end)].clip(start, end)


def _find_pair_overlap(
    first: Spans, second: Spans, other_speech: Spans, uncertain_spans: Spans, neighbor_seconds: float
) -> Spans:
    """Return where both speakers are active, and where one is and the other is suspected."""
    near_first, near_second, near_other_speech = (
        timeline.dilate(item, neighbor_seconds) for item in (first, second, other_speech)
    )
    only_pair_nearby = timeline.subtract(timeline.intersect(near_first, near_second), near_other_speech)
    suspected = timeline.find_overlap(uncertain_spans, only_pair_nearby, timeline.union(first, second), min_count=3)
    return timeline.union(timeline.subtract(timeline.intersect(first, second), uncertain_spans), suspected)


def _plan_windows(
    pair: tuple[str, str],
    speech: Mapping[str, Spans],
    uncertain_spans: Spans,
    excluded: Spans,
    config: GuidedSeparationConfig,
) -> Iterator[_Window]:
    other_speech = timeline.union(*(speech[speaker] for speaker in speech if speaker not in pair))
    overlap = _find_pair_overlap(
        speech[pair[0]], speech[pair[1]], other_speech, uncertain_spans, config.neighbor_seconds
    )
    targets, context = timeline.subtract(overlap, timeline.union(other_speech, excluded)), config.context_seconds
    for first, last in timeline.subtract(timeline.dilate(targets, context), other_speech).tolist():
        edges = np.round(np.linspace(first, last, int((last - first) / config.max_window_seconds) + 2), 2)
        for start, end in pairwise([first, *edges[1:-1], last]):
            if len(window_targets := _clip_spans(targets, start, end)):
                yield _Window(pair, max(first, start - context), min(last, end + context), window_targets)


def _read_span_groups(audio: AudioStream, groups: list[Spans]) -> list[Floats]:
    """Return the concatenated samples of each group of spans, in one pass over `audio`."""
    entries = sorted((start, end, index) for index, spans in enumerate(groups) for start, end in spans.tolist())
    excerpts: list[list[Floats]] = [[] for _ in groups]
    for (*_, index), samples in zip(entries, extract_spans(audio, [entry[:2] for entry in entries]), strict=True):
        excerpts[index].append(samples)
    return [np.concatenate(group) for group in excerpts]


def _separate_window(
    window: _Window,
    samples: Floats,
    profiles: Floats,
    speech: Mapping[str, Spans],
    uncertain_spans: Spans,
    verifier: SegmentVerifier,
) -> Iterator[SeparatedSegment]:
    activity = [_clip_spans(speech[speaker], window.start, window.end) for speaker in window.speakers]
    sources = separator.separate_clip(samples, profiles, [spans - window.start for spans in activity])
    offset = timeline.seconds_to_index(window.start, SAMPLE_RATE)
    for row, speaker in enumerate(window.speakers):
        spans = [span for turn in activity[row] for span in _clip_spans(window.targets, *turn)]
        for first, last in timeline.seconds_to_index(spans, SAMPLE_RATE):
            indices = slice(first - offset, last - offset)
            source, other_source = sources[row, indices], sources[1 - row, indices]
            if len(source):
                start, end = first / SAMPLE_RATE, last / SAMPLE_RATE
                uncertain_fraction = timeline.sum_durations(_clip_spans(uncertain_spans, start, end)) / (end - start)
                features = verifier.compute_features(speaker, source, other_source, uncertain_fraction)
                yield SeparatedSegment(speaker, start, source, other_source, features)


def separate_overlaps(
    audio: AudioStream, diarization: Diarization, excluded: Spans, config: GuidedSeparationConfig = DEFAULT_CONFIG
) -> Iterator[SeparatedSegment]:
    """Yield the verified segments of each detected or suspected overlap of exactly two speakers, outside `excluded`."""
    speech = {speaker: diarization.spans(speaker) for speaker in diarization.speakers}
    enrollments = {
        speaker: spans
        for speaker in speech
        for spans in [_select_enrollment_spans(timeline.subtract(diarization.alone(speaker), excluded), config)]
        if timeline.sum_durations(spans) >= config.min_enrollment_seconds
    }
    uncertain_spans, pairs = timeline.union(diarization.unsure), combinations(enrollments, 2)
    windows = [window for pair in pairs for window in _plan_windows(pair, speech, uncertain_spans, excluded, config)]
    if not windows:
        return
    window_spans = [np.array([[window.start, window.end]]) for window in windows]
    excerpts = _read_span_groups(audio, [*enrollments.values(), *window_spans])
    solo_samples = dict(zip(enrollments, excerpts, strict=False))
    profiles = {speaker: separator.compute_speaker_profile(samples) for speaker, samples in solo_samples.items()}
    verifier = SegmentVerifier(solo_samples)
    is_impure = has_warning(diarization, WarningCode.HIGH_IMPURITY)
    min_log_odds = config.min_match_log_odds + config.impurity_margin_log_odds * is_impure
    for window, samples in zip(windows, excerpts[len(enrollments) :], strict=True):
        pair_profiles = np.array([profiles[speaker] for speaker in window.speakers])
        for segment in _separate_window(window, samples, pair_profiles, speech, uncertain_spans, verifier):
            is_active = verifier.compute_level_db(segment.speaker, segment.samples) >= config.min_level_db
            if is_active and compute_match_log_odds(segment.verification_features) >= min_log_odds:
                yield segment

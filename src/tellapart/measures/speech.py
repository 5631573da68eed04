"""Signal measures of one speaker's running speech: quality, rate and voice, overall and per turn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tellapart import timeline
from tellapart.measures import dictionary
from tellapart.measures.levels import FrameLevels
from tellapart.measures.quality import DRR_COLUMN, find_withheld_measures, measure_quality, withhold_measures
from tellapart.measures.records import (
    MAX_EGEMAPS_SECONDS,
    MAX_SPEECH_SECONDS,
    NO_PRAAT_REASON,
    UNVOICED_REASON,
    FloorTurn,
    MeasureConfig,
    MeasureValues,
    Segment,
)
from tellapart.measures.reverberation import estimate_drr
from tellapart.measures.sampling import extract_segments, select_evenly, split_spans
from tellapart.measures.syllables import detect_nuclei, select_loud_nuclei
from tellapart.measures.vocalizations import MIN_SEGMENT_SECONDS, estimate_f0_limit, remove_vocalizations
from tellapart.records import SAMPLE_RATE, AudioStream
from tellapart.timeline import FRAME_RATE, Spans

if TYPE_CHECKING:
    import parselmouth

    from tellapart.measures.voice import PitchTracker

MIN_SPEECH_SECONDS = 1.0

_MAX_SEGMENT_SECONDS = 20.0
_MIN_DRR_SECONDS = 3.0  # with less, a reverberant room is often estimated as dry
_MAX_DRR_SECONDS = 90.0
_MIN_NUCLEUS_RATE = 0.5  # per second; whisper and noise have a few peaks that are periodic by chance
_MIN_TURN_SECONDS = 0.5  # of analysed speech, for a turn's rate
_MIN_TURN_VOICED_FRAMES = 10


@dataclass(frozen=True)
class SpeakerActivity:
    """One speaker's audio channel and speech intervals."""

    audio: AudioStream
    levels: FrameLevels
    speech: Spans
    """Split at pauses of `MeasureConfig.shortest_pause`."""
    phrases: Spans
    """Split at pauses of `DEFAULT_PAUSE_SECONDS`, so that `shortest_pause` affects no signal measure."""
    exclusive_phrases: Spans
    """`phrases` without the intervals that may contain another speaker."""


class _Contours:
    """Accumulates the analysed intervals, syllable nuclei and voiced frames of one speaker's segments."""

    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []
        self.nuclei = [np.zeros((0, 2))]
        self.f0_frames = [np.zeros((0, 2))]

    def add_segment(self, segment: Segment, tracker: "PitchTracker | None") -> "parselmouth.Pitch | None":
        self.spans.append((segment.start, segment.start + len(segment.samples) / SAMPLE_RATE))
        self.nuclei.append(detect_nuclei(segment))
        if tracker is None:
            return None
        pitch = tracker.track_pitch(segment.samples)
        frames = np.column_stack([segment.start + pitch.xs(), pitch.selected_array["frequency"]])
        self.f0_frames.append(frames[frames[:, 1] > 0])
        return pitch


def select_segments(audio: AudioStream, spans: Spans) -> tuple[list[Segment], Iterable[Segment]]:
    """Return a sample of up to `MAX_SPEECH_SECONDS` of `spans`, and lazily the rest, without crying or laughter."""
    spans = split_spans(timeline.filter_by_duration(spans, MIN_SEGMENT_SECONDS), _MAX_SEGMENT_SECONDS)
    indices = select_evenly(spans[:, 1] - spans[:, 0], MAX_SPEECH_SECONDS)
    sample = list(extract_segments(audio, spans[indices]))
    f0_limit_hz = estimate_f0_limit(sample)
    remainder = extract_segments(audio, np.delete(spans, indices, 0))
    return list(remove_vocalizations(sample, f0_limit_hz)), remove_vocalizations(remainder, f0_limit_hz)


def _limit_duration(segments: Sequence[Segment], max_seconds: float) -> list[NDArray[np.float32]]:
    indices = select_evenly([len(segment.samples) / SAMPLE_RATE for segment in segments], max_seconds)
    return [segments[index].samples for index in indices]


def estimate_segment_drr(segments: Sequence[Segment]) -> float | str:
    """Return the DRR in dB, or the reason why it cannot be estimated."""
    if sum(len(segment.samples) for segment in segments) < _MIN_DRR_SECONDS * SAMPLE_RATE:
        return f"reverberation cannot be estimated from under {_MIN_DRR_SECONDS:g} s of speech"
    return estimate_drr(_limit_duration(segments, _MAX_DRR_SECONDS))


def measure_segment_quality(segments: Sequence[Segment], levels: FrameLevels) -> MeasureValues:
    """Return `seconds_used`, and the quality relative to the noise that is near each second of `segments`."""
    offsets = [np.arange(0, len(segment.samples), SAMPLE_RATE) / SAMPLE_RATE for segment in segments]
    times = [segment.start + offset for segment, seconds in zip(segments, offsets, strict=True) for offset in seconds]
    samples = [segment.samples for segment in segments]
    seconds_used = sum(map(len, samples)) / SAMPLE_RATE
    return {"seconds_used": seconds_used} | measure_quality(samples, levels.estimate_noise_near(times))


def measure_optional_egemaps(
    segments: Sequence[Segment], withheld: MeasureValues, config: MeasureConfig
) -> MeasureValues:
    if not config.egemaps:
        return {}
    from tellapart.measures.egemaps import measure_egemaps

    return measure_egemaps(_limit_duration(segments, MAX_EGEMAPS_SECONDS), withheld)


def _measure_voice(
    segments: Sequence[Segment], withheld: MeasureValues, config: MeasureConfig, contours: _Contours
) -> tuple[MeasureValues, "PitchTracker | None"]:
    """Add `segments` to `contours`, and return the voice measures and, for a voiced speaker, the pitch tracker."""
    samples, names = [segment.samples for segment in segments], [column.name for column in dictionary.VOICE_COLUMNS]
    if not config.praat:
        for segment in segments:
            contours.add_segment(segment, None)
        return dict.fromkeys(names, NO_PRAAT_REASON), None
    from tellapart.measures.voice import VoiceAnalysis, fit_pitch_tracker, measure_voice

    tracker = fit_pitch_tracker(samples)
    pitches = [contours.add_segment(segment, tracker) for segment in segments]
    if tracker is None or not (analysis := VoiceAnalysis(samples, pitches, tracker)).is_voiced:
        del contours.f0_frames[1:]
        return dict.fromkeys(names, UNVOICED_REASON), None
    return {name: withheld.get(name, "") for name in names} | measure_voice(analysis, withheld), tracker


def _annotate_turns(
    turns: Sequence[FloorTurn], contours: _Contours, nucleus_times: NDArray[np.float64] | None, levels: FrameLevels
) -> list[FloorTurn]:
    spans, f0_frames = timeline.union(contours.spans), np.concatenate(contours.f0_frames)
    f0_frames = f0_frames[np.argsort(f0_frames[:, 0])]
    is_analyzed = timeline.spans_to_mask(spans, len(levels.frames))
    annotated = []
    for turn in turns:
        frames = slice(*timeline.seconds_to_index((turn.start, turn.end), FRAME_RATE))
        levels_db = levels.frames[frames][is_analyzed[frames]]
        f0_hz = f0_frames[slice(*np.searchsorted(f0_frames[:, 0], (turn.start, turn.end))), 1]
        rate = None
        if nucleus_times is not None and (seconds := len(levels_db) / FRAME_RATE) >= _MIN_TURN_SECONDS:
            rate = round(float(np.diff(np.searchsorted(nucleus_times, (turn.start, turn.end)))[0] / seconds), 2)
        pitch_hz = round(float(np.median(f0_hz)), 1) if len(f0_hz) >= _MIN_TURN_VOICED_FRAMES else None
        intensity_db = round(float(10 * np.log10(np.mean(10 ** (levels_db / 10)))), 1) if len(levels_db) else None
        annotated.append(replace(turn, pitch_hz=pitch_hz, intensity_db=intensity_db, articulation_rate=rate))
    return annotated


def measure_speech(
    activity: SpeakerActivity, windows: Spans, timing: MeasureValues, turns: Sequence[FloorTurn], config: MeasureConfig
) -> tuple[MeasureValues, Sequence[FloorTurn]]:
    """Return one speaker's measures within `windows`, `timing` included, and their `turns` with per-turn measures."""
    segments, remainder = select_segments(activity.audio, timeline.intersect(activity.exclusive_phrases, windows))
    if (seconds_used := sum(len(segment.samples) for segment in segments) / SAMPLE_RATE) < MIN_SPEECH_SECONDS:
        return timing | {"seconds_used": seconds_used}, turns
    values = timing | measure_segment_quality(segments, activity.levels)
    values[DRR_COLUMN] = estimate_segment_drr(segments)
    withheld, contours = find_withheld_measures(values), _Contours()
    voice_values, tracker = _measure_voice(segments, withheld, config, contours)
    for segment in remainder:
        contours.add_segment(segment, tracker)

    nucleus_times = select_loud_nuclei(np.concatenate(contours.nuclei))
    rate = len(nucleus_times) / timeline.sum_durations(np.array(contours.spans))
    if has_nuclei := rate >= _MIN_NUCLEUS_RATE:
        rate *= timeline.sum_durations(timeline.intersect(activity.phrases, windows))
        rate /= timeline.sum_durations(timeline.intersect(activity.speech, windows))
        values["articulation_rate"] = rate
        values["syllable_rate"] = share if isinstance(share := timing["pause_share"], str) else rate * (1 - share)
    else:
        values |= dict.fromkeys(("articulation_rate", "syllable_rate"), "too few voiced syllables")
    values = withhold_measures(values, withheld) | voice_values | measure_optional_egemaps(segments, withheld, config)
    return values, _annotate_turns(turns, contours, nucleus_times if has_nuclei else None, activity.levels)

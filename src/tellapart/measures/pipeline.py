"""Compute all measures of each speaker in one recording, section by section."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization.phonation import detect_phonation, detect_sound
from tellapart.measures import dictionary
from tellapart.measures.levels import FrameLevels
from tellapart.measures.records import (
    DEFAULT_PAUSE_SECONDS,
    MEASURES_VERSION,
    UNASSIGNED_SPEAKER,
    FloorTurn,
    MeasureConfig,
    MeasuredSection,
    MeasureValues,
    SectionMeasures,
)
from tellapart.measures.speech import (
    MIN_SPEECH_SECONDS,
    SpeakerActivity,
    estimate_segment_drr,
    measure_speech,
    select_segments,
)
from tellapart.measures.tasks import measure_ddk_task, measure_vowel_task
from tellapart.measures.timing import build_floor_turns, measure_timing
from tellapart.records import Diarization, Floats, SpeechTask
from tellapart.timeline import Spans

_COLLAR_SECONDS = 0.1  # around other speakers' turns: the uncertainty of a turn boundary
_VOWEL_MARGIN_SECONDS = 0.2  # a creaky onset or offset is not background
_MAX_DDK_GAP_SECONDS = 0.5
_TURN_TAKING_PREFIXES = ("latency_", "interruptions_", "backchannel_")


def _is_mostly_covered(spans: Spans, cover: Spans) -> bool:
    return 2 * timeline.sum_durations(timeline.intersect(spans, cover)) > timeline.sum_durations(spans)


def _assign_spans(spans: Spans, diarization: Diarization) -> dict[str, Spans]:
    """Give each of `spans` to the only speaker whose turns cover most of it, or else to `UNASSIGNED_SPEAKER`."""
    assigned = defaultdict(list)
    for span in spans:
        speakers = [name for name in diarization.speakers if _is_mostly_covered(span[None], diarization.spans(name))]
        assigned[speakers[0] if len(speakers) == 1 else UNASSIGNED_SPEAKER].append(span)
    return {speaker: np.array(pairs) for speaker, pairs in assigned.items()}


def _fill_reasons(values: MeasureValues, reason: str, config: MeasureConfig) -> MeasureValues:
    """Give `reason` to each of the common columns that `values` lacks."""
    names = [column.name for column in dictionary.MEASURE_COLUMNS]
    if config.egemaps:
        from tellapart.measures.egemaps import list_egemaps_columns

        names += list_egemaps_columns()
    return dict.fromkeys(names, reason) | values


@dataclass(frozen=True)
class _RecordingAnalysis:
    speaker_audio: Mapping[str, Mixdown]
    diarization: Diarization
    config: MeasureConfig
    sections: Sequence[MeasuredSection]
    excluded: Spans

    def get_windows(self, sections: Iterable[MeasuredSection]) -> Spans:
        return timeline.subtract([(section.start, section.end) for section in sections], self.excluded)

    def _get_task_windows(self, *tasks: SpeechTask | None) -> Spans:
        return self.get_windows(section for section in self.sections if section.task in tasks)

    def _get_other_spans(self, speaker: str) -> Spans:
        return timeline.union([(turn.start, turn.end) for turn in self.diarization.turns if turn.speaker != speaker])

    @cached_property
    def _frames(self) -> dict[Mixdown, Floats]:
        return {audio: audio.get_frame_levels() for audio in set(self.speaker_audio.values())}

    @cached_property
    def phonation(self) -> Spans:
        mixture, diarization = self.speaker_audio[UNASSIGNED_SPEAKER], self.diarization
        vowel_windows = self._get_task_windows("vowel")
        spans = detect_phonation(mixture, self._frames[mixture], vowel_windows)
        # Turns that the caller supplied as a speech task, or as a dialogue, remain speech even if most are monotone.
        turn_groups = []
        if len(self._get_task_windows("conversation", "monologue", "reading")):
            turn_groups = list(map(diarization.spans, diarization.speakers))
        elif len(diarization.speakers) > 1:
            turn_groups = [self._get_other_spans(UNASSIGNED_SPEAKER)]
        speech_vowels = timeline.subtract(spans, timeline.union(vowel_windows, diarization.phonation))
        if any(_is_mostly_covered(turns, speech_vowels) for turns in turn_groups):
            return timeline.select_overlapping(spans, vowel_windows)
        return spans

    @cached_property
    def _ddk_trials(self) -> Spans:
        sound = detect_sound(self._frames[self.speaker_audio[UNASSIGNED_SPEAKER]])
        trials = timeline.dilate(timeline.union(sound, max_gap=_MAX_DDK_GAP_SECONDS), _COLLAR_SECONDS)
        return timeline.intersect(trials, self._get_task_windows("ddk"))

    @cached_property
    def _levels(self) -> dict[str, FrameLevels]:
        turns, unsure = self._get_other_spans(UNASSIGNED_SPEAKER), self.diarization.unsure
        foreground = timeline.union(
            turns, unsure, self.excluded, timeline.dilate(self.phonation, _VOWEL_MARGIN_SECONDS), self._ddk_trials
        )
        levels = {audio: FrameLevels.from_frames(frames, foreground) for audio, frames in self._frames.items()}
        return {speaker: levels[audio] for speaker, audio in self.speaker_audio.items()}

    @cached_property
    def _activities(self) -> dict[str, SpeakerActivity]:
        activities = {}
        for speaker in self.diarization.speakers:
            levels, other_spans = self._levels[speaker], self._get_other_spans(speaker)
            spans = timeline.subtract(self.diarization.spans(speaker), self.phonation)
            speech_by_pause = {
                seconds: timeline.subtract(levels.split_at_pauses(spans, other_spans, seconds), self.phonation)
                for seconds in {self.config.shortest_pause, DEFAULT_PAUSE_SECONDS}
            }
            speech, phrases = speech_by_pause[self.config.shortest_pause], speech_by_pause[DEFAULT_PAUSE_SECONDS]
            uncertain = timeline.union(timeline.dilate(other_spans, _COLLAR_SECONDS), self.diarization.unsure)
            exclusive_phrases = timeline.subtract(phrases, uncertain)
            activities[speaker] = SpeakerActivity(
                self.speaker_audio[speaker], levels, speech, phrases, exclusive_phrases
            )
        return activities

    def _measure_speech(self, name: str, windows: Spans, task: SpeechTask) -> SectionMeasures:
        speech = {speaker: activity.speech for speaker, activity in self._activities.items()}
        turns = build_floor_turns(speech, windows, self.phonation, self.config.shortest_pause)
        speakers: dict[str, MeasureValues] = {}
        annotated_turns: list[FloorTurn] = []
        for speaker in dict.fromkeys(turn.speaker for turn in turns):
            timing, own_turns = measure_timing(speaker, turns), [turn for turn in turns if turn.speaker == speaker]
            if task != "conversation":
                timing |= {key: "not a conversation" for key in timing if key.startswith(_TURN_TAKING_PREFIXES)}
            values, speaker_turns = measure_speech(self._activities[speaker], windows, timing, own_turns, self.config)
            speakers[speaker] = _fill_reasons(values, f"under {MIN_SPEECH_SECONDS:g} s of speech alone", self.config)
            annotated_turns += speaker_turns
        return SectionMeasures(name, speakers, tuple(sorted(annotated_turns, key=lambda turn: turn.start)), task)

    @cached_property
    def _speech_drrs(self) -> dict[str, float]:
        """The DRR of each speaker's running speech in the whole recording."""
        drrs = {}
        for speaker, activity in self._activities.items():
            spans = timeline.subtract(activity.exclusive_phrases, timeline.union(self._ddk_trials, self.excluded))
            segments, _ = select_segments(activity.audio, spans)
            if isinstance(drr := estimate_segment_drr(segments), float):
                drrs[speaker] = drr
        return drrs

    def _measure_vowels(self, windows: Spans) -> dict[str, MeasureValues]:
        speakers = {}
        for speaker, vowels in _assign_spans(timeline.intersect(self.phonation, windows), self.diarization).items():
            drrs = self._speech_drrs
            drr_db = drrs.get(speaker, median(drrs.values())) if drrs else None
            audio, levels = self.speaker_audio[speaker], self._levels[speaker]
            uncertain = timeline.dilate(self._get_other_spans(speaker), _COLLAR_SECONDS)
            values = measure_vowel_task(audio, levels, vowels, uncertain, drr_db, self.config)
            speakers[speaker] = _fill_reasons(values, "not defined for a vowel", self.config)
        return speakers

    def _measure_ddk(self, windows: Spans) -> dict[str, MeasureValues]:
        return {
            speaker: _fill_reasons(values, "not defined for syllable repetition", self.config)
            for speaker, trials in _assign_spans(
                timeline.intersect(self._ddk_trials, windows), self.diarization
            ).items()
            if (values := measure_ddk_task(self.speaker_audio[speaker], self._levels[speaker], trials))
        }

    def measure_section(self, name: str, task: SpeechTask | None, windows: Spans) -> list[SectionMeasures]:
        if task == "ddk":
            return [SectionMeasures(name, self._measure_ddk(windows), task=task)]
        vowels = self._measure_vowels(windows)
        speech = None if task == "vowel" else self._measure_speech(name, windows, task or "conversation")
        if speech is None or (task is None and vowels and not speech.speakers):
            return [SectionMeasures(name, vowels, task="vowel")]
        return [speech, SectionMeasures(name, vowels, task="vowel", is_embedded=True)] if vowels else [speech]


def measure_recording(
    speaker_audio: Mapping[str, Mixdown],
    diarization: Diarization,
    config: MeasureConfig,
    sections: Sequence[MeasuredSection] = (MeasuredSection(),),
    excluded: ArrayLike = (),
) -> list[SectionMeasures]:
    """Return one result per distinct section name and task, and one more for the vowels within a section's speech.

    `speaker_audio` maps speakers who share a channel to the same object, and `UNASSIGNED_SPEAKER` to the mixture,
    which defaults to the first stream. No measure uses or crosses an `excluded` span. Signal measures also omit
    `diarization.unsure`. Timing measures include it, because uncertainty concentrates at speaker changes, and
    omitting it would bias latencies and interruptions.
    """
    streams = {UNASSIGNED_SPEAKER: next(iter(speaker_audio.values()))} | dict(speaker_audio)
    analysis = _RecordingAnalysis(streams, diarization, config, sections, timeline.union(excluded))
    results = []
    for name, task in dict.fromkeys((section.name, section.task) for section in sections):
        windows = analysis.get_windows(section for section in sections if (section.name, section.task) == (name, task))
        results += analysis.measure_section(name, task, windows)
    return [msgspec.structs.replace(result, version=MEASURES_VERSION) for result in results]

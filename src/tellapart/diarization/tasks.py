"""Adapt a diarization to sustained vowels and syllable repetition, which a speech model does not label reliably."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization import WarningCode
from tellapart.diarization.phonation import detect_phonation, detect_sound
from tellapart.records import SAMPLE_RATE, AudioStream, Diarization, Floats, SpeechTask
from tellapart.timeline import Spans

_MAX_INCIDENTAL_SPEECH_SECONDS = 2.0  # with no more speech than this, the recording is a vowel task
_MIN_CONVERSATION_SECONDS = 20.0  # of speech; with less, diarizing again gains nothing
_FRAGMENT_SECONDS = 0.3  # a turn this close to a vowel and this short is its onset or offset
_MAX_SOUND_GAP_SECONDS = 0.5


def _remove_spans(diarization: Diarization, spans: Spans) -> dict[str, Spans]:
    """Return each speaker's turns without `spans`, and without the fragments that adjoin them."""
    margins, remaining = timeline.dilate(spans, _FRAGMENT_SECONDS), {}
    for speaker in diarization.speakers:
        turns = timeline.subtract(diarization.spans(speaker), spans)
        if len(turns := timeline.select_overlapping(turns, timeline.subtract(turns, margins))):
            remaining[speaker] = turns
    return remaining


def apply_task(
    diarization: Diarization, audio: Mixdown, task: SpeechTask | None = None, ddk_sections: ArrayLike = ()
) -> Diarization:
    """Return `diarization` with its `phonation`.

    Who sustains a vowel cannot be told from their speech, so within speech it is in nobody's turn. In a vowel or
    ddk task, and in a recording with hardly any speech, it gets a speaker of its own. In another single-speaker task
    it belongs to the only speaker. The sound within `ddk_sections` is treated like a vowel.
    """
    levels_db, is_single_speaker = audio.get_frame_levels(), task not in (None, "conversation")
    sound = timeline.union(detect_sound(levels_db), max_gap=_MAX_SOUND_GAP_SECONDS)
    if is_single_speaker:
        doubts = tuple(message for message in diarization.doubts if message != WarningCode.SINGLE_SPEAKER.message)
        diarization = replace(diarization, doubts=doubts)
    if task == "ddk" and len(diarization.speakers) > 1:
        return replace(diarization, phonation=timeline.to_tuples(sound))
    phonation = sound if task == "ddk" else detect_phonation(audio, levels_db, [(0, np.inf)] if task == "vowel" else ())
    if task == "vowel" and not len(phonation) and not diarization.turns:
        phonation = sound  # an aphonic or severely dysphonic attempt
    phonation = timeline.union(phonation, timeline.intersect(sound, ddk_sections))
    if not len(phonation):
        return diarization
    speaker_spans = {} if task == "ddk" else _remove_spans(diarization, phonation)
    speech_seconds = sum(map(timeline.sum_durations, speaker_spans.values()))
    has_own_speaker = task in ("vowel", "ddk") or speech_seconds <= _MAX_INCIDENTAL_SPEECH_SECONDS
    if is_single_speaker and not has_own_speaker and len(speaker_spans) == 1:
        speaker_spans = {speaker: timeline.union(spans, phonation) for speaker, spans in speaker_spans.items()}
    names = {speaker: speaker for speaker in speaker_spans}
    if has_own_speaker or len(speaker_spans) < len(diarization.speakers):
        speaker_spans |= {"": phonation} if has_own_speaker else {}
        ordered = sorted(speaker_spans, key=lambda speaker: speaker_spans[speaker][0, 0])
        names = {speaker: str(number) for number, speaker in enumerate(ordered, 1)}
    return replace(
        diarization,
        turns=Diarization.build_turns({names[speaker]: spans for speaker, spans in speaker_spans.items()}),
        unsure=timeline.to_tuples(timeline.subtract(diarization.unsure, phonation)),
        channels={names[speaker]: index for speaker, index in diarization.channels.items() if speaker in names},
        impurity=None if has_own_speaker else diarization.impurity,
        doubts=() if has_own_speaker else diarization.doubts,
        phonation=timeline.to_tuples(phonation),
    )


@dataclass(frozen=True, eq=False)
class _CutStream:
    """`audio` without the intervals `removed`."""

    audio: AudioStream
    removed: Spans

    def iter_blocks(self) -> Iterator[Floats]:
        offset = 0
        for block in self.audio.iter_blocks():
            yield block[~timeline.spans_to_mask(self.removed - offset / SAMPLE_RATE, len(block), SAMPLE_RATE)]
            offset += len(block)

    def restore_times(self, spans: ArrayLike) -> Spans:
        """Map `spans` of this stream to the timeline of `audio`."""
        durations = np.r_[0, np.cumsum(self.removed[:, 1] - self.removed[:, 0])]
        cut_times, pairs = self.removed[:, 1] - durations[1:], timeline.union(spans)
        return timeline.subtract(pairs + durations[np.searchsorted(cut_times, pairs)], self.removed)


def diarize_task(
    diarize: Callable[[AudioStream], Diarization],
    audio: Mixdown,
    task: SpeechTask | None = None,
    ddk_sections: ArrayLike = (),
) -> Diarization:
    """Diarize `audio` and apply `task`. A conversation with phonation is diarized again without it.

    The second pass keeps a vowel from forming a cluster or shifting the others. Speakers with their own microphones
    do not need it.
    """
    diarization = apply_task(diarize(audio), audio, task, ddk_sections)
    speech = timeline.subtract([(turn.start, turn.end) for turn in diarization.turns], diarization.phonation)
    is_conversation = task in (None, "conversation") and timeline.sum_durations(speech) >= _MIN_CONVERSATION_SECONDS
    if not (is_conversation and diarization.phonation) or diarization.channels:
        return diarization
    stream = _CutStream(audio, timeline.union(diarization.phonation))
    cut = diarize(stream)
    unsure = timeline.union(stream.restore_times(cut.unsure), audio.channels.get_damaged_spans())
    return replace(
        diarization,
        turns=Diarization.build_turns({speaker: stream.restore_times(cut.spans(speaker)) for speaker in cut.speakers}),
        unsure=timeline.to_tuples(unsure),
        impurity=cut.impurity,
        doubts=(*audio.channels.describe_damage(), *cut.doubts),
    )

"""Measures of the two tasks that are voice but not speech: sustained vowels and syllable repetition."""

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.measures import dictionary
from tellapart.measures.levels import FrameLevels
from tellapart.measures.quality import DRR_COLUMN, find_withheld_measures, withhold_measures
from tellapart.measures.records import NO_PRAAT_REASON, UNVOICED_REASON, MeasureConfig, MeasureValues
from tellapart.measures.sampling import extract_segments
from tellapart.measures.speech import measure_optional_egemaps, measure_segment_quality
from tellapart.measures.syllables import measure_ddk
from tellapart.measures.vowel_reverberation import estimate_vowel_drr
from tellapart.records import AudioStream
from tellapart.timeline import Spans

_ONSET_SECONDS = 0.5  # removed from each end of a vowel, but at most `_ONSET_SHARE` of it
_ONSET_SHARE = 0.15
_MAX_STEADY_SECONDS = 5.0
_MIN_STEADY_SECONDS = 0.55  # long enough for the minimum of voiced frames
_MIN_TRIAL_SECONDS = 0.5


def _find_steady_part(vowel: Spans, uncertain: Spans) -> Spans:
    """Return the middle of `vowel`, or of its longest part outside `uncertain`; empty if that is too short."""
    onset_seconds = min(_ONSET_SECONDS, _ONSET_SHARE * timeline.sum_durations(vowel))
    parts = timeline.subtract(timeline.dilate(vowel, -onset_seconds), uncertain)
    longest = timeline.filter_by_duration(parts[np.argsort(parts[:, 0] - parts[:, 1])[:1]], _MIN_STEADY_SECONDS)
    return np.round(timeline.dilate(longest, min(0, _MAX_STEADY_SECONDS - timeline.sum_durations(longest)) / 2), 2)


def measure_vowel_task(
    audio: Mixdown, levels: FrameLevels, vowels: Spans, uncertain: Spans, drr_db: float | None, config: MeasureConfig
) -> MeasureValues:
    """Measure the longest of one speaker's `vowels`. `uncertain` may contain another speaker.

    `drr_db` is the estimate from the recording's running speech, which is more robust to noise than the vowel's own.
    """
    durations = vowels[:, 1] - vowels[:, 0]
    values: MeasureValues = {"phonation_time": float(durations.max()), "phonation_count": len(vowels)}
    columns = (*dictionary.VOICE_COLUMNS, *dictionary.STEADY_VOWEL_COLUMNS)
    if not len(steady_spans := _find_steady_part(vowels[[durations.argmax()]], uncertain)):
        columns = (*columns, *dictionary.INTERVAL_COLUMNS, *dictionary.QUALITY_COLUMNS)
        reason = f"no steady part of {_MIN_STEADY_SECONDS:g} s free of other voices"
        return values | dict.fromkeys([*(column.name for column in columns), DRR_COLUMN], reason)
    segments = list(extract_segments(audio, steady_spans))
    values |= measure_segment_quality(segments, levels)
    noise_db = levels.estimate_noise_near(steady_spans[0].tolist())
    values[DRR_COLUMN] = estimate_vowel_drr(segments[0].samples, noise_db) if drr_db is None else drr_db
    values |= {"interval_start": float(steady_spans[0, 0]), "interval_end": float(steady_spans[0, 1])}
    values |= {column.name: UNVOICED_REASON if config.praat else NO_PRAAT_REASON for column in columns}
    if config.praat:
        from tellapart.measures.vowel import measure_steady_vowel

        values |= measure_steady_vowel(segments[0].samples, audio.read_source_interval(*steady_spans[0])) or {}
    withheld = find_withheld_measures(values, is_vowel=True)
    return withhold_measures(values, withheld) | measure_optional_egemaps(segments, withheld, config)


def measure_ddk_task(audio: AudioStream, levels: FrameLevels, trials: Spans) -> MeasureValues | None:
    """Measure one speaker's syllable repetition within `trials`, or return None if there is none."""
    segments = list(extract_segments(audio, timeline.filter_by_duration(trials, _MIN_TRIAL_SECONDS)))
    if not segments or not (values := measure_ddk(segments)):
        return None
    return values | measure_segment_quality(segments, levels)

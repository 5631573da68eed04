"""Frame levels of a recording, and level-based speech and silence detection."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tellapart import timeline
from tellapart.features.levels import MIN_LEVEL_DB, compute_frame_levels
from tellapart.records import AudioStream, Floats, Indices
from tellapart.timeline import FRAME_RATE, Spans

DIGITAL_SILENCE_DB = -105
_LOCAL_NOISE_FRAMES = 300
_SPEECH_MARGIN_SECONDS = 0.1  # excludes breath and reverberation from the noise estimate
_MIN_NOISE_SECONDS = 0.2
_VOWEL_PERCENTILE = 95  # of a speaker's frame levels
_MAX_SPEECH_RANGE_DB = 40.0  # from the vowels down to the weakest consonants
_MIN_SPEECH_RANGE_DB = 25.0  # a frame this close to the vowel level is speech at any noise level
_NOISE_MARGIN_DB = 6.0  # stationary noise stays within this of its median
_SILENCE_RANGE_DB = 33.0  # below the vowel level
_MAX_BRIDGED_GAP_SECONDS = 0.6  # a longer gap between turns is a pause at any level


@dataclass(frozen=True, eq=False)
class FrameLevels:
    """Levels in dBFS."""

    frames: Floats
    background_indices: Indices
    """The frames from which the noise level is estimated; empty if there are too few."""

    @classmethod
    def from_audio(cls, audio: AudioStream, foreground: Spans) -> Self:
        return cls.from_frames(compute_frame_levels(audio), foreground)

    @classmethod
    def from_frames(cls, frames: Floats, foreground: Spans) -> Self:
        """The background is what lies outside `foreground`: all speech, other voice, and excluded intervals.

        Digital silence, from padding or a muted microphone, is background only if there is no other.
        """
        is_background = ~timeline.spans_to_mask(timeline.dilate(foreground, _SPEECH_MARGIN_SECONDS), len(frames))
        for mask in (is_background & (frames > DIGITAL_SILENCE_DB), is_background):
            if mask.sum() >= _MIN_NOISE_SECONDS * FRAME_RATE:
                return cls(frames, np.flatnonzero(mask))
        return cls(frames, np.zeros(0, np.int64))

    @cached_property
    def noise_db(self) -> float | None:
        """The median level of the background."""
        return float(np.median(self.frames[self.background_indices])) if len(self.background_indices) else None

    def estimate_noise_near(self, times: Sequence[float]) -> float | None:
        """Return the noise level that three quarters of `times` do not exceed, each judged by its nearest background.

        Noise that comes and goes counts if it accompanies the speech, and a long event between turns does not.
        """
        if not len(indices := self.background_indices):
            return None
        windows = sliding_window_view(self.frames[indices], min(len(indices), _LOCAL_NOISE_FRAMES))
        starts = np.searchsorted(indices, timeline.seconds_to_index(times, FRAME_RATE)) - windows.shape[1] // 2
        return float(np.percentile(np.median(windows[np.clip(starts, 0, len(windows) - 1)], 1), 75))

    @property
    def _noise_ceiling_db(self) -> float:
        return (MIN_LEVEL_DB if self.noise_db is None else self.noise_db) + _NOISE_MARGIN_DB

    def _compute_silence_threshold(self, speaker_spans: Spans) -> float:
        levels = self.frames[timeline.spans_to_mask(speaker_spans, len(self.frames))]
        vowel_db = float(np.percentile(levels, _VOWEL_PERCENTILE)) if len(levels) else MIN_LEVEL_DB
        return max(vowel_db - _SILENCE_RANGE_DB, self._noise_ceiling_db)

    def detect_silence(self, speaker_spans: Spans) -> Spans:
        """Return where the level is far below that of `speaker_spans`, or close to the noise level."""
        return timeline.mask_to_spans(self.frames <= self._compute_silence_threshold(speaker_spans))

    def detect_speech(self, speaker_spans: Spans) -> Spans:
        """Return the speech within `speaker_spans`, by hysteresis thresholding.

        The thresholds are relative to each span's own vowel level, so a quiet turn is retained.
        """
        above_low, above_high = np.zeros((2, len(self.frames)), bool)
        silence_db = self._compute_silence_threshold(speaker_spans)
        for start, end in timeline.seconds_to_index(speaker_spans, FRAME_RATE):
            if len(levels := self.frames[start:end]):
                vowel_db = float(np.percentile(levels, _VOWEL_PERCENTILE))
                max_threshold_db = vowel_db - _MIN_SPEECH_RANGE_DB
                low_db = np.clip(self._noise_ceiling_db, vowel_db - _MAX_SPEECH_RANGE_DB, max_threshold_db)
                above_low[start:end] = levels > max(low_db, MIN_LEVEL_DB + 1)
                above_high[start:end] = levels > min(silence_db, max_threshold_db)
        return timeline.select_overlapping(timeline.mask_to_spans(above_low), timeline.mask_to_spans(above_high))

    def split_at_pauses(self, speaker_spans: Spans, other_spans: Spans, min_pause_seconds: float) -> Spans:
        """Return a speaker's speech, split at pauses only.

        A diarizer also leaves short gaps at weak sounds, so a short gap is a pause only if it contains silence.
        """
        speech = timeline.union(self.detect_speech(speaker_spans), max_gap=min_pause_seconds - 1e-6)
        gaps = timeline.subtract(timeline.union(speech, max_gap=_MAX_BRIDGED_GAP_SECONDS), speech)
        silences = timeline.intersect(self.detect_silence(speaker_spans), gaps)
        breaks = timeline.union(timeline.filter_by_duration(silences, min_pause_seconds), other_spans)
        return timeline.union(speech, timeline.subtract(gaps, timeline.select_overlapping(gaps, breaks)))

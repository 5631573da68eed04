"""Check the timing of tracks with no sound in common: in a conversation, their speech alternates."""

import numpy as np

from tellapart import timeline
from tellapart.diarization.multichannel.bleed import LogSpectra
from tellapart.timeline import FRAME_RATE, Spans

TURN_FRAMES = 10 * FRAME_RATE
"""About the longest turn. Speech may still alternate at a lag that is wrong by less."""

_NOISE_PERCENTILE = 10
_VOWEL_PERCENTILE = 99
_NOISE_MARGIN = 2.3  # in natural logarithms of power: 10 dB
_SPEECH_RANGE = 4.6  # 20 dB
_MAX_GAP_SECONDS = 0.3
_MIN_SPEECH_SECONDS = 0.15
_MIN_SCORE_RATIO = 0.8  # to the best lag's score; synchronous real calls have 0.88 or more
_MAX_RIVAL_RATIO = 0.65
_MAX_TIE_RATIO = 0.9  # short turns with long silences also avoid each other at other lags
_MIN_FRAME_COUNT = 20 * FRAME_RATE
_MAX_PADDING_FRAMES = FRAME_RATE // 4  # an encoder pads the end


def detect_activity(spectra: LogSpectra) -> Spans:
    """Return the intervals in which the level of `spectra` (frames, bands) is that of speech."""
    if not len(spectra):
        return timeline.union()
    levels = np.log(np.exp(spectra, dtype=np.float32).sum(1))
    noise_level, vowel_level = np.percentile(levels, [_NOISE_PERCENTILE, _VOWEL_PERCENTILE])
    spans = timeline.mask_to_spans(levels > max(noise_level + _NOISE_MARGIN, vowel_level - _SPEECH_RANGE))
    return timeline.filter_by_duration(timeline.union(spans, max_gap=_MAX_GAP_SECONDS), _MIN_SPEECH_SECONDS)


def check_alternation(first: Spans, second: Spans) -> bool | None:
    """Return whether two tracks' speech intervals, on one timeline, alternate better than at any distant lag.

    The result is False if one other lag is distinctly the best, and None if the intervals are inconclusive.
    """
    if not len(first) or not len(second):
        return None
    start = min(first.min(), second.min())
    frame_count = round((max(first.max(), second.max()) - start) * FRAME_RATE)
    masks = np.array([timeline.spans_to_mask(spans - start, frame_count) for spans in (first, second)], np.float32)
    first_spectrum, second_spectrum = np.fft.rfft(masks - masks.mean(1, keepdims=True), 2 << frame_count.bit_length())
    scores = -np.fft.irfft(first_spectrum * second_spectrum.conj())  # the negative covariance at each circular lag
    best_score, best_rival = scores.max(), np.roll(scores, -scores.argmax())[TURN_FRAMES:-TURN_FRAMES].max(initial=0)
    if frame_count < _MIN_FRAME_COUNT:
        return None
    if scores[0] > _MIN_SCORE_RATIO * best_score:
        return True if scores[TURN_FRAMES // 2 : -TURN_FRAMES // 2].max() < _MAX_TIE_RATIO * scores[0] else None
    return False if best_rival < _MAX_RIVAL_RATIO * best_score else None


def have_equal_duration(first: LogSpectra, second: LogSpectra) -> bool:
    """Return whether two tracks are as equal in duration as those of one multitrack recorder."""
    return abs(len(first) - len(second)) <= _MAX_PADDING_FRAMES

"""Selection of the speech that a speaker's embedding is computed from, and its quality measures."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import extract_spans
from tellapart.features.fbank import WindowType, compute_fbank, get_mel_center_frequencies
from tellapart.features.vectors import sample_evenly
from tellapart.records import AudioStream, Diarization, Floats
from tellapart.timeline import Spans

WINDOW_FRAMES = 200
MIN_FRAMES = 80

_COLLAR_SECONDS = 0.1  # another speaker is most likely at the edges of a turn
_SEGMENT_SECONDS = 2.025  # gives WINDOW_FRAMES frames
_MIN_SEGMENT_SECONDS = (1.5, 0.8, 0.25)  # tried in order until there is enough speech
_TARGET_RMS = 0.05
_DB_PER_LOG_POWER = 10 / np.log(10)
_MIDDLE_BINS = slice(15, 55)
_TELEPHONE_BINS = slice(12, 56)
_EMPTY_BIN_DB = 30  # a bin whose peaks are this far below the mid-band peaks is outside the bandwidth


def select_segments(spans: Spans, seconds: float) -> Spans:
    """Return about `seconds` of short segments from the interior of `spans`, evenly spread over the recording."""
    interiors = timeline.dilate(spans, -_COLLAR_SECONDS)
    cuts = [np.append(np.arange(start, end, _SEGMENT_SECONDS), end) for start, end in interiors]
    segments = np.array([pair for edges in cuts for pair in pairwise(edges)]).reshape(-1, 2)
    candidates = [timeline.filter_by_duration(segments, minimum) for minimum in _MIN_SEGMENT_SECONDS]
    usable = next((group for group in candidates if timeline.sum_durations(group) >= seconds), candidates[-1])
    if timeline.sum_durations(usable) <= seconds:
        return usable
    count = int(np.ceil(len(usable) * seconds / timeline.sum_durations(usable)))
    return usable.take(sample_evenly(len(usable), count), axis=0)


def compute_speaker_fbank(clips: Sequence[Floats], window: WindowType = "povey") -> Floats:
    """Return one level-normalized filter bank (frames, 80) for `clips`. Digital silence gives no frames."""
    clips = [clip for clip in clips if len(clip) and clip.std() > 0]
    gain = np.float32(_TARGET_RMS / np.median([clip.std() for clip in clips])) if clips else np.float32(1)
    return np.concatenate([compute_fbank(clip * gain, window=window) for clip in [*clips, np.zeros(0, np.float32)]])


def extract_speaker_fbanks(
    audio: AudioStream, diarization: Diarization, seconds: float, window: WindowType = "povey"
) -> dict[str, Floats]:
    """Return up to `seconds` of filter bank for each speaker with at least `MIN_FRAMES`, in one pass over `audio`."""
    clips: dict[str, list[Floats]] = {speaker: [] for speaker in diarization.speakers}
    requests = sorted(
        (*span, speaker) for speaker in clips for span in select_segments(diarization.alone(speaker), seconds).tolist()
    )
    for (*_, speaker), clip in zip(requests, extract_spans(audio, [row[:2] for row in requests]), strict=True):
        clips[speaker].append(clip)
    fbanks = {speaker: compute_speaker_fbank(speaker_clips, window) for speaker, speaker_clips in clips.items()}
    return {speaker: fbank for speaker, fbank in fbanks.items() if len(fbank) >= MIN_FRAMES}


def estimate_bandwidth_hz(fbank: Floats) -> float:
    """Return the center frequency of the highest mel bin that contains speech."""
    peaks_db = _DB_PER_LOG_POWER * np.percentile(fbank[::4], 95, axis=0)
    return float(get_mel_center_frequencies()[peaks_db > np.median(peaks_db[_MIDDLE_BINS]) - _EMPTY_BIN_DB][-1])


def estimate_dynamic_range_db(fbank: Floats) -> float:
    """Return the range from the 10th to the 90th percentile of the frame level in the telephone band."""
    low, high = np.percentile(fbank[:, _TELEPHONE_BINS].mean(1), [10, 90])
    return float(_DB_PER_LOG_POWER * (high - low))

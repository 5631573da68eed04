"""Frame-wise F0 and intensity of one speaker. Requires the `praat` extra."""

from itertools import chain

import numpy as np

from tellapart.features.levels import compute_frame_power, power_to_db
from tellapart.measures.speech import select_segments
from tellapart.measures.voice import Doubles, fit_pitch_tracker
from tellapart.records import AudioStream
from tellapart.timeline import FRAME_RATE, Spans

_SMOOTHING_KERNEL = np.hanning(7)[1:-1].astype(np.float32) / 3  # sums to one


def compute_contours(audio: AudioStream, spans: Spans) -> Doubles:
    """Return the time, F0 and intensity of each frame within `spans`, as (frames, 3). F0 is NaN where unvoiced."""
    sample, remainder = select_segments(audio, spans)
    tracker = fit_pitch_tracker([segment.samples for segment in sample]) if sample else None
    blocks = [np.zeros((0, 3))]
    for segment in chain(sample, remainder):
        power = np.pad(compute_frame_power(segment.samples), len(_SMOOTHING_KERNEL) // 2, "edge")
        levels_db = power_to_db(np.convolve(power, _SMOOTHING_KERNEL, "valid").astype(np.float32)).astype(np.float64)
        times = (np.arange(len(levels_db)) + 0.5) / FRAME_RATE
        f0_hz = np.full(len(times), np.nan)
        if tracker:
            pitch = tracker.track_pitch(segment.samples)
            frames = pitch.selected_array["frequency"]
            f0_hz = np.interp(times, pitch.xs(), np.where(frames > 0, frames, np.nan), np.nan, np.nan)
        blocks.append(np.column_stack([np.round(segment.start + times, 3), f0_hz.round(1), levels_db.round(1)]))
    frames = np.concatenate(blocks)
    return np.asarray(frames[np.argsort(frames[:, 0])])

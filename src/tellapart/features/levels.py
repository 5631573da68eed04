"""Signal level in 10 ms frames."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tellapart.records import SAMPLE_RATE, AudioStream, Floats
from tellapart.timeline import FRAME_RATE

MIN_LEVEL_DB = -120
"""The level of digital silence; below 16-bit quantisation noise."""

_HOP_SAMPLES = SAMPLE_RATE // FRAME_RATE
_KNEE_DB = 15
_MAX_GAIN_DB = 15
_ENVELOPE_FRAMES = 65  # longer than a syllable, so that the modulation of speech remains
_SMOOTHING_FRAMES = 25


def compute_frame_power(samples: Floats) -> Floats:
    """Return the variance of each complete frame, which excludes DC offset and most rumble."""
    power: Floats = samples[: len(samples) // _HOP_SAMPLES * _HOP_SAMPLES].reshape(-1, _HOP_SAMPLES).var(1)
    return power


def power_to_db(power: Floats) -> Floats:
    return 10 * np.log10(np.maximum(power, np.float32(10 ** (MIN_LEVEL_DB / 10))))


def compress_dynamic_range(samples: Floats) -> Floats:
    """Amplify the intervals whose peak level is over `_KNEE_DB` below the highest, by up to `_MAX_GAIN_DB`."""
    levels_db = power_to_db(compute_frame_power(samples))
    envelope_db = sliding_window_view(np.pad(levels_db, _ENVELOPE_FRAMES // 2, "edge"), _ENVELOPE_FRAMES).max(1)
    gains_db = np.clip(envelope_db.max() - _KNEE_DB - envelope_db, 0, _MAX_GAIN_DB)
    gains_db = sliding_window_view(np.pad(gains_db, _SMOOTHING_FRAMES // 2, "edge"), _SMOOTHING_FRAMES).mean(1)
    centers = (np.arange(len(gains_db)) + 0.5) * _HOP_SAMPLES
    return np.asarray(samples * np.interp(np.arange(len(samples)), centers, 10 ** (gains_db / 20)), np.float32)


class LevelMeter:
    """Accumulates the frame levels of consecutive blocks of any length."""

    def __init__(self) -> None:
        self._remainder = np.zeros(0, np.float32)
        self._powers = [self._remainder]

    def push(self, block: Floats) -> None:
        samples = np.concatenate([self._remainder, block])
        self._powers.append(compute_frame_power(samples))
        self._remainder = samples[len(self._powers[-1]) * _HOP_SAMPLES :]

    def get_levels(self) -> Floats:
        """Return the level of each frame in dBFS."""
        return power_to_db(np.concatenate(self._powers))


def compute_frame_levels(audio: AudioStream) -> Floats:
    meter = LevelMeter()
    for block in audio.iter_blocks():
        meter.push(block)
    return meter.get_levels()

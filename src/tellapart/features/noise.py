"""Noise floor tracking by minimum statistics, and equalization of a changing noise floor."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tellapart.features.fbank import HOP_SAMPLES, MEL_BIN_COUNT, WINDOW_SAMPLES, compute_fbank
from tellapart.records import Floats
from tellapart.timeline import Mask

_BLOCK_FRAMES = 10
_WINDOW_BLOCKS = 71  # long enough to contain a pause, even in dense speech
_MINIMUM_BIAS = 2.0  # the mean noise power relative to its running minimum
_PERCENTILES = (15, 85)
_MIN_POWER_RATIO = 10.0
_FILLER_FRAMES = 997
_BATCH_FRAMES = 300 * _BLOCK_FRAMES


def apply_opening(values: Floats, width: int) -> Floats:
    """Return the morphological opening along axis 0, for an odd `width`: a lower envelope without delay."""
    for combine in np.minimum, np.maximum:
        values, covered = np.pad(values, ((width // 2, width // 2), (0, 0)), "reflect"), 1
        while shift := min(covered, width - covered):  # each pass doubles the window
            values, covered = combine(values[:-shift], values[shift:]), covered + shift
    return values


@cache
def _generate_filler() -> Floats:
    """Return the mel power (frames, 80) of a fixed white noise, with a mean of 1 in every bin."""
    noise = np.random.default_rng(0).standard_normal(_FILLER_FRAMES * HOP_SAMPLES + WINDOW_SAMPLES, np.float32)
    power = np.exp(compute_fbank(noise))
    return np.asarray(power / power.mean(0))


@dataclass(frozen=True, eq=False)
class NoiseEqualizer:
    """Adds noise to the quiet periods of a recording, so that they do not differ from its noisy periods."""

    deficit_power: Floats
    """The power to add, (blocks, 80)."""

    @classmethod
    def fit(cls, fbank: NDArray[np.floating], is_speech: Mask) -> "NoiseEqualizer":
        """Fit to `fbank` (a multiple of 10 frames, 80). Bins whose noise is steady under speech are left unchanged."""
        batches = (fbank[start : start + _BATCH_FRAMES] for start in range(0, len(fbank), _BATCH_FRAMES))
        power = [np.exp(b.astype(np.float32)).reshape(-1, _BLOCK_FRAMES, MEL_BIN_COUNT).mean(1) for b in batches]
        noise_power = _MINIMUM_BIAS * apply_opening(np.concatenate(power), _WINDOW_BLOCKS)
        has_speech = is_speech.reshape(len(noise_power), -1).any(1)
        low, high = np.percentile(noise_power[has_speech if has_speech.any() else ...], _PERCENTILES, axis=0)
        return cls(np.maximum(high * (high > _MIN_POWER_RATIO * low) - noise_power, 0, dtype=np.float32))

    def apply(self, frames: Floats, frame_indices: NDArray[np.intp]) -> Floats:
        """Return the log filter bank `frames`, which are the recording's frames at `frame_indices`, equalized."""
        deficit = self.deficit_power[frame_indices // _BLOCK_FRAMES]
        if not deficit.any():
            return frames
        equalized: Floats = np.log(np.exp(frames) + deficit * _generate_filler().take(frame_indices, 0, mode="wrap"))
        return equalized

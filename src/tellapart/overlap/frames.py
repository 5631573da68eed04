"""Frame power and the label format that all methods of `dominant` share."""

import numpy as np
from numpy.typing import NDArray

from tellapart.features.pitch import frame_signal
from tellapart.records import Floats
from tellapart.timeline import Mask

FrameLabels = NDArray[np.int64]
"""For each timeline frame, the dominant speaker: 0, 1 or `NO_SPEAKER`."""

NO_SPEAKER = -1
WINDOW_SAMPLES = 400

_SILENCE_POWER_RATIO = 10 ** (-33 / 10)  # relative to the mean power


def compute_windowed_power(samples: Floats) -> Floats:
    """Return the mean square of 25 ms around each timeline frame."""
    frames = frame_signal(samples, WINDOW_SAMPLES)
    return np.asarray(np.einsum("ij,ij->i", frames, frames) / WINDOW_SAMPLES)


def is_audible(powers: Floats) -> Mask:
    return np.asarray(powers > _SILENCE_POWER_RATIO * powers.mean())


def mask_silence(labels: FrameLabels, powers: Floats) -> FrameLabels:
    """Set `labels` to `NO_SPEAKER` where `powers` are near silence."""
    return np.where(is_audible(powers), labels, NO_SPEAKER)

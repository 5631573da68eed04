"""Validate and convert sample arrays from other libraries: float or integer, channels first or last."""

import numpy as np
from numpy.typing import NDArray

from tellapart.audio import limits
from tellapart.errors import InputError
from tellapart.records import Audio, Floats


def convert_to_float(samples: NDArray[np.generic]) -> Floats:
    """Convert to float32. Integers are scaled from their dtype's range to -1 to 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    floats = samples.astype(np.float32)
    floats /= np.float32(2.0 ** (8 * samples.dtype.itemsize - 1))
    return floats - np.float32(1) if samples.dtype.kind == "u" else floats


def normalize_audio(audio: Audio) -> Audio:
    """Return `audio` as float32 of shape (channels, samples). Raise `InputError` if the array is invalid."""
    samples = np.asarray(audio.samples)
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2) or not samples.size:
        raise InputError(
            f"The array has dtype {samples.dtype} and shape {samples.shape}. Pass floats or integers "
            "of shape (samples,), (channels, samples) or (samples, channels)."
        )
    if samples.dtype.kind != "f" and samples.dtype.itemsize > 4:
        raise InputError("The array's 64-bit integers have no defined full scale. Pass floats, int16 or int32.")
    samples = np.atleast_2d(samples)
    floats = convert_to_float(samples.T if samples.shape[0] > samples.shape[1] else samples)
    limits.validate_format("The array", audio.rate, len(floats))
    limits.validate_duration("The array", floats.shape[1] / audio.rate)
    if not np.isfinite([floats.min(), floats.max()]).all():
        raise InputError("The array contains NaN or infinity. Replace them, for example with numpy.nan_to_num.")
    return Audio(floats, round(audio.rate))

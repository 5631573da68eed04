"""Decide whether an audio stream of a file repeats its other streams in another encoding."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tellapart.audio.streams import rechunk_blocks, resample_blocks
from tellapart.records import Floats

_ANALYSIS_RATE = 4_000  # every speech codec preserves the band below 2 kHz
_FRAME_SAMPLES = 1_000  # 0.25 s, long enough to hide a codec's delay
_SILENT_POWER = 1e-10
_DYNAMIC_RANGE_DB = 30  # below the loudest frames; codecs differ in how they treat quieter ones
_MAX_LEVEL_DIFFERENCE_DB = 5
_MAX_DIFFERING_FRACTION = 0.01
_MAX_DIFFERING_FRAMES = 8  # 2 s, however long the recording: a speaker may say little

Envelope = NDArray[np.float64]
"""The power of each frame."""


def compute_envelope(blocks: Iterable[Floats], rate: int) -> Envelope:
    """Return the frame powers of blocks (channels, samples), summed over channels."""
    powers = [np.zeros(0)]
    for block in rechunk_blocks(resample_blocks(blocks, rate, _ANALYSIS_RATE), 100 * _FRAME_SAMPLES):
        frame_count = block.shape[1] // _FRAME_SAMPLES
        frames = np.diff(block, prepend=block[:, :1])[:, : frame_count * _FRAME_SAMPLES]  # removes DC and rumble
        powers.append(np.square(frames, dtype=np.float64).reshape(len(block), -1, _FRAME_SAMPLES).mean(2).sum(0))
    return np.concatenate(powers)


def is_redundant(candidate: Envelope, selected: Sequence[Envelope]) -> bool:
    """Return whether `candidate` is silent, or follows one of `selected`, or their mix, up to a constant gain."""
    if not len(candidate) or candidate.max() < _SILENT_POWER:
        return True
    frame_count = max(map(len, [candidate, *selected]))
    candidate, *selected = (np.pad(envelope, (0, frame_count - len(envelope))) for envelope in [candidate, *selected])
    return any(_has_same_contour(candidate, reference) for reference in [*selected, *accumulate(selected)])


def _has_same_contour(first: Envelope, second: Envelope) -> bool:
    levels = 10 * np.log10(np.maximum([first, second], _SILENT_POWER))
    relative_levels = levels - np.percentile(levels, 99, axis=1, keepdims=True)
    is_active = relative_levels.max(0) > -_DYNAMIC_RANGE_DB
    differences = (levels[0] - levels[1])[is_active]
    is_different = np.abs(differences - np.median(differences)) > _MAX_LEVEL_DIFFERENCE_DB
    return bool(is_different.sum() <= np.clip(_MAX_DIFFERING_FRACTION * len(differences), 1, _MAX_DIFFERING_FRAMES))

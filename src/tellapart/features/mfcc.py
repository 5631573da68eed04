"""Mel-frequency cepstral coefficients (MFCCs) and their deltas."""

from functools import cache

import numpy as np

from tellapart.features.fbank import MEL_BIN_COUNT
from tellapart.records import Floats

MFCC_COUNT = 20
"""Higher coefficients depend more on the channel than on the speaker."""

_LOG_POWER_RANGE = np.float32(11.5)  # 50 dB: bins further below a frame's maximum are floored


@cache
def _build_dct_matrix() -> Floats:
    """Return the orthonormal DCT-II matrix, (80, 20)."""
    basis = np.cos(np.pi / MEL_BIN_COUNT * np.outer(np.arange(MEL_BIN_COUNT) + 0.5, np.arange(MFCC_COUNT)))
    return np.asarray(basis / np.linalg.norm(basis, axis=0), np.float32)


def compute_mfcc(fbank: Floats) -> Floats:
    """Return the MFCCs (frames, 20) of a log filter bank (frames, 80). A gain changes only coefficient 0."""
    floored: Floats = np.maximum(fbank, fbank.max(1, keepdims=True) - _LOG_POWER_RANGE)
    return floored @ _build_dct_matrix()


def append_deltas(mfcc: Floats) -> Floats:
    """Concatenate `mfcc` (frames, 20) with its five-frame regression deltas, giving (frames, 40)."""
    padded = mfcc[np.clip(np.arange(-2, len(mfcc) + 2), 0, len(mfcc) - 1)] if len(mfcc) else mfcc
    deltas = (2 * (padded[4:] - padded[:-4]) + padded[3:-1] - padded[1:-3]) / 10
    return np.concatenate([mfcc, deltas], axis=1, dtype=np.float32)

"""The frame-level speaker encoder: a TDNN that outputs one embedding every 40 ms.

A segment's embedding is the mean of its frame embeddings. Embeddings are compared by cosine similarity.
"""

import numpy as np
from numpy.typing import NDArray

from tellapart.records import Floats
from tellapart.speech_models import runtime

MODEL_PATH = runtime.WEIGHTS_DIRECTORY / "encoder.onnx"
EMBEDDING_SIZE = 128
STRIDE = 4
"""Filter bank frames per embedding frame."""
CONTEXT_FRAMES = 6
"""The receptive field on each side, in embedding frames."""

LOG_POWER_RANGE = 12.0  # 52 dB: bins further below the speech mean's maximum are floored
_BATCH_FRAMES = 500


def normalize_fbank(fbank: NDArray[np.floating], mean: Floats) -> Floats:
    """Floor `fbank` (..., frames, 80) and subtract `mean` (..., 80), the mean frame of the recording's speech."""
    mean = mean[..., None, :]
    floor = mean.max(-1, keepdims=True) - np.float32(LOG_POWER_RANGE)
    normalized: Floats = np.maximum(fbank, floor) - np.maximum(mean, floor)
    return normalized


def encode_frames(fbank: NDArray[np.floating], mean: Floats, start: int = 0, stop: int | None = None) -> Floats:
    """Return embedding frames `start` to `stop` of `fbank` (frames, 80), as (stop - start, 128)."""
    stop = -(-len(fbank) // STRIDE) if stop is None else stop
    model, batches = runtime.load_model(MODEL_PATH), []
    for batch_start in range(start, stop, _BATCH_FRAMES):
        batch_stop = min(stop, batch_start + _BATCH_FRAMES)
        indices = np.arange((batch_start - CONTEXT_FRAMES) * STRIDE, (batch_stop + CONTEXT_FRAMES) * STRIDE)
        batches.append(model(normalize_fbank(fbank.take(indices, 0, mode="clip"), mean))[0])
    return np.concatenate(batches)

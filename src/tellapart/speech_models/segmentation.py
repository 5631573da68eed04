"""pyannote segmentation-3.0 (Plaquet and Bredin 2023): powerset posteriors of three local speakers per 10 s window."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tellapart.records import SAMPLE_RATE, Floats
from tellapart.speech_models import runtime, segmentation_weights

FRAME_RATE = 50
"""Segmentation frames per second. The model's native frames are resampled to this rate."""
CHUNK_FRAMES = 450
"""Only the central 9 s chunk of each window is used, because the model is least accurate at the edges."""
POWERSET_MAPPING = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
"""The active local speakers of each powerset class, (7, 3)."""

_FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE
_WINDOW_SAMPLES = 10 * SAMPLE_RATE
_CHUNK_SAMPLES = CHUNK_FRAMES * _FRAME_SAMPLES
_MARGIN_SAMPLES = (_WINDOW_SAMPLES - _CHUNK_SAMPLES) // 2
_NATIVE_HOP_SAMPLES = 270
_NATIVE_FIRST_CENTER_SAMPLES = 495


@dataclass(frozen=True, eq=False)
class Window:
    """Up to 10 s of `samples`, whose chunk starts at sample `chunk_offset`."""

    samples: Floats
    chunk_offset: int


def iterate_windows(blocks: Iterable[Floats]) -> Iterator[Window]:
    """Yield windows whose chunks tile the signal. The first and last windows shift inwards instead of being padded."""
    buffer, chunk_start = np.zeros(0, np.float32), 0
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while (start := max(0, chunk_start - _MARGIN_SAMPLES)) + _WINDOW_SAMPLES <= len(buffer):
            yield Window(buffer[start : start + _WINDOW_SAMPLES], chunk_start - start)
            buffer, chunk_start = buffer[start:], chunk_start - start + _CHUNK_SAMPLES
    start = max(0, len(buffer) - _WINDOW_SAMPLES)
    for chunk_offset in range(chunk_start - start, len(buffer) - start, _CHUNK_SAMPLES):
        yield Window(np.pad(buffer[start:], (0, max(0, SAMPLE_RATE - len(buffer)))), chunk_offset)


def _load_graph(model_path: Path) -> runtime.OnnxModel:
    return runtime.OnnxModel(segmentation_weights.GRAPH_PATH, segmentation_weights.load_weights(model_path))


def predict_posteriors(model_path: Path, windows: Sequence[Window]) -> Floats:
    """Return powerset posteriors (len(windows) * 450, 7). Speaker indices are local to each chunk."""
    samples = np.stack([window.samples for window in windows])
    samples /= samples.std(1, keepdims=True) + 1e-9  # the epsilon of the model's own normalization is too large
    log_posteriors = runtime.load_model(model_path, _load_graph)(samples[:, None])[0]
    centers = np.array([[window.chunk_offset] for window in windows]) + (np.arange(CHUNK_FRAMES) + 0.5) * _FRAME_SAMPLES
    indices = np.rint((centers - _NATIVE_FIRST_CENTER_SAMPLES) / _NATIVE_HOP_SAMPLES).astype(int)
    indices = indices.clip(0, log_posteriors.shape[1] - 1)
    return np.exp(np.take_along_axis(log_posteriors, indices[..., None], 1)).reshape(-1, len(POWERSET_MAPPING))

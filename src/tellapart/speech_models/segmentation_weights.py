"""The weights of the downloaded segmentation model, arranged for the graph of training/segmentation_graph.py."""

from math import prod
from pathlib import Path

import msgspec
import numpy as np

from tellapart.records import Floats
from tellapart.speech_models.runtime import WEIGHTS_DIRECTORY

GRAPH_PATH = WEIGHTS_DIRECTORY / "segmentation-graph.onnx"
INDEX_PATH = WEIGHTS_DIRECTORY / "segmentation-index.json"
"""The data type, shape and byte offset of each tensor. The file's pinned checksum keeps the offsets valid."""
CONVOLUTION_STRIDES = (10, 1, 1)
POOL_SIZE = 3

_MAX_WEIGHT = 64  # larger int8 weights can overflow on processors without VNNI
_LINEAR_LAYER_COUNT = 3


def _pop_dequantized(tensors: dict[str, np.ndarray], name: str) -> Floats:
    values, zero_point, scale = (tensors.pop(f"{name}_{part}") for part in ("quantized", "zero_point", "scale"))
    return np.asarray((values.astype(np.float32) - zero_point) * scale)


def _quantize_columns(matrix: Floats) -> tuple[np.ndarray, Floats]:
    scales = np.abs(matrix).max(0) / np.float32(_MAX_WEIGHT)
    return np.rint(matrix / scales).astype(np.int8), scales


def load_weights(model_path: Path) -> dict[str, np.ndarray]:
    """Return the graph's initializers from the downloaded file at `model_path`.

    A convolution becomes one matrix for each position in its pooling window. Its bias is omitted, because the instance
    normalization that follows cancels it.
    """
    content = model_path.read_bytes()
    index = msgspec.json.decode(INDEX_PATH.read_bytes(), type=dict[str, tuple[str, list[int], int]])
    tensors = {
        name: np.frombuffer(content, dtype, prod(shape), offset).reshape(shape).copy()
        for name, (dtype, shape, offset) in index.items()
    }
    for layer, stride in enumerate(CONVOLUTION_STRIDES):
        kernel = _pop_dequantized(tensors, f"conv{layer}").T
        matrix, tensors[f"conv{layer}_column_scales"] = _quantize_columns(kernel.reshape(-1, kernel.shape[2]))
        for phase in range(POOL_SIZE):
            padding = np.array([phase, POOL_SIZE - 1 - phase]) * stride * kernel.shape[1]
            tensors[f"conv{layer}_matrix{phase}"] = np.pad(matrix, (padding.tolist(), (0, 0)))
    for layer in range(_LINEAR_LAYER_COUNT):
        quantized = _quantize_columns(_pop_dequantized(tensors, f"linear{layer}"))
        tensors[f"linear{layer}_matrix"], tensors[f"linear{layer}_column_scales"] = quantized
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}

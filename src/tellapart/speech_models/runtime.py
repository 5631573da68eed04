"""The only importer of onnxruntime, and the location of the packaged weights."""

import os
import threading
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tellapart.filesystem import compute_sha256
from tellapart.records import Floats

WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"

_LOAD_LOCK = threading.Lock()  # prevents concurrent threads from each loading their own copy


def get_model_checksum(path: Path) -> str:
    """Return the SHA-256 of a weights file, cached by path, modification time and size."""
    status = path.stat()
    return _compute_checksum(path, status.st_mtime_ns, status.st_size)


@cache
def _compute_checksum(path: Path, *_cache_key: int) -> str:
    return compute_sha256(path)


class OnnxModel:
    """A single-threaded CPU inference session, so results do not depend on the number of calling threads."""

    def __init__(self, path: Path, initializers: Mapping[str, np.ndarray] | None = None) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        # The session does not own these values, so they must live as long as it does.
        self._initializers = [
            onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (initializers or {}).values()
        ]
        if initializers:
            options.add_external_initializers(list(initializers), self._initializers)
        self.session: Any = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self._input_names = [tensor.name for tensor in self.session.get_inputs()]

    def __call__(self, *inputs: Floats) -> list[Floats]:
        """Run the model. `inputs` and the returned outputs are in the graph's order."""
        arrays = (np.ascontiguousarray(array, np.float32) for array in inputs)
        outputs: list[Floats] = self.session.run(None, dict(zip(self._input_names, arrays, strict=True)))
        return outputs


@cache
def _load_cached_model(path: Path, loader: Callable[[Path], OnnxModel]) -> OnnxModel:
    return loader(path)


def load_model(path: Path, loader: Callable[[Path], OnnxModel] = OnnxModel) -> OnnxModel:
    """Return `loader(path)`, which is called once per process."""
    with _LOAD_LOCK:
        return _load_cached_model(path, loader)


def apply_sigmoid(logits: Floats) -> Floats:
    """Convert `logits` to probabilities without overflow."""
    return np.asarray((np.tanh(logits / 2) + 1) / 2)

"""Downloadable models, pinned by revision and SHA-256."""

from dataclasses import dataclass
from pathlib import PurePosixPath


@dataclass(frozen=True)
class HubModel:
    """A model file on the Hugging Face hub."""

    title: str
    repository: str
    revision: str
    file: str
    sha256: str

    @property
    def filename(self) -> str:
        """The base name, as written by `tellapart models` and by a browser download."""
        return PurePosixPath(self.file).name


SEGMENTATION = HubModel(
    title="pyannote segmentation-3.0",
    repository="onnx-community/pyannote-segmentation-3.0",
    revision="733a93b6473d019a773298e08cefa686894b1854",
    file="onnx/model_quantized.onnx",
    sha256="93a3eb106923c9b76a7d8af07ac337dd24c2d0dcd20f1b6c55f21133e944d658",
)
CAMPPLUS = HubModel(
    title="3D-Speaker CAM++",
    repository="csukuangfj/speaker-embedding-models",
    revision="0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    file="3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    sha256="aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
)

"""The speaker embedding record and the extractor interface."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import msgspec
import numpy as np

from tellapart.records import AudioStream, Diarization, Floats


class _Header(msgspec.Struct):
    """The stored fields of a `SpeakerEmbedding`, apart from its vector."""

    model: str
    seconds: float
    bandwidth_hz: float = msgspec.field(name="hertz")
    dynamic_range_db: float = msgspec.field(name="contrast")
    multi_speaker_score: float = msgspec.field(name="blend")


@dataclass(frozen=True, eq=False)
class SpeakerEmbedding:
    """One speaker's embedding and its quality measures. It is biometric data."""

    model: str
    """The extractor's fingerprint. Embeddings with different fingerprints are never compared."""
    vector: Floats
    seconds: float = 0.0
    """The duration of the speech that `vector` was computed from."""
    bandwidth_hz: float = 8000.0
    dynamic_range_db: float = 30.0
    """The range between loud and quiet frames. Noise and reverberation reduce it."""
    multi_speaker_score: float = 0.0
    """From 0, for one speaker, to 1, for two speakers under one label."""

    @property
    def is_multi_speaker(self) -> bool:
        return self.multi_speaker_score >= 0.5

    def to_bytes(self) -> bytes:
        """Serialize as one line of JSON followed by the little-endian float32 vector."""
        header = _Header(self.model, self.seconds, self.bandwidth_hz, self.dynamic_range_db, self.multi_speaker_score)
        return json.dumps(msgspec.to_builtins(header)).encode() + b"\n" + np.asarray(self.vector, "<f4").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "SpeakerEmbedding":
        header, _, vector = data.partition(b"\n")
        fields = msgspec.structs.asdict(msgspec.json.decode(header, type=_Header))
        return cls(vector=np.frombuffer(vector, "<f4"), **fields)


class EmbeddingExtractor(Protocol):
    """A frozen, picklable configuration that loads its model on first use."""

    @property
    def name(self) -> str:
        """The argument of `create_extractor` that recreates it: `builtin`, `campplus` or an absolute path."""

    @property
    def fingerprint(self) -> str:
        """A cache key that changes with the algorithm and its weights."""

    def __call__(self, audio: AudioStream, diarization: Diarization) -> Mapping[str, SpeakerEmbedding]:
        """Return an embedding for each speaker with enough non-overlapped speech."""

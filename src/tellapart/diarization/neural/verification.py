"""Rescoring of uncertain pairs of clusters, with speaker embeddings of a sample of their segments."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.segments import Segments
from tellapart.features.vectors import l2_normalize, sample_evenly
from tellapart.records import Floats, Indices
from tellapart.speech_models import runtime, speaker_embedder
from tellapart.speech_models.speaker_encoder import STRIDE, normalize_fbank
from tellapart.timeline import Mask

CALIBRATION_PATH = runtime.WEIGHTS_DIRECTORY / "cluster-verifier.json"

_MIN_SAMPLE_PURITY = 0.8


@cache
def _load_coefficients(name: str, feature_names: tuple[str, ...]) -> Floats:
    coefficients = msgspec.json.decode(CALIBRATION_PATH.read_bytes())[name]
    return np.array([coefficients[feature_name] for feature_name in feature_names], np.float32)


@dataclass(frozen=True, eq=False)
class _Sample:
    starts: Indices
    """The start frames of its segments, which identify them."""
    embedding: Floats
    seconds: float


@dataclass(eq=False)
class ClusterVerifier(ABC):
    """Embeds clusters of one recording. A sample is reused while its segments stay together, as embedding is slow."""

    NAME: ClassVar[str]
    FEATURE_NAMES: ClassVar[tuple[str, ...]]
    SAMPLE_SECONDS: ClassVar[float]
    IS_RELATIVE: ClassVar[bool] = False
    """Whether it scores a pair only against the other clusters."""

    fbank: NDArray[np.float16]
    _samples: list[_Sample] = field(default_factory=list, init=False)

    @abstractmethod
    def select_pairs(self, seconds: Floats, pairs: Indices, config: NeuralConfig) -> Mask:
        """Return which of `pairs` it can score, given each cluster's `seconds`."""

    @abstractmethod
    def compute_features(self, segments: Segments, labels: Indices, pairs: Indices, logits: Floats) -> Floats:
        """Return (pairs, features) in the order of `FEATURE_NAMES`. `logits` are the merge classifier's."""

    @abstractmethod
    def _embed_fbank(self, fbank: Floats) -> Floats: ...

    def rescore_pairs(self, segments: Segments, labels: Indices, pairs: Indices, logits: Floats) -> Floats:
        """Return the same-speaker logits of `pairs`, by the fusion that training/cluster_verifier.py fits."""
        return self.compute_features(segments, labels, pairs, logits) @ _load_coefficients(
            self.NAME, self.FEATURE_NAMES
        )

    def _embed_sample(self, segments: Segments, members: Indices) -> _Sample:
        """Embed the longer segments of `members`, spread evenly over time."""
        members = members[segments.seconds[members] >= np.percentile(segments.seconds[members], 25)]
        count = min(len(members), int(np.ceil(self.SAMPLE_SECONDS / segments.seconds[members].mean())))
        members = members[sample_evenly(len(members), count)]
        ranges = zip(segments.starts[members] * STRIDE, segments.ends[members] * STRIDE, strict=True)
        embedding = self._embed_fbank(
            np.concatenate([self.fbank[start:end] for start, end in ranges], dtype=np.float32)
        )
        return _Sample(segments.starts[members], embedding, float(segments.seconds[members].sum()))

    def _embed_cluster(self, segments: Segments, members: Indices) -> tuple[Floats, float]:
        """Return the cluster's embedding, and the seconds of speech behind it."""
        samples = [s for s in self._samples if np.isin(s.starts, segments.starts[members]).mean() >= _MIN_SAMPLE_PURITY]
        if sum(sample.seconds for sample in samples) < min(self.SAMPLE_SECONDS, segments.seconds[members].sum()) / 2:
            samples.append(self._embed_sample(segments, members))
            self._samples.append(samples[-1])
        seconds = np.array([sample.seconds for sample in samples], np.float32)
        return l2_normalize(seconds @ np.stack([sample.embedding for sample in samples])), float(seconds.sum())


class BuiltinVerifier(ClusterVerifier):
    """Compares a pair's cosine with its cosines to the other clusters. The cosine alone causes false splits."""

    NAME = "builtin"
    FEATURE_NAMES = ("logit", "cosine_margin", "bias")
    SAMPLE_SECONDS = 10.0
    IS_RELATIVE = True

    def select_pairs(self, seconds: Floats, pairs: Indices, config: NeuralConfig) -> Mask:
        return (seconds[pairs[:, 0]] > config.min_verified_seconds) & (2 < len(seconds) <= config.max_verified_clusters)

    def compute_features(self, segments: Segments, labels: Indices, pairs: Indices, logits: Floats) -> Floats:
        clusters = (np.flatnonzero(labels == label) for label in range(labels.max() + 1))
        embeddings = np.stack([self._embed_cluster(segments, members)[0] for members in clusters])
        cosines = embeddings @ embeddings.T
        margins = [cosines[*pair] - np.delete(cosines[pair], pair, 1).max() for pair in pairs]
        return np.column_stack([logits, margins, np.ones(len(pairs))]).astype(np.float32)

    def _embed_fbank(self, fbank: Floats) -> Floats:
        return speaker_embedder.embed_fbank(fbank)


@dataclass(eq=False)
class CampplusVerifier(ClusterVerifier):
    """Scores a pair by the cosine of its CAM++ embeddings and the durations behind them."""

    NAME = "campplus"
    FEATURE_NAMES = ("logit", "cosine", "inverse_seconds", "bias")
    SAMPLE_SECONDS = 6.0

    model_path: Path

    def select_pairs(self, seconds: Floats, pairs: Indices, config: NeuralConfig) -> Mask:
        """A small third cluster is often one speaker's short replies, which CAM++ takes for another speaker."""
        return (config.compute_relative_sizes(seconds)[pairs[:, 0]] > config.min_verified_size) | (len(pairs) == 1)

    def compute_features(self, segments: Segments, labels: Indices, pairs: Indices, logits: Floats) -> Floats:
        clusters = {label: self._embed_cluster(segments, np.flatnonzero(labels == label)) for label in np.unique(pairs)}
        rows = [
            (logit, clusters[a][0] @ clusters[b][0], 1 / clusters[a][1] + 1 / clusters[b][1], 1)
            for (a, b), logit in zip(pairs, logits, strict=True)
        ]
        return np.array(rows, np.float32)

    def _embed_fbank(self, fbank: Floats) -> Floats:
        fbank = normalize_fbank(fbank, fbank.mean(0))
        return l2_normalize(runtime.load_model(self.model_path)((fbank - fbank.mean(0))[None])[-1].ravel())


def create_verifier(fbank: NDArray[np.float16], campplus_path: Path | None) -> ClusterVerifier:
    return CampplusVerifier(fbank, campplus_path) if campplus_path else BuiltinVerifier(fbank)

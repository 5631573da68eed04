"""Log-likelihood ratios (LLRs) that two embeddings belong to the same speaker.

A score is the dot product of one speaker's `left` factor and the other's `right` factor. The mean score between two
groups is therefore the product of their mean factors, and no matrix of all pairs is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from tellapart.embeddings.adaptation import estimate_study_means
from tellapart.embeddings.records import SpeakerEmbedding
from tellapart.features.vectors import l2_normalize
from tellapart.records import Floats
from tellapart.speech_models.runtime import WEIGHTS_DIRECTORY

_CHANNEL_COMPENSATION = 0.3  # the largest fraction of the co-speakers' mean vector that is subtracted
_TYPICAL_COHORT_STD = 0.1  # keeps the calibration terms near 1
_TOP_COHORT_COUNT = 100
_NARROWBAND_TRANSITION_HZ = (5200, 6200)
_DYNAMIC_RANGE_DB = (5, 30)  # of the noisiest and of clean speech
_MIN_SECONDS = 2
_TRANSFORM_KEYS = ("centroids", "whitening", "cohort", "min_cohort_statistics")
_SCORER_KEYS = ("gain", "offset", "quality_weights")


@dataclass(frozen=True, eq=False)
class ScoreFactors:
    """Factors (n, F) of speakers or groups. The last column of `right` is 1, or 0 for a group with no embedding."""

    left: Floats
    right: Floats

    def score(self, first: int, second: int) -> float:
        return float(self.left[first] @ self.right[second])

    def subtract_offset(self, offset: float) -> "ScoreFactors":
        """Return factors whose scores are all lower by `offset`."""
        left = self.left.copy()
        left[:, -1] -= offset
        return ScoreFactors(left, self.right)

    def average_groups(self, groups: Sequence[Sequence[int]], weights: Floats) -> "ScoreFactors":
        """Return the weighted mean factors of each group of row indices."""
        left, right = np.zeros((2, len(groups), self.left.shape[1]), np.float32)
        for index, group in enumerate(groups):
            rows = list(group)
            fractions = weights[rows] / weights[rows].sum()
            left[index], right[index] = fractions @ self.left[rows], fractions @ self.right[rows]
        return ScoreFactors(left, right)


def _build_factors(vectors: Floats, gains: Floats, offsets: Floats, quality: Floats, weights: Floats) -> ScoreFactors:
    """Factorize (gain + gain') * cosine + offset + offset' + sum(weights * quality * quality')."""
    scaled, ones = gains[:, None] * vectors, np.ones(len(vectors))
    left = np.column_stack([scaled, vectors, weights * quality, ones, offsets])
    right = np.column_stack([vectors, scaled, quality, offsets, ones])
    return ScoreFactors(left.astype(np.float32), right.astype(np.float32))


def compute_quality_features(embeddings: Sequence[SpeakerEmbedding]) -> Floats:
    """Return (n, 3), from 0 (best) to 1: narrow bandwidth, short duration and noise."""
    bandwidth_hz, seconds, range_db = np.array([(e.bandwidth_hz, e.seconds, e.dynamic_range_db) for e in embeddings]).T
    narrowband = np.interp(bandwidth_hz, _NARROWBAND_TRANSITION_HZ, [1, 0])
    brevity = np.sqrt(_MIN_SECONDS / np.maximum(seconds, _MIN_SECONDS))
    return np.column_stack([narrowband, brevity, np.interp(range_db, _DYNAMIC_RANGE_DB, [1, 0])]).astype(np.float32)


def _average_co_speakers(vectors: Floats, recording_indices: Sequence[int]) -> Floats:
    """Return, for each speaker, the mean vector of the other speakers of the same recording, or zero."""
    indices = np.asarray(recording_indices)
    totals = np.zeros((indices.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(totals, indices, vectors)
    means: Floats = (totals[indices] - vectors) / np.maximum(np.bincount(indices)[indices, None] - 1, 1)
    return means


def compute_band_weights(embeddings: Sequence[SpeakerEmbedding]) -> Floats:
    """Return (n, 2): how far each embedding is of wideband and of narrowband speech."""
    narrowband = compute_quality_features(embeddings)[:, 0]
    return np.column_stack([1 - narrowband, narrowband])


@dataclass(frozen=True, eq=False)
class EmbeddingTransform:
    """Bandwidth-dependent centering, within-class whitening, and the cohort for score normalization."""

    centroids: Floats
    """(2, D): wideband and narrowband."""
    whitening: Floats
    cohort: Floats
    """(n, D), already transformed."""
    min_cohort_statistics: Floats
    """A floor, because a speaker far from the cohort may be typical of another language."""

    def project_embeddings(self, embeddings: Sequence[SpeakerEmbedding]) -> Floats:
        """Return unit vectors (n, D)."""
        vectors = np.array([embedding.vector for embedding in embeddings])
        return l2_normalize((vectors - compute_band_weights(embeddings) @ self.centroids) @ self.whitening)

    def compute_cohort_statistics(self, vectors: Floats) -> Floats:
        """Return (n, 2): the mean and standard deviation of each vector's top cohort cosines."""
        top_cosines = np.sort(vectors @ self.cohort.T)[:, -_TOP_COHORT_COUNT:]
        return np.column_stack([top_cosines.mean(1), top_cosines.std(1)])


@dataclass(frozen=True, eq=False)
class EmbeddingScorer:
    """Calibrated cosine scoring. The defaults, for a model with no calibration, link at a cosine of about 0.75."""

    transform: EmbeddingTransform | None = None
    gain: Floats = field(default_factory=lambda: np.array([30, 0, 0, 0], np.float32))
    offset: Floats = field(default_factory=lambda: np.array([-17, -2, -4, 0], np.float32))
    quality_weights: Floats = field(default_factory=lambda: np.zeros(3, np.float32))
    """Weights of the products of both sides' quality features: a shared channel raises non-target scores."""
    session_margin: float = 8.0
    """The expected decrease of a target score across sessions."""
    study_means: Floats | None = None
    """(2, D), set by `adapt_to_study`."""

    @property
    def is_calibrated(self) -> bool:
        return self.transform is not None

    @property
    def rejection_threshold(self) -> float:
        """The score below which two speakers are treated as different people."""
        return 3.0 if self.is_calibrated else -15.0

    def project_embeddings(self, embeddings: Sequence[SpeakerEmbedding]) -> Floats:
        """Return the unit vectors (n, D) whose cosine is scored."""
        if self.transform:
            vectors = self.transform.project_embeddings(embeddings)
        else:
            vectors = l2_normalize(np.array([embedding.vector for embedding in embeddings]))
        if self.study_means is None:
            return vectors
        return l2_normalize(vectors - compute_band_weights(embeddings) @ self.study_means)

    def adapt_to_study(
        self, embeddings: Sequence[SpeakerEmbedding], recording_indices: Sequence[int]
    ) -> "EmbeddingScorer":
        """Return a scorer that centers embeddings on the mean of the study that `embeddings` come from."""
        if not embeddings:
            return self
        vectors, band_weights = self.project_embeddings(embeddings), compute_band_weights(embeddings)
        return replace(self, study_means=estimate_study_means(vectors, band_weights, recording_indices))

    def compute_calibration_terms(self, vectors: Floats, quality: Floats) -> tuple[Floats, Floats]:
        """Return the terms that `gain` and `offset` weight, with those of AS-norm (Matejka et al. 2017)."""
        terms = np.column_stack([np.ones(len(vectors)), quality])
        if not self.transform:
            return terms, terms
        statistics = self.transform.compute_cohort_statistics(vectors)
        mean, std = np.maximum(statistics, self.transform.min_cohort_statistics).T
        scale = _TYPICAL_COHORT_STD / std
        return np.column_stack([terms, scale]), np.column_stack([terms, mean, mean * scale, scale])

    def compute_factors(
        self, embeddings: Sequence[SpeakerEmbedding], recording_indices: Sequence[int] | None = None
    ) -> ScoreFactors:
        """`recording_indices` enables channel compensation, which is valid only for scores across recordings."""
        if not embeddings:
            return ScoreFactors(*np.zeros((2, 0, 1), np.float32))
        vectors, quality = self.project_embeddings(embeddings), compute_quality_features(embeddings)
        gain_terms, offset_terms = self.compute_calibration_terms(vectors, quality)
        if recording_indices and self.is_calibrated:
            co_speakers = _average_co_speakers(vectors, recording_indices)
            vectors = l2_normalize(vectors - _CHANNEL_COMPENSATION * quality[:, 2:] * co_speakers)
        gains, offsets = gain_terms @ self.gain, offset_terms @ self.offset
        return _build_factors(vectors, gains, offsets, quality, self.quality_weights)


def get_calibration_path(fingerprint: str) -> Path:
    """Return the path of the calibration file for `fingerprint`, which may not exist."""
    return WEIGHTS_DIRECTORY / f"calibration-{fingerprint.partition(':')[0]}.npz"


def save_scorer(fingerprint: str, scorer: EmbeddingScorer) -> None:
    """Write the file that `load_scorer` reads for `fingerprint`."""
    np.savez(
        get_calibration_path(fingerprint),
        allow_pickle=False,
        fingerprint=fingerprint,
        **{name: getattr(scorer.transform, name).astype(np.float16) for name in _TRANSFORM_KEYS},
        **{name: getattr(scorer, name) for name in _SCORER_KEYS},
        session_margin=scorer.session_margin,
    )


@cache
def load_scorer(fingerprint: str) -> EmbeddingScorer:
    """Return the scorer for `fingerprint`. A calibration applies only to the weights that it was fitted to."""
    if not get_calibration_path(fingerprint).exists():
        return EmbeddingScorer()
    with np.load(get_calibration_path(fingerprint)) as stored:
        if fingerprint != str(stored["fingerprint"]):
            return EmbeddingScorer()
        transform = EmbeddingTransform(**{name: stored[name].astype(np.float32) for name in _TRANSFORM_KEYS})
        weights = {name: stored[name] for name in _SCORER_KEYS}
        return EmbeddingScorer(transform, session_margin=float(stored["session_margin"]), **weights)

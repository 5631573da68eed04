"""Verification of a separated segment: that its speaker is really active, and that the voice is theirs.

A logistic model combines a few features. `python -m benchmarks.overlap_verifier` fits it.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import permutations

import msgspec
import numpy as np

from tellapart.features.fbank import HOP_SAMPLES, LOW_POWER_FLOOR, MEL_BIN_COUNT, compute_fbank
from tellapart.overlap.permutation import compute_speech_mean
from tellapart.overlap.segmentation import Doubles
from tellapart.records import SAMPLE_RATE, Floats
from tellapart.speech_models import runtime, speaker_encoder

WEIGHTS_PATH = runtime.WEIGHTS_DIRECTORY / "overlap-verifier.json"

_CHUNK_FRAMES = 10  # embedding frames per training vector of the discriminant, about the length of an overlap
_CHUNK_SAMPLES = _CHUNK_FRAMES * speaker_encoder.STRIDE * HOP_SAMPLES
_LEAKAGE_GAINS = (0, 0.3, 0.1)
_COVARIANCE_SHRINKAGE = 0.5  # towards the diagonal
_MAX_SIR_DB = 12  # higher values are no further evidence
_MIN_SAMPLES = SAMPLE_RATE // 10


def estimate_sir_db(source: Floats, other_source: Floats) -> float:
    """Estimate the signal-to-interference ratio of `source`, one of the separator's two outputs.

    An uncertain network splits the mixture evenly, so the correlation of its outputs estimates its error.
    """
    sources = np.array([source, other_source], np.float64)
    products = sources @ sources.T
    signal, interference = np.square(products[0]) / (np.abs(products).sum(0) + 1e-30) + 1e-30
    return float(10 * np.log10(signal / interference))


def _add_leakage(speaker: str, enrollments: Mapping[str, Floats]) -> Floats:
    """Return the enrollment of `speaker` with the others added at varying low gains, as in a separated signal."""
    samples, other_enrollments = (
        enrollments[speaker],
        [values for name, values in enrollments.items() if name != speaker],
    )
    leakage = np.resize(np.concatenate([values / (values.std() + 1e-9) for values in other_enrollments]), len(samples))
    gains = np.resize(np.repeat(_LEAKAGE_GAINS, _CHUNK_SAMPLES), len(samples))
    return np.asarray(samples + samples.std() * gains * leakage, np.float32)


def _compute_residuals(groups: Iterable[Doubles]) -> Doubles:
    return np.vstack([vectors - vectors.mean(0) for vectors in groups])


def _fit_discriminants(chunks: Mapping[str, Doubles]) -> dict[str, list[tuple[Doubles, float]]]:
    """Return each speaker's weights and bias against each other speaker, which score the two about +1 and -1.

    With few `chunks`, a discriminant separates its own training data far better than new data. Each half of the
    chunks therefore sets the direction in turn, and the other half the scale and the bias.
    """
    variances = _compute_residuals(chunks.values()).var(0) + 1e-8
    halves = [{speaker: np.array_split(vectors, 2)[index] for speaker, vectors in chunks.items()} for index in (0, 1)]
    means = np.array([[vectors.mean(0) for vectors in half.values()] for half in halves])
    directions = np.empty_like(means)
    for index, half in enumerate(halves):
        residuals = _compute_residuals(half.values())
        covariance = (1 - _COVARIANCE_SHRINKAGE) * residuals.T @ residuals / len(residuals)
        directions[index] = np.linalg.solve(covariance + np.diag(_COVARIANCE_SHRINKAGE * variances), means[index].T).T
    discriminants: dict[str, list[tuple[Doubles, float]]] = {speaker: [] for speaker in chunks}
    for (index, speaker), (other_index, _) in permutations(enumerate(chunks), 2):
        weights = directions[:, index] - directions[:, other_index]
        target_score, nontarget_score = ((weights * means[::-1, row]).sum() for row in (index, other_index))
        scale = 2 / (target_score - nontarget_score) if target_score > nontarget_score else 0
        discriminants[speaker].append((scale * weights.sum(0), -scale * (target_score + nontarget_score) / 2))
    return discriminants


class SegmentVerifier:
    """Computes the features of separated segments, given the solo speech of two or more speakers of one recording.

    Speakers are compared by a linear discriminant on the frame embedding and the spectral shape. Within one recording,
    the shape also reflects each speaker's position in the room.
    """

    def __init__(self, enrollments: Mapping[str, Floats]) -> None:
        self._powers = {speaker: float(samples.var()) for speaker, samples in enrollments.items()}
        self._fbank_mean = compute_speech_mean(enrollments.values())
        chunks = {
            speaker: self._embed_chunks(_add_leakage(speaker, enrollments), _CHUNK_FRAMES) for speaker in enrollments
        }
        self._discriminants = _fit_discriminants(chunks)

    def _embed_chunks(self, samples: Floats, chunk_frames: int | None = None) -> Doubles:
        """Return the level-weighted mean vector of each `chunk_frames` embedding frames, or of all of `samples`."""
        fbank = compute_fbank(np.pad(samples, (0, max(0, _MIN_SAMPLES - len(samples)))), floor=LOW_POWER_FLOOR)
        chunk_frames = chunk_frames or len(fbank) // speaker_encoder.STRIDE
        fbank = fbank[: len(fbank) - len(fbank) % (chunk_frames * speaker_encoder.STRIDE)]
        grouped_shape = -1, speaker_encoder.STRIDE, MEL_BIN_COUNT
        spectra = speaker_encoder.normalize_fbank(fbank, self._fbank_mean).reshape(grouped_shape).mean(1)
        embeddings = speaker_encoder.encode_frames(fbank, self._fbank_mean)
        vectors = np.hstack([embeddings, spectra - spectra.mean(1, keepdims=True)], dtype=np.float64)
        weights = np.exp(fbank).reshape(grouped_shape).sum((1, 2)).reshape(-1, chunk_frames, 1) ** 0.25
        return np.asarray((vectors.reshape(*weights.shape[:2], -1) * weights).sum(1) / weights.sum(1))

    def _compute_speaker_margin(self, speaker: str, samples: Floats) -> float:
        """Return the position of `samples` between the closest other speaker (-1) and `speaker` (+1)."""
        vector = self._embed_chunks(samples)[0]
        return float(min(vector @ weights + bias for weights, bias in self._discriminants[speaker]))

    def compute_level_db(self, speaker: str, source: Floats) -> float:
        """Return the level of `source` relative to the solo speech of `speaker`."""
        return float(10 * np.log10((source.var() + 1e-30) / (self._powers[speaker] + 1e-20)))

    def compute_features(
        self, speaker: str, source: Floats, other_source: Floats, uncertain_fraction: float
    ) -> dict[str, float]:
        """Describe `source`, the output for `speaker`. `uncertain_fraction` of it is only suspected to be overlap."""
        return {
            "bias": 1.0,
            "sir_db": min(estimate_sir_db(source, other_source), _MAX_SIR_DB),
            "speaker_margin": float(np.clip(self._compute_speaker_margin(speaker, source), -1.5, 1.5)),
            "uncertain_fraction": uncertain_fraction,
        }


@cache
def _load_weights() -> dict[str, float]:
    return msgspec.json.decode(WEIGHTS_PATH.read_bytes(), type=dict[str, float])


def compute_match_log_odds(features: Mapping[str, float]) -> float:
    """Return the log odds that a segment with `features` holds its own speaker."""
    return sum(weight * features[name] for name, weight in _load_weights().items())

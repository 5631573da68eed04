"""Fit an extractor's scoring back end and write src/tellapart/weights/calibration-<name>.npz.

The transform and the cohort come from training speakers. The log-likelihood ratio is fitted to held-out speakers only,
with non-target pairs from one corpus, and with each corpus centered as a study is.
"""

import argparse
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tellapart.audio.mixdown import read_mono
from tellapart.embeddings import create_extractor, sampling, scoring
from tellapart.embeddings.extractors import CAMPPLUS_PROBE_PATH, OnnxExtractor
from tellapart.embeddings.scoring import EmbeddingScorer, EmbeddingTransform
from tellapart.features.vectors import l2_normalize
from tellapart.records import SAMPLE_RATE, Floats, Indices, Track
from training.logistic import fit_logistic_regression
from training.utterances import AugmentedUtterance, load_utterances

_EXAMPLE_PATH = Path(__file__).parent.parent / "example/audio/visit1.opus"
_COHORT_SIZE = 800
_WHITENING_SHRINKAGE = 1.0  # towards the identity, because few speakers show their variation across sessions
_BETWEEN_SPEAKER_WEIGHTS = {"builtin": 0.3, "campplus": 0.0}  # a few directions, such as sex, dominate the built-in
_TARGET_PRIOR = 0.02  # a low prior fits the high scores, at which links are made
_SHARED_CONDITION_WEIGHT = 0.4  # of the pairs that share a room and line, as a doctor's patients do
_MIN_COHORT_PERCENTILE = 5
_RIDGE = 1e-6


def _encode_labels(keys: Iterable[Hashable]) -> Indices:
    labels: dict[Hashable, int] = {}
    return np.array([labels.setdefault(key, len(labels)) for key in keys])


def _compare_keys(keys: Iterable[Hashable]) -> NDArray[np.bool_]:
    labels = _encode_labels(keys)
    return labels[:, None] == labels


@dataclass(frozen=True)
class Trials:
    """Pairs of utterances: one speaker saying different words, or two speakers of one corpus."""

    first: Indices
    second: Indices
    is_target: NDArray[np.bool_]
    is_same_session: NDArray[np.bool_]
    weights: NDArray[np.float64]
    """They sum to 1 for each class. A speaker with many sessions weighs no more than others."""


def build_trials(utterances: Sequence[AugmentedUtterance]) -> Trials:
    same_speaker = _compare_keys(u.speaker for u in utterances)
    same_speech = _compare_keys((u.speaker, u.session_index, u.half_index) for u in utterances)
    first, second = np.nonzero(np.triu(_compare_keys(u.speaker[:2] for u in utterances) & ~same_speech))
    is_target, shares = same_speaker[first, second], 1 / same_speaker.sum(1)
    same_session = _compare_keys((u.speaker, u.session_index) for u in utterances)[first, second]
    same_condition = _compare_keys(u.condition_index for u in utterances)[first, second]
    weights = np.where(same_condition, _SHARED_CONDITION_WEIGHT / same_condition.mean(), 1 - _SHARED_CONDITION_WEIGHT)
    weights *= shares[first] * shares[second]
    weights /= np.where(is_target, weights[is_target].sum(), weights[~is_target].sum())
    return Trials(first, second, is_target, same_session, weights)


def fit_transform(utterances: Sequence[AugmentedUtterance], between_weight: float) -> EmbeddingTransform:
    """Whiten by the within-speaker covariance plus `between_weight` times the between-speaker one."""
    embeddings, labels = [u.embedding for u in utterances], _encode_labels(u.speaker for u in utterances)
    vectors, band_weights = np.array([e.vector for e in embeddings]), scoring.compute_band_weights(embeddings)
    centroids = np.linalg.lstsq(band_weights, vectors)[0]
    centered = vectors - band_weights @ centroids
    speaker_means = np.array([centered[labels == label].mean(0) for label in range(labels.max() + 1)])
    within, between = (np.cov(rows, rowvar=False) for rows in (centered - speaker_means[labels], speaker_means))
    variances, axes = np.linalg.eigh(within + between_weight * between)
    whitening = (axes / np.sqrt(variances + _WHITENING_SHRINKAGE * variances.mean())).astype(np.float32)
    cohort = l2_normalize(speaker_means[:_COHORT_SIZE] @ whitening)
    return EmbeddingTransform(centroids, whitening, cohort, np.zeros(2, np.float32))


def _project_by_corpus(transform: EmbeddingTransform, utterances: Sequence[AugmentedUtterance]) -> Floats:
    """Return the unit vectors of `utterances`, with each corpus adapted to as one study."""
    corpora = _encode_labels(u.speaker[:2] for u in utterances)
    vectors = np.zeros((len(utterances), transform.whitening.shape[1]), np.float32)
    for corpus_index in np.unique(corpora):
        rows = np.flatnonzero(corpora == corpus_index)
        embeddings = [utterances[row].embedding for row in rows]
        scorer = EmbeddingScorer(transform).adapt_to_study(embeddings, range(len(rows)))
        vectors[rows] = scorer.project_embeddings(embeddings)
    return vectors


def measure_session_ratios(utterances: Sequence[AugmentedUtterance], vectors: Floats) -> Floats:
    """Return, for each pair of sessions of one speaker, their mean cosine relative to the one within sessions."""
    sessions = _encode_labels((u.speaker, u.session_index) for u in utterances)
    is_usable = ~_compare_keys((u.speaker, u.session_index, u.half_index) for u in utterances)
    membership = np.eye(sessions.max() + 1)[sessions]
    means = membership.T @ (vectors @ vectors.T * is_usable) @ membership / (membership.T @ is_usable @ membership)
    same_speaker = _compare_keys(utterances[row].speaker for row in np.unique(sessions, return_index=True)[1])
    first, second = np.nonzero(np.triu(same_speaker, 1))
    return np.minimum(2 * means[first, second] / (means[first, first] + means[second, second]), 1)


def fit_scorer(transform: EmbeddingTransform, utterances: Sequence[AugmentedUtterance]) -> EmbeddingScorer:
    """Fit the calibration. Most speakers have one session, so their cosines are scaled by measured session ratios."""
    trials, vectors = build_trials(utterances), _project_by_corpus(transform, utterances)
    floor = np.percentile(transform.compute_cohort_statistics(vectors), _MIN_COHORT_PERCENTILE, axis=0)
    scorer = EmbeddingScorer(replace(transform, min_cohort_statistics=floor))
    quality = scoring.compute_quality_features([u.embedding for u in utterances])
    gain_terms, offset_terms = scorer.compute_calibration_terms(vectors, quality)
    first, second, ratios = trials.first, trials.second, measure_session_ratios(utterances, vectors)
    scales = np.where(trials.is_same_session, np.random.default_rng(0).choice(ratios, len(first)), 1)
    cosines = ((vectors @ vectors.T)[first, second] * scales)[:, None]
    features = [
        (gain_terms[first] + gain_terms[second]) * cosines,
        offset_terms[first] + offset_terms[second],
        quality[first] * quality[second],
    ]
    weights = trials.weights * np.where(trials.is_target, _TARGET_PRIOR, 1 - _TARGET_PRIOR)
    coefficients = fit_logistic_regression(np.column_stack(features), trials.is_target, weights, _RIDGE)
    gain, offset, quality_weights = np.split(coefficients, [gain_terms.shape[1], -quality.shape[1]])
    offset[0] -= np.log(_TARGET_PRIOR / (1 - _TARGET_PRIOR)) / 2
    session_margin = 2 * float(np.median(gain_terms @ gain) * (1 - np.percentile(ratios, 10)))
    return replace(scorer, gain=gain, offset=offset, quality_weights=quality_weights, session_margin=session_margin)


def write_campplus_probe(campplus_path: Path) -> None:
    """Store the embedding that a trusted export of CAM++ gives for one window of the example."""
    samples = read_mono([Track(_EXAMPLE_PATH)])[SAMPLE_RATE : 3 * SAMPLE_RATE]
    window = sampling.compute_speaker_fbank([samples])[:150].astype(np.float16)
    embedding = OnnxExtractor("campplus", campplus_path).embed_window(window.astype(np.float32))
    np.savez(CAMPPLUS_PROBE_PATH, window=window, embedding=embedding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voiceprint", help="builtin, campplus, or the path of an export of CAM++")
    parser.add_argument("--probe", action="store_true", help="first make that export the reference for CAM++")
    arguments = parser.parse_args()
    if arguments.probe:
        write_campplus_probe(Path(arguments.voiceprint))
    extractor = create_extractor(arguments.voiceprint)
    between_weight = _BETWEEN_SPEAKER_WEIGHTS[extractor.fingerprint.partition(":")[0]]
    transform = fit_transform(load_utterances(extractor, held_out=False), between_weight)
    scorer = fit_scorer(transform, load_utterances(extractor, held_out=True))
    scoring.save_scorer(extractor.fingerprint, scorer)
    print(f"gain {scorer.gain.round(1)}, offset {scorer.offset.round(1)}, session margin {scorer.session_margin:.1f}")


if __name__ == "__main__":
    main()

"""Batched training of the complete i-vector model."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg  # noqa: F401  loads SciPy's own BLAS, so that threadpool_limits applies to it
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tellapart.features.mfcc import append_deltas
from tellapart.records import Floats, Indices, ProgressCallback, ignore_progress
from tellapart.speech_models.ivector.extractor import IvectorExtractor
from tellapart.speech_models.ivector.gmm import BaumWelchStatistics, GaussianMixture
from tellapart.speech_models.ivector.projection import LdaProjection
from tellapart.speech_models.ivector.variability import TotalVariability

_UBM_ITERATIONS = 16
_VARIABILITY_ITERATIONS = 6
_FRAMES_PER_COMPONENT = 2500  # more frames do not change the UBM
_MIN_COMPONENTS = 16
_MAX_COMPONENTS = 256
_LDA_DIMENSION_RATIO = 0.75
_BATCH_SIZE = 256

Utterances = Sequence[NDArray[np.float16]]
"""MFCCs (frames, 20) minus their recording's mean, each mostly of one speaker."""


def _iter_features(utterances: Utterances) -> Iterator[Floats]:
    return (append_deltas(mfcc.astype(np.float32)) for mfcc in utterances)


def _iter_statistics(ubm: GaussianMixture, utterances: Utterances) -> Iterator[BaumWelchStatistics]:
    for start in range(0, len(utterances), _BATCH_SIZE):
        yield ubm.compute_statistics(_iter_features(utterances[start : start + _BATCH_SIZE]))


def _fit_ubm(utterances: Utterances, rng: np.random.Generator, progress: ProgressCallback) -> GaussianMixture:
    """Run EM on evenly subsampled frames. The component count grows with the amount of speech."""
    supported_count = sum(map(len, utterances)) // _FRAMES_PER_COMPONENT
    component_count = min(max(supported_count, _MIN_COMPONENTS), _MAX_COMPONENTS)
    stride = max(1, supported_count // component_count)
    frames = np.concatenate([features[::stride].copy() for features in _iter_features(utterances)])
    ubm = GaussianMixture.initialize(frames, component_count, rng)
    for iteration in range(_UBM_ITERATIONS):
        ubm, _ = ubm.run_em_step(frames)
        progress("Fitting the background model", iteration + 1, _UBM_ITERATIONS)
    return ubm


def fit_extractor(
    utterances: Utterances, speaker_labels: Indices, dimensions: int, progress: ProgressCallback = ignore_progress
) -> IvectorExtractor:
    """Fit a model whose i-vectors have `dimensions` elements. `speaker_labels` are consecutive from 0.

    Only LDA uses the labels. Statistics are recomputed in each EM iteration, so only one batch is in memory.
    """
    rng = np.random.default_rng(0)
    with threadpool_limits(1):  # rounding depends on the thread count, and EM amplifies the difference
        ubm = _fit_ubm(utterances, rng, progress)
        variability = TotalVariability.initialize(ubm, dimensions, rng)
        for iteration in range(_VARIABILITY_ITERATIONS):
            variability, _ = variability.run_em_step(_iter_statistics(ubm, utterances))
            progress("Fitting total variability", iteration + 1, _VARIABILITY_ITERATIONS)
        batches = map(variability.reduce_statistics, _iter_statistics(ubm, utterances))
        ivectors = np.concatenate([variability.estimate_ivectors(batch) for batch in batches])
        projection = LdaProjection.fit(ivectors, speaker_labels, round(_LDA_DIMENSION_RATIO * dimensions))
        return IvectorExtractor(variability, projection)

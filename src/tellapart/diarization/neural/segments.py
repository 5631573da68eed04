"""Short single-speaker segments and their embeddings: the units of clustering."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tellapart.diarization.neural.frontend import FrameFeatures
from tellapart.features.fbank import MEL_BIN_COUNT
from tellapart.features.noise import NoiseEqualizer
from tellapart.features.vectors import l2_normalize
from tellapart.parallel.threads import map_in_threads
from tellapart.records import Floats, Indices
from tellapart.speech_models import segmentation
from tellapart.speech_models.speaker_encoder import (
    CONTEXT_FRAMES,
    EMBEDDING_SIZE,
    STRIDE,
    encode_frames,
    normalize_fbank,
)
from tellapart.timeline import Mask, Spans

EMBEDDING_RATE = segmentation.FRAME_RATE // 2
"""Embedding frames per second. All frame counts and indices in this module are at this rate."""

_CHUNK_FRAMES = segmentation.CHUNK_FRAMES // 2
_MIN_SEGMENT_FRAMES = 4
_MAX_SEGMENT_FRAMES = 32  # short, because the segmentation model misses speaker changes within its window
_MIN_PAUSE_FRAMES = 7
_PAUSE_LEVEL_FRACTION = 0.12  # of the distance in dB from the noise floor to the loudest frame
_PRIOR_FRAMES = 30
_CENTROID_ERROR_SHARE = 0.8  # of a centroid's expected squared error, which is subtracted from distances to it
_BATCH_FRAMES = 1500
_MAX_MEAN_FRAMES = 20_000
_HARMONIC_BINS = slice(EMBEDDING_SIZE + 3, EMBEDDING_SIZE + 30)


def _average_ranges(values: NDArray[np.floating], starts: Indices, ends: Indices) -> Floats:
    ranges = zip(starts, ends, strict=True)
    return np.stack([values[start:end].astype(np.float32).sum(0) / int(end - start) for start, end in ranges])


def _index_frames(starts: Indices, ends: Indices, frame_count: int) -> Indices:
    indices = np.full(frame_count, -1)
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        indices[start:end] = index
    return indices


@dataclass(frozen=True, eq=False)
class Segments:
    """The frame vectors of a recording, and its segments as half-open frame ranges."""

    frame_vectors: NDArray[np.float16]
    """The frame embedding concatenated with the normalized filter bank, (frames, 128 + 80)."""
    whitening: Floats
    """The linear map (208, 208) into the space in which segments are clustered."""
    starts: Indices
    ends: Indices
    local_speakers: Indices
    """3 * chunk index + local speaker index, for each segment."""
    mean_vectors: Floats
    noise_levels: Floats
    """The local noise floor, (segments, 8)."""
    descriptors: Floats
    """Level, spectral tilt, voicing and segmentation confidence, (segments, descriptors)."""

    def select(self, mask: Mask) -> "Segments":
        """Return the segments for which `mask` is true."""
        arrays = self.starts, self.ends, self.local_speakers, self.mean_vectors, self.noise_levels, self.descriptors
        selected: list[Any] = [array[mask] for array in arrays]
        return Segments(self.frame_vectors, self.whitening, *selected)

    @cached_property
    def seconds(self) -> Floats:
        return ((self.ends - self.starts) / EMBEDDING_RATE).astype(np.float32)

    @cached_property
    def spans(self) -> Spans:
        return np.column_stack([self.starts, self.ends]) / EMBEDDING_RATE

    @cached_property
    def gap_frames(self) -> Indices:
        """The number of frames between each segment and the next."""
        return self.starts[1:] - self.ends[:-1]

    @cached_property
    def segment_indices(self) -> Indices:
        """The index of the segment that contains each frame, or -1."""
        return _index_frames(self.starts, self.ends, len(self.frame_vectors))

    @cached_property
    def embeddings(self) -> Floats:
        """Unit-norm encoder embeddings, which are comparable across recordings."""
        return l2_normalize(self.mean_vectors[:, :EMBEDDING_SIZE])

    @cached_property
    def whitened_embeddings(self) -> Floats:
        whitened: Floats = (self.mean_vectors - self.mean_vectors.mean(0)) @ self.whitening.T
        return whitened

    def compute_squared_distances(self, centroids: Floats) -> Floats:
        """Return squared Euclidean distances (centroids, segments) to `whitened_embeddings`."""
        points = self.whitened_embeddings
        distances: Floats = np.square(centroids).sum(1)[:, None] - 2 * centroids @ points.T + np.square(points).sum(1)
        return distances.clip(min=0)

    def compute_centroid_distances(self, weights: Floats) -> Floats:
        """Return leave-one-out squared distances (clusters, segments), corrected for centroid estimation error."""
        seconds = weights.sum(1, keepdims=True)
        squares = self.compute_squared_distances(weights @ self.whitened_embeddings / seconds)
        other_seconds = np.maximum(seconds - weights, 0.01)
        squares = np.where(seconds - weights > 0.01, squares * (seconds / other_seconds) ** 2, np.inf)
        variance = np.median(squares[weights > 0] * weights[weights > 0])
        centroid_errors = np.nan_to_num(variance, posinf=0) / np.maximum(other_seconds, 1)
        distances: Floats = squares - _CENTROID_ERROR_SHARE * centroid_errors
        return distances

    def compute_weights(self, labels: Indices) -> Floats:
        """Return (clusters, segments): a segment's duration in seconds in the row of its label, and 0 elsewhere."""
        return np.where(labels == np.arange(labels.max() + 1)[:, None], self.seconds, np.float32(0))

    def average_frames(self, values: NDArray[np.floating]) -> Floats:
        """Return the mean of `values` (frames, ...) over each segment."""
        return _average_ranges(values, self.starts, self.ends)

    def expand_labels(self, labels: Indices) -> Floats:
        """Return segment `labels` as one-hot rows (frames, clusters). Frames outside all segments are zero."""
        return np.asarray(np.r_[labels, -1][self.segment_indices, None] == np.arange(labels.max() + 1), np.float32)


def _compute_frame_vectors(features: FrameFeatures, thread_count: int) -> NDArray[np.float16]:
    vectors = np.empty((len(features.fbank) // STRIDE, EMBEDDING_SIZE + MEL_BIN_COUNT), np.float16)
    is_speech = features.count_posteriors[:, 0] < 0.5
    equalizer = NoiseEqualizer.fit(features.fbank, is_speech)

    def equalize_frames(indices: Indices) -> Floats:
        return equalizer.apply(features.fbank[indices].astype(np.float32), indices)

    speech_indices = 2 * np.flatnonzero(is_speech | ~is_speech.any())
    mean = equalize_frames(speech_indices[:: 1 + len(speech_indices) // _MAX_MEAN_FRAMES]).mean(0)

    def fill_batch(start: int) -> None:
        batch = vectors[start : start + _BATCH_FRAMES]
        indices = np.arange((start - CONTEXT_FRAMES) * STRIDE, (start + len(batch) + CONTEXT_FRAMES) * STRIDE)
        fbank = equalize_frames(indices.clip(0, len(features.fbank) - 1))
        batch[:, :EMBEDDING_SIZE] = encode_frames(fbank, mean, CONTEXT_FRAMES, CONTEXT_FRAMES + len(batch))
        pooled = normalize_fbank(fbank, mean).reshape(-1, STRIDE, MEL_BIN_COUNT).mean(1)
        batch[:, EMBEDDING_SIZE:] = pooled[CONTEXT_FRAMES:-CONTEXT_FRAMES]

    list(map_in_threads(fill_batch, range(0, len(vectors), _BATCH_FRAMES), thread_count))
    return vectors


def _find_runs(labels: Indices, min_length: int) -> list[tuple[int, int]]:
    """Return the ranges of at least `min_length` equal, non-negative `labels`."""
    edges = np.flatnonzero(np.diff(labels, prepend=-2, append=-2))
    return [(start, end) for start, end in pairwise(edges.tolist()) if labels[start] >= 0 and end - start >= min_length]


def _decode_local_speakers(features: FrameFeatures) -> Indices:
    """Return each frame's single local speaker, or -1. Pauses are removed, or they would form a cluster."""
    classes = (features.powerset_posteriors[::2] + features.powerset_posteriors[1::2]).argmax(1)
    speakers = np.where((classes >= 1) & (classes <= 3), np.arange(len(classes)) // _CHUNK_FRAMES * 3 + classes - 1, -1)
    levels = np.maximum(features.band_levels - features.noise_floor, 0).mean(1).reshape(-1, STRIDE).mean(1)
    for start, end in _find_runs(speakers, _MIN_SEGMENT_FRAMES):
        is_quiet = levels[start:end] < _PAUSE_LEVEL_FRACTION * levels[start:end].max()
        for pause_start, pause_end in _find_runs(np.where(is_quiet, 0, -1), _MIN_PAUSE_FRAMES):
            speakers[start + pause_start : start + pause_end] = -1
    return speakers


def _fit_whitening(frame_vectors: NDArray[np.float16], mean_vectors: Floats, segment_indices: Indices) -> Floats:
    """Return the within-class covariance normalization (WCCN), with each segment as a class.

    Within-segment variation is phonetic, so WCCN emphasizes what separates this recording's speakers, including their
    positions in the room.
    """
    frame_indices = np.flatnonzero(segment_indices >= 0)
    scatter = np.eye(frame_vectors.shape[1]) * (_PRIOR_FRAMES + len(frame_indices) / 100)
    for batch in np.array_split(frame_indices, 1 + len(frame_indices) // _BATCH_FRAMES):
        residuals = frame_vectors[batch] - mean_vectors[segment_indices[batch]]
        scatter += residuals.T @ residuals
    return np.linalg.inv(np.linalg.cholesky(scatter / len(frame_indices))).astype(np.float32)


def _compute_frame_descriptors(features: FrameFeatures, frame_vectors: NDArray[np.float16]) -> Floats:
    """Return (frames, 8): level, SNR, low and high tilt, voicing, and the segmentation model's three confidences."""
    # Harmonics leave a ripple across the low mel bins that persists from frame to frame. A whisper has none.
    ripple = l2_normalize(np.diff(frame_vectors[:, _HARMONIC_BINS].astype(np.float32), 2))
    voicing = (ripple * np.roll(ripple, 1, 0)).sum(1)
    levels, counts = features.band_levels[::STRIDE], features.count_posteriors[::2]
    level = levels.mean(1)
    snr = level - features.local_noise_floor[::2].mean(1)
    tilts = levels[:, :2].mean(1) - level, levels[:, 5:].mean(1) - level
    overlap = np.convolve(counts[:, 2], np.full(EMBEDDING_RATE, 1 / EMBEDDING_RATE, np.float32), "same")
    return np.column_stack(
        [level, snr, *tilts, voicing, counts[:, 0], overlap, features.powerset_posteriors[::2].max(1)]
    )


def extract_segments(features: FrameFeatures, thread_count: int = 1) -> Segments | None:
    """Return the segments of a recording, or None if it has no single-speaker speech."""
    if not len(features.powerset_posteriors):
        return None
    local_speakers = _decode_local_speakers(features)
    runs = _find_runs(local_speakers, _MIN_SEGMENT_FRAMES)
    if not runs:
        return None
    cuts = [
        np.linspace(start, end, -(-(end - start) // _MAX_SEGMENT_FRAMES) + 1).astype(np.intp) for start, end in runs
    ]
    starts, ends = np.concatenate([cut[:-1] for cut in cuts]), np.concatenate([cut[1:] for cut in cuts])
    frame_vectors = _compute_frame_vectors(features, thread_count)
    mean_vectors, noise_levels, descriptors = (
        _average_ranges(values, starts, ends)
        for values in (
            frame_vectors,
            features.local_noise_floor[::2],
            _compute_frame_descriptors(features, frame_vectors),
        )
    )
    whitening = _fit_whitening(frame_vectors, mean_vectors, _index_frames(starts, ends, len(frame_vectors)))
    return Segments(
        frame_vectors, whitening, starts, ends, local_speakers[starts], mean_vectors, noise_levels, descriptors
    )

"""The input features of the activity refiner, and its batched inference."""

from dataclasses import dataclass

import numpy as np

from tellapart.diarization.neural.activity import estimate_speaker_activity
from tellapart.diarization.neural.frontend import FrameFeatures
from tellapart.diarization.neural.merge_features import SATURATION_SECONDS
from tellapart.diarization.neural.segments import EMBEDDING_RATE, Segments
from tellapart.features.vectors import l2_normalize
from tellapart.parallel.threads import map_in_threads
from tellapart.records import Floats, Indices
from tellapart.speech_models.activity_refiner import CONTEXT_FRAMES, predict_activity
from tellapart.speech_models.segmentation import CHUNK_FRAMES, POWERSET_MAPPING
from tellapart.speech_models.speaker_encoder import EMBEDDING_SIZE, STRIDE
from tellapart.timeline import Spans

_BATCH_FRAMES = 4 * CHUNK_FRAMES  # larger batches exceed the CPU cache


def _pool_by_local_speaker(posteriors: Floats, scores: Floats) -> Floats:
    """Average `scores` over each local speaker's frames in a chunk, and broadcast to where that speaker is active."""
    posteriors = posteriors.reshape(-1, CHUNK_FRAMES, posteriors.shape[1])
    activity = posteriors @ POWERSET_MAPPING
    weights = posteriors[..., 1:4] + 0.05 * activity
    means = weights.mT @ scores.reshape(*posteriors.shape[:2], -1) / (weights.sum(1)[..., None] + 1)
    return np.asarray(activity @ means).reshape(scores.shape)


def _compute_competitor_scores(scores: Floats) -> Floats:
    """For each speaker (last axis), return the highest score of any other speaker, or 0 if that is higher."""
    ranked = np.sort(np.concatenate([scores, np.zeros_like(scores[..., :1])], -1))
    return np.where(scores >= ranked[..., -1:], ranked[..., -2:-1], ranked[..., -1:])


@dataclass(frozen=True, eq=False)
class RefinerInput:
    """A recording's features and its speaker models."""

    features: FrameFeatures
    segments: Segments
    activity_scores: Floats
    """(embedding frames, speakers), near 1 during speech."""
    centroids: Floats
    """(speakers, 128)."""
    speaker_features: Floats
    """(speakers, features)."""
    min_separability: float
    """The lowest mean activity score of a speaker in their own segments. It is low if two speakers are confused."""

    def _compute_speaker_scores(self, frames: slice) -> Floats:
        """Return (speakers, frames, features): the scores of each speaker and of their best competitor."""
        rows, posteriors = slice(frames.start // 2, frames.stop // 2), self.features.powerset_posteriors[frames]
        embeddings = l2_normalize(self.segments.frame_vectors[rows, :EMBEDDING_SIZE].astype(np.float32))
        scores = [np.repeat(score, 2, 0) for score in (self.activity_scores[rows], 2 * embeddings @ self.centroids.T)]
        stacked = np.stack([*scores, *(_pool_by_local_speaker(posteriors, score) for score in scores)])
        return np.concatenate([stacked, _compute_competitor_scores(stacked)]).T

    def _compute_shared_features(self, frames: slice) -> Floats:
        """Return (frames, features): the segmentation posteriors and the band levels."""
        posteriors, counts = self.features.powerset_posteriors[frames], self.features.count_posteriors[frames]
        activity = posteriors @ POWERSET_MAPPING
        change = np.abs(np.diff(activity, axis=0, prepend=activity[:1])).sum(1)
        change[::CHUNK_FRAMES] = 0
        first, second = (self.features.band_levels[2 * frames.start + half : 2 * frames.stop : 2] for half in (0, 1))
        levels = (first + second) / 2
        snr = np.log1p(np.maximum(3 * (levels - self.features.noise_floor), 0))
        posterior_features = [counts, np.log(counts + 1e-4) / 4, posteriors.max(1), change]
        return np.column_stack([*posterior_features, levels, snr, (second - first).mean(1)])

    def _compute_noise_features(self, frames: slice) -> Floats:
        """Return (frames, 9): the SNR in each band against the local noise floor, and the rise of that floor."""
        floor = self.features.local_noise_floor[frames]
        snr = np.log1p(np.maximum(3 * (self.features.band_levels[2 * frames.start : 2 * frames.stop : 2] - floor), 0))
        return np.column_stack([snr, (floor - self.features.noise_floor).mean(1)])

    def compute_features(self, frames: slice) -> Floats:
        """Return the refiner's input (speakers, frames, features). `frames` must cover whole chunks."""
        scores = self._compute_speaker_scores(frames)
        groups = [scores, self._compute_shared_features(frames)[None], self.speaker_features[:, None]]
        groups.append(self._compute_noise_features(frames)[None])
        groups = [np.broadcast_to(group, (*scores.shape[:2], group.shape[2])) for group in groups]
        return np.concatenate(groups, 2, dtype=np.float32)


def build_refiner_input(
    features: FrameFeatures, segments: Segments, labels: Indices, background: Spans
) -> RefinerInput:
    """Fit the speaker models to the segment `labels`."""
    labels, scores = estimate_speaker_activity(features, segments, labels, background)
    is_active = segments.expand_labels(labels)
    frame_counts = is_active.sum(0)
    separability = (scores * is_active).sum(0) / frame_counts
    centroids = l2_normalize(segments.compute_weights(labels) @ segments.embeddings)
    speaker_features = [
        features.band_levels[::STRIDE].mean(1) @ is_active / frame_counts,
        separability,
        np.log1p(np.minimum(frame_counts / EMBEDDING_RATE, SATURATION_SECONDS)) / 2,
        _compute_competitor_scores(centroids @ centroids.T).diagonal(),
        np.full(len(centroids), len(centroids) > 1),
        np.full(len(centroids), len(centroids) > 2),
    ]
    scores /= np.maximum(separability, 0.3)
    return RefinerInput(features, segments, scores, centroids, np.stack(speaker_features, 1), float(separability.min()))


def refine_activity(refiner_input: RefinerInput, thread_count: int = 1) -> Floats:
    """Return (speakers, 20 ms frames, 2): the probabilities that the speaker is active and that another one is."""
    frame_count = len(refiner_input.features.powerset_posteriors)

    def refine_batch(start: int) -> Floats:
        chunks = slice(max(0, start - CHUNK_FRAMES), min(frame_count, start + _BATCH_FRAMES + CHUNK_FRAMES))
        context = min(start, CONTEXT_FRAMES)
        features = refiner_input.compute_features(chunks)[:, start - chunks.start - context :]
        probabilities = predict_activity(features[:, : context + _BATCH_FRAMES + CONTEXT_FRAMES])
        return probabilities[:, context : context + _BATCH_FRAMES]

    batches = map_in_threads(refine_batch, range(0, frame_count, _BATCH_FRAMES), thread_count)
    return np.concatenate(list(batches), axis=1)

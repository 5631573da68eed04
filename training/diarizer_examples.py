"""Training examples for the diarizer's merge classifier and activity refiner, from simulated conversations."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from tellapart import timeline
from tellapart.clustering import reindex_labels
from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.frontend import FrameFeatures, extract_frame_features
from tellapart.diarization.neural.merge_features import compute_pair_features, list_pairs
from tellapart.diarization.neural.partition import initialize_labels, merge_clusters
from tellapart.diarization.neural.refinement import build_refiner_input
from tellapart.diarization.neural.segments import Segments, extract_segments
from tellapart.filesystem import write_atomically
from tellapart.records import Floats, Indices
from tellapart.speech_models import download, registry, runtime, speaker_encoder
from tellapart.speech_models.segmentation import FRAME_RATE
from training import corpus
from training.conversations import simulate_conversation
from training.segment_augmentation import augment_segments

_DURATIONS_SECONDS = [27, 45, 45, 63, 63, 90, 90, 144]
_MIN_SPEECH_SHARE = 0.3
_CONFIG = NeuralConfig()

Examples = tuple[np.ndarray, np.ndarray]
"""Features and targets, with one row per pair of clusters or per frame."""


@dataclass(frozen=True, eq=False)
class LabeledConversation:
    features: FrameFeatures
    segments: Segments
    activity: Floats
    """The reference, (20 ms frames, speakers)."""

    def compute_shares(self) -> Floats:
        """Return each speaker's activity in each segment. A last column marks background segments."""
        shares = self.segments.average_frames(self.activity[::2])
        return np.column_stack([shares, shares.sum(1) < _MIN_SPEECH_SHARE])


def _load_cached(name: str, compute: Callable[[], Any]) -> Any:
    path = corpus.get_work_directory() / "conversations" / f"{name}.pickle"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path) as partial_path:
            partial_path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def load_conversation(seed: int) -> LabeledConversation | None:
    """Return conversation `seed`, or None if it has no speech. The simulation and the encoder's output are cached."""

    def simulate() -> tuple[Any, ...]:
        rng = np.random.default_rng(seed)
        conversation = simulate_conversation(rng.choice(_DURATIONS_SECONDS), rng)
        features = extract_frame_features(conversation, download.require_model(registry.SEGMENTATION))
        spans = [conversation.reference.spans(speaker) for speaker in conversation.reference.speakers]
        return features.fbank, features.powerset_posteriors, features.seconds, spans

    fbank, posteriors, seconds, spans = _load_cached(str(seed), simulate)
    features = FrameFeatures(fbank, posteriors, seconds)
    checksum = runtime.get_model_checksum(speaker_encoder.MODEL_PATH)
    segments = _load_cached(f"{seed}-{checksum[:8]}", lambda: extract_segments(features))
    if segments is None or not spans:
        return None
    masks = [timeline.spans_to_mask(speaker_spans, len(posteriors), FRAME_RATE) for speaker_spans in spans]
    return LabeledConversation(features, segments, np.transpose(masks).astype(np.float32))


def iterate_oracle_merges(segments: Segments, shares: Floats) -> Iterator[tuple[Segments, Indices, Floats]]:
    """Merge the nearest clusters of the same source until none remain. Yield each state and its clusters' shares."""
    labels = initialize_labels(segments, 1, _CONFIG)
    while True:
        weights = segments.compute_weights(labels)
        cluster_shares = weights @ shares
        yield segments, labels, cluster_shares / cluster_shares.sum(1, keepdims=True)
        pairs = list_pairs(weights.sum(1))
        pairs = pairs[np.equal(*cluster_shares.argmax(1)[pairs].T)]
        if not len(pairs):
            return
        centroids = weights @ segments.whitened_embeddings / weights.sum(1, keepdims=True)
        distances = np.square(centroids[pairs[:, 0]] - centroids[pairs[:, 1]]).sum(1)
        segments, labels = merge_clusters(segments, labels, pairs[distances.argmin()], 1, _CONFIG)


def build_merge_examples(conversation: LabeledConversation, rng: Generator) -> Examples:
    """Return pair features, and rows of the three targets followed by a weight that favors the last merges."""
    features, targets = [], []
    for variant in augment_segments(conversation.segments, conversation.compute_shares(), rng):
        for segments, labels, shares in iterate_oracle_merges(*variant):
            keep_probability = min(1, (4 / len(shares)) ** 2 + (len(shares) <= variant[1].shape[1]))
            if len(shares) == 1 or rng.random() > keep_probability:
                continue
            pairs = list_pairs(segments.compute_weights(labels).sum(1))
            soft_targets = np.column_stack([shares[pairs].min(1).sum(1), shares[pairs, -1]])
            weights = np.full(len(pairs), len(pairs) ** -0.75 / keep_probability**0.5)
            features.append(compute_pair_features(segments, labels))
            targets.append(np.column_stack([np.clip(2.5 * soft_targets - 0.75, 0, 1), weights]))
    if not features:
        return np.zeros((0, 0)), np.zeros((0, 0))
    return np.concatenate(features).astype(np.float16), np.concatenate(targets).astype(np.float16)


def build_refiner_examples(conversation: LabeledConversation) -> Examples:
    """Return the features and targets of all speakers, concatenated, for the clusters after the oracle merges."""
    *_, (segments, labels, shares) = iterate_oracle_merges(conversation.segments, conversation.compute_shares())
    activity, sources = conversation.activity, shares.argmax(1)
    is_speaker = sources < activity.shape[1]
    if not is_speaker.any():
        return np.zeros((0, 0)), np.zeros((0, 0))
    is_kept = is_speaker[labels]
    refiner_input = build_refiner_input(
        conversation.features, segments.select(is_kept), reindex_labels(labels[is_kept]), segments.spans[~is_kept]
    )
    target_activity = activity.T[sources[is_speaker]]
    targets = np.stack([target_activity, activity.sum(1) > target_activity], -1)
    features = refiner_input.compute_features(slice(0, len(activity)))
    return np.concatenate(features).astype(np.float16), np.concatenate(targets).astype(bool)

"""Speaker clustering (sections 4.4 to 4.6) for any K, and the selection of K."""

import numpy as np

from tellapart.clustering import assign_clusters, fit_kmeans
from tellapart.diarization import WarningCode
from tellapart.diarization.classic.config import DEFAULT_CONFIG, ClassicConfig
from tellapart.diarization.classic.frontend import STEP_SECONDS, SpeechSteps
from tellapart.diarization.classic.resegmentation import resegment_steps
from tellapart.diarization.classic.segmentation import find_segment_edges
from tellapart.records import Indices, SpeakerRange


class SpeakerClusterer:
    """Labels the steps of one recording, which must contain speech. Embeddings are computed once, for every K."""

    def __init__(self, steps: SpeechSteps, config: ClassicConfig = DEFAULT_CONFIG) -> None:
        self._steps, self._config = steps, config
        self.segment_edges = find_segment_edges(steps, config)
        self.segment_embeddings = steps.embed_windows(self.segment_edges[:-1], self.segment_edges[1:])
        step_indices = np.arange(len(steps))
        self._step_embeddings = steps.embed_windows(step_indices, step_indices + 1, approximate=True)

    def cluster_segments(self, speaker_count: int, *, include_short: bool = False) -> Indices:
        """Return each step's k-means label. Short segments affect the centroids only with `include_short`."""
        lengths, min_seconds = np.diff(self.segment_edges), 0 if include_short else self._config.min_segment_seconds
        selected = self.segment_embeddings[lengths >= round(min_seconds / STEP_SECONDS)]
        embeddings = selected if len(selected) >= speaker_count else self.segment_embeddings
        centroids = fit_kmeans(embeddings, speaker_count, np.random.default_rng(0))
        return assign_clusters(self.segment_embeddings, centroids).repeat(lengths)

    def label_steps(self, speaker_count: int, *, include_short: bool = False) -> Indices:
        """Return each step's label after resegmentation."""
        labels = self.cluster_segments(speaker_count, include_short=include_short)
        return resegment_steps(self._step_embeddings, labels, self._steps.follows_pause, self._config)

    def select_speakers(self, speakers: SpeakerRange | None = None) -> tuple[Indices, tuple[str, ...]]:
        """Return each step's label, and warnings about K. K stays as close to the default as the evidence allows."""
        config, default_count = self._config, self._config.default_speaker_count
        minimum, maximum = (speakers.minimum, speakers.maximum) if speakers else (default_count, default_count)
        labels = self._find_initial_labels(min(max(default_count, minimum), maximum))
        if (similarity := self._compute_max_similarity(labels)) > config.split_speaker_similarity:
            if minimum > 1:
                return labels, (WarningCode.SPLIT_SPEAKER.message,)
            is_certain = similarity > config.same_speaker_similarity
            return np.zeros_like(labels), () if is_certain else ("its one voice may be two similar people",)
        while (extended_labels := self._try_extra_speaker(labels)) is not None:
            if labels.max() + 1 == maximum:
                return labels, (f"there may be more speakers than {maximum}",)
            labels = extended_labels
        return labels, (f"it seems to have fewer speakers than {minimum}",) if labels.max() + 1 < minimum else ()

    def _compute_max_similarity(self, labels: Indices) -> float:
        embeddings = self._steps.embed_clusters(labels)
        return float((embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 1)].max(initial=-1))

    def _has_distinct_speakers(self, labels: Indices, speaker_count: int) -> bool:
        config, flux = self._config, self._steps.spectral_flux
        if labels.max() + 1 < speaker_count:
            return False
        if self._compute_max_similarity(labels) > config.distinct_speaker_similarity:
            return False
        cluster_flux = np.bincount(labels, flux) / np.bincount(labels)
        return bool(cluster_flux.min() > config.min_relative_spectral_flux * flux.mean())

    def _find_initial_labels(self, speaker_count: int) -> Indices:
        """Retry with short segments if the long ones are all one speaker's: another may give only short answers."""
        labels = self.label_steps(speaker_count)
        if self._compute_max_similarity(labels) <= self._config.split_speaker_similarity:
            return labels
        retried_labels = self.label_steps(speaker_count, include_short=True)
        return retried_labels if self._has_distinct_speakers(retried_labels, speaker_count) else labels

    def _try_extra_speaker(self, labels: Indices) -> Indices | None:
        """Return the labels for K + 1, if every cluster has enough speech and is a distinct speaker."""
        extended_labels = self.label_steps(speaker_count := labels.max() + 2)
        if np.bincount(extended_labels).min() * STEP_SECONDS < self._config.min_extra_speaker_seconds:
            return None
        return extended_labels if self._has_distinct_speakers(extended_labels, speaker_count) else None

"""Same-speaker log-likelihood ratios (LLRs) between the speakers, or groups of speakers, of one study."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tellapart.embeddings import SpeakerEmbedding
from tellapart.embeddings.scoring import ScoreFactors, load_scorer
from tellapart.identity.linking.config import LinkingConfig
from tellapart.identity.records import RecordingInput, SpeakerKey
from tellapart.records import Floats

_MAX_BATCH_SCORE_COUNT = 4_000_000


class StudyScorer:
    """An embedding scorer adapted to one study. A speaker without an embedding scores 0 against all others."""

    def __init__(self, recordings: Sequence[RecordingInput], config: LinkingConfig) -> None:
        self.config = config
        embeddings = {
            SpeakerKey(recording.key, speaker): embedding
            for recording in recordings
            for speaker, embedding in recording.embeddings.items()
        }
        counts = Counter(embedding.model for embedding in embeddings.values())
        self.model = max(counts, key=lambda model: (load_scorer(model).is_calibrated, counts[model]), default="")
        self.embeddings = {key: embedding for key, embedding in embeddings.items() if embedding.model == self.model}
        self._multi_speaker_keys = {key for key, embedding in self.embeddings.items() if embedding.is_multi_speaker}
        for recording in filter(self.is_impure, recordings):
            if len(speaker_keys := recording.speaker_keys) == 1:
                self._multi_speaker_keys.update(speaker_keys)
        self._unreliable_recordings = {
            recording.key
            for recording in recordings
            if (recording.diarization.impurity or 0) >= config.max_linked_impurity_percent
        }
        self._row_indices = {key: row_index for row_index, key in enumerate(self.embeddings)}
        rows = list(self.embeddings.values())
        self._weights = self._compute_weights(rows)
        indices_by_key = {recording.key: index for index, recording in enumerate(recordings)}
        recording_indices = [indices_by_key[key.recording] for key in self.embeddings]
        self.backend = load_scorer(self.model).adapt_to_study(rows, recording_indices)
        self._within_factors = self.backend.compute_factors(rows)
        self._score_shift = self._estimate_score_shift(recordings)
        self._factors = self.backend.compute_factors(rows, recording_indices).subtract_offset(self._score_shift)

    def _compute_weights(self, embeddings: Sequence[SpeakerEmbedding]) -> Floats:
        weights = [
            min(1, embedding.seconds / self.config.full_weight_seconds) * (1 - embedding.multi_speaker_score)
            for embedding in embeddings
        ]
        return np.maximum(weights, self.config.min_weight).astype(np.float32)

    def _estimate_score_shift(self, recordings: Sequence[RecordingInput]) -> float:
        """Return the LLR by which the main speakers of one recording, who are different people, score above 0."""
        scores = []
        for recording in recordings:
            speaker_keys = sorted(filter(self.embeddings.__contains__, recording.speaker_keys), key=self.get_seconds)
            if len(speaker_keys) >= 2:
                scores.append(self.score_within_recording(*speaker_keys[-2:]))
        return max(0, float(np.percentile(scores, self.config.nontarget_percentile))) if scores else 0

    def score_within_recording(self, first: SpeakerKey, second: SpeakerKey) -> float:
        """Return the LLR of two speakers of one recording, or 0 if either has no embedding."""
        if first not in self._row_indices or second not in self._row_indices:
            return 0.0
        return self._within_factors.score(self._row_indices[first], self._row_indices[second])

    def score_groups(self, first: Sequence[SpeakerKey], second: Sequence[SpeakerKey]) -> float:
        """Return the weighted mean LLR between two groups of speakers."""
        return self.compute_group_factors([first, second]).score(0, 1)

    def score_leave_one_out(self, speaker_keys: Sequence[SpeakerKey]) -> Floats:
        """Return each speaker's mean LLR against the others. Requires two or more speakers, all with embeddings."""
        factors = self.get_weighted_factors(speaker_keys)
        others = factors.right.sum(0) - factors.right
        scores: Floats = (factors.left * others).sum(1) / (factors.right[:, -1] * others[:, -1])
        return scores

    def compute_group_factors(self, groups: Sequence[Sequence[SpeakerKey]]) -> ScoreFactors:
        """Return one row for each group, which scores as the weighted mean of its speakers' scores."""
        row_indices = [[self._row_indices[key] for key in group if key in self._row_indices] for group in groups]
        return self._factors.average_groups(row_indices, self._weights)

    def compute_enrollment_factors(self, embeddings: Sequence[SpeakerEmbedding]) -> ScoreFactors:
        """Return one row for all enrollment embeddings of a person. Those of another model are ignored."""
        usable = [embedding for embedding in embeddings if embedding.model == self.model]
        if not usable:
            return self.compute_group_factors([[]])
        factors = self.backend.compute_factors(usable).subtract_offset(self._score_shift)
        return factors.average_groups([range(len(usable))], self._compute_weights(usable))

    def get_weighted_factors(self, speaker_keys: Sequence[SpeakerKey]) -> ScoreFactors:
        """Return each speaker's row multiplied by its weight. All speakers must have embeddings."""
        row_indices = [self._row_indices[key] for key in speaker_keys]
        weights = self._weights[row_indices, None]
        return ScoreFactors(weights * self._factors.left[row_indices], weights * self._factors.right[row_indices])

    def get_seconds(self, speaker_key: SpeakerKey) -> float:
        """Return the speech duration of a speaker's embedding, or 0 if it has none."""
        return self.embeddings[speaker_key].seconds if speaker_key in self.embeddings else 0.0

    def is_multi_speaker(self, speaker_key: SpeakerKey) -> bool:
        """Return whether the diarizer may have merged two persons into this speaker."""
        return speaker_key in self._multi_speaker_keys

    def is_linkable(self, speaker_key: SpeakerKey) -> bool:
        """Return whether the speaker's embedding comes from enough speech, and probably from one person."""
        is_mixed = self.is_multi_speaker(speaker_key) or speaker_key.recording in self._unreliable_recordings
        return self.get_seconds(speaker_key) >= self.config.min_speech_seconds and not is_mixed

    def is_impure(self, recording: RecordingInput) -> bool:
        """Return whether the recording's estimated impurity suggests an undetected speaker."""
        return (recording.diarization.impurity or 0) >= self.config.max_impurity_percent


def find_nearest_neighbors(
    factors: ScoreFactors, row_indices: Sequence[int], neighbor_count: int
) -> Iterator[tuple[int, NDArray[np.intp], Floats]]:
    """Yield each of `row_indices` with its highest-scoring other rows, in descending order, and their scores."""
    row_count = len(factors.left)
    neighbor_count = min(neighbor_count, row_count - 1)
    if neighbor_count < 1:
        return
    batch_size = max(1, _MAX_BATCH_SCORE_COUNT // row_count)
    for start in range(0, len(row_indices), batch_size):
        batch = list(row_indices[start : start + batch_size])
        scores = factors.left[batch] @ factors.right.T
        scores[np.arange(len(batch)), batch] = -np.inf
        top_indices = np.argpartition(scores, -neighbor_count)[:, -neighbor_count:]
        for row_index, row_scores, neighbors in zip(batch, scores, top_indices, strict=True):
            ranked = neighbors[np.argsort(-row_scores[neighbors], kind="stable")]
            yield row_index, ranked, row_scores[ranked]

"""The baseline of Zhang, Liu and Jing, section 6: k-means on 3 s i-vectors; the recurring speaker is the doctor.

It assumes one doctor and no returning patient, and links speakers however dissimilar, so it is never the default.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from tellapart import timeline
from tellapart.audio.mixdown import extract_spans
from tellapart.clustering import assign_clusters, initialize_centroids, run_kmeans
from tellapart.embeddings import SpeakerEmbedding, sampling
from tellapart.features.mfcc import compute_mfcc
from tellapart.identity.partition import SpeakerPartition, assign_person_ids, collect_fixed_roles
from tellapart.identity.records import (
    BASIS_DESCRIPTIONS,
    IdentityResult,
    LinkState,
    RecordingInput,
    RoleBasis,
    SpeakerAssignment,
    SpeakerKey,
    UserConstraints,
)
from tellapart.identity.review_items import ROLE_QUESTION, create_review_item
from tellapart.records import AudioStream, Diarization, Floats, Indices, Role
from tellapart.speech_models import ivector
from tellapart.timeline import Spans

_EXTRACTOR_VERSION = 1


@dataclass(frozen=True)
class _BaselineConfig:
    segment_seconds: float = 3.0
    max_segment_count: int = 16
    centroid_draw_count: int = 1000
    """Summed over all k-means restarts."""
    initialization_power: int = 16
    """Exponent of the distance in k-means++. With 2, a large study draws many centroids from the doctor's speakers."""
    confidence: float = 0.5
    """Reported for every role, because the method provides no estimate."""
    review_severity: float = 0.8


_CONFIG = _BaselineConfig()


def select_segments(spans: Spans) -> list[Spans]:
    """Return evenly spaced 3 s segments, each contiguous in the concatenation of `spans`; none if that is shorter."""
    seconds, durations = _CONFIG.segment_seconds, spans[:, 1] - spans[:, 0]
    offsets, total_seconds = np.cumsum(durations) - durations, durations.sum()
    starts = np.linspace(0, total_seconds - seconds, min(_CONFIG.max_segment_count, int(total_seconds / seconds)))
    return [
        timeline.union(spans[:, :1] + np.clip(start + np.array([0, seconds]) - offsets[:, None], 0, durations[:, None]))
        for start in starts
    ]


def _extract_medoid_ivector(audio: AudioStream, segments: Sequence[Spans]) -> Floats | None:
    """Return the i-vector most similar to those of the other segments, some of which may be another speaker."""
    clips = extract_spans(audio, np.concatenate([timeline.union(), *segments]))
    fbanks = [sampling.compute_speaker_fbank(list(islice(clips, len(spans)))) for spans in segments]
    if not (fbanks := [fbank for fbank in fbanks if len(fbank)]):
        return None
    vectors = ivector.load_extractor().embed_fbanks(fbanks, compute_mfcc(np.concatenate(fbanks)).mean(0))
    medoid: Floats = vectors[(vectors @ vectors.sum(0)).argmax()]
    return medoid


@dataclass(frozen=True)
class _BaselineExtractor:
    """The `EmbeddingExtractor` of section 6: the i-vector of 3 s of each speaker."""

    name = "builtin"

    @property
    def fingerprint(self) -> str:
        return f"paper:{_EXTRACTOR_VERSION}:{ivector.load_extractor().checksum[:16]}"

    def __call__(self, audio: AudioStream, diarization: Diarization) -> dict[str, SpeakerEmbedding]:
        return {
            speaker: SpeakerEmbedding(self.fingerprint, vector, _CONFIG.segment_seconds)
            for speaker in diarization.speakers
            if (vector := _extract_medoid_ivector(audio, select_segments(diarization.alone(speaker)))) is not None
        }


EXTRACTOR = _BaselineExtractor()


def _run_restarts(vectors: Floats, recording_keys: Sequence[str]) -> Indices:
    """Run k-means with K = recordings + 1, and return the labels of the restart whose top cluster spans most of them.

    Selecting by inertia alone would split the doctor's many speakers and merge two patients instead.
    """
    cluster_count = min(len(set(recording_keys)) + 1, len(vectors))
    rng, restarts = np.random.default_rng(0), []
    for _ in range(max(2, _CONFIG.centroid_draw_count // cluster_count)):
        centroids = initialize_centroids(vectors, cluster_count, rng, _CONFIG.initialization_power)
        inertia, centroids = run_kmeans(vectors, centroids)
        labels = assign_clusters(vectors, centroids)
        recording_counts = Counter(label for label, _ in set(zip(labels.tolist(), recording_keys, strict=True)))
        restarts.append(((-max(recording_counts.values()), inertia), labels))
    return min(restarts, key=lambda restart: restart[0])[1]


def _cluster_speakers(vectors_by_key: Mapping[SpeakerKey, Floats]) -> dict[SpeakerKey, int]:
    """Return cluster labels. From each recording, a cluster keeps only the speaker nearest to its centroid."""
    keys, vectors = list(vectors_by_key), np.array(list(vectors_by_key.values()))
    labels, labels_by_key = _run_restarts(vectors, [key.recording for key in keys]), dict[SpeakerKey, int]()
    for label in range(labels.max() + 1):
        members = np.flatnonzero(labels == label)
        ascending = members[np.argsort(vectors[members] @ vectors[members].sum(0), kind="stable")]
        labels_by_key |= dict.fromkeys({keys[index].recording: keys[index] for index in ascending}.values(), label)
    return labels_by_key


def _link_speakers(recordings: Sequence[RecordingInput]) -> dict[SpeakerKey, int]:
    """Return cluster IDs. Only the doctor recurs, so all but a recording's most recurring speakers are singletons."""
    vectors = {
        SpeakerKey(recording.key, speaker): embedding.vector
        for recording in recordings
        for speaker, embedding in recording.embeddings.items()
    }
    labels = _cluster_speakers(vectors) if vectors else {}
    cluster_sizes, links = Counter(labels.values()), dict[SpeakerKey, int]()
    for recording in recordings:
        sizes = {key: cluster_sizes[labels[key]] for key in recording.speaker_keys if key in labels}
        for key in recording.speaker_keys:
            is_most_frequent = key in sizes and sizes[key] == max(sizes.values())
            links[key] = labels[key] if is_most_frequent else len(vectors) + len(links)
    return links


def _align_cluster_ids(
    links: Mapping[SpeakerKey, int], previous_links: Mapping[SpeakerKey, int]
) -> dict[SpeakerKey, int]:
    """Give each cluster the previous ID of most of its speakers, which keeps removed speakers associated with it."""
    aligned_ids: dict[int, int] = {}
    id_pairs = Counter((links[key], previous_links[key]) for key in links if key in previous_links)
    for (cluster_id, previous_id), _ in id_pairs.most_common():
        if previous_id not in aligned_ids.values():
            aligned_ids.setdefault(cluster_id, previous_id)
    new_ids = count(max(previous_links.values(), default=0) + 1)
    for cluster_id in links.values():
        if cluster_id not in aligned_ids:
            aligned_ids[cluster_id] = next(new_ids)
    return {key: aligned_ids[cluster_id] for key, cluster_id in links.items()}


def _assign_roles(recording: RecordingInput, partition: SpeakerPartition) -> Iterator[tuple[SpeakerKey, Role, str]]:
    """Yield each speaker's role and evidence by the paper's rule, if that gives the recording exactly one doctor."""
    recording_counts = {key: len(partition.get_members(key)) for key in recording.speaker_keys}
    max_count = max(recording_counts.values(), default=0)
    has_doctor = max_count > 1 and list(recording_counts.values()).count(max_count) == 1
    for key, recording_count in recording_counts.items():
        if has_doctor and recording_count == max_count:
            yield key, "doctor", f"appears in {recording_count} recordings (the paper's rule)"
        elif recording_count > 1:
            yield key, "unknown", "recurs, but so does another voice here"
        elif key.speaker not in recording.embeddings:
            yield key, "unknown", "under 3 s of speech"
        elif has_doctor:
            yield key, "patient", "appears once (the paper's rule)"
        else:
            yield key, "unknown", "the paper's rule finds no doctor here"


def identify_speakers(
    recordings: Sequence[RecordingInput],
    link_state: LinkState | None = None,
    user_constraints: UserConstraints | None = None,
) -> IdentityResult:
    """Link and name speakers by `EXTRACTOR` embeddings. Constraints apply; enrollments and the manifest do not."""
    link_state, constraints = link_state or LinkState(), (user_constraints or UserConstraints()).constraints
    links = _align_cluster_ids(_link_speakers(recordings), link_state.links)
    partition = SpeakerPartition(links, constraints, link_state.links)
    person_ids, link_state = assign_person_ids(partition, replace(link_state, links=links))
    fixed_roles, assignments, items = collect_fixed_roles(constraints), {}, []
    for recording in recordings:
        for key, role, evidence in _assign_roles(recording, partition):
            confidence = _CONFIG.confidence
            basis: RoleBasis = "none" if role == "unknown" else "baseline"
            if key in fixed_roles:
                role, basis = fixed_roles[key]
                confidence, evidence = 1.0, BASIS_DESCRIPTIONS[basis]
            elif retained := recording.retained_roles.get(key.speaker):
                (role, confidence, evidence), basis = retained, "retained"
            confidence *= role != "unknown"
            assignments[key] = SpeakerAssignment(person_ids[key], role, confidence, evidence, basis=basis)
            if role == "unknown" and key not in fixed_roles:
                keys = (key, *(other for other in recording.speaker_keys if other != key))
                reason = f"{assignments[key].label}: {evidence}"
                items.append(create_review_item("role", keys, ROLE_QUESTION, reason, _CONFIG.review_severity))
    return IdentityResult(assignments, items, link_state)

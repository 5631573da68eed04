"""The stages of the classic method (Zhang, Liu and Jing, section 4), each for a path or an `Audio`.

Each function also runs the stages before its own. `voiceprint` is a model from `train`. Times are in seconds.
"""

import numpy as np
from numpy.typing import NDArray

from tellapart import timeline
from tellapart.api.arguments import StrPath, expand_path, limit_threads, log_damage, open_audio
from tellapart.audio.limits import MAX_SPEAKER_COUNT
from tellapart.diarization.classic import segmentation
from tellapart.diarization.classic.frontend import SpeechSteps
from tellapart.diarization.classic.pipeline import build_diarization
from tellapart.diarization.classic.speakers import SpeakerClusterer
from tellapart.errors import UsageError
from tellapart.records import Audio, Diarization, Floats
from tellapart.speech_models import ivector
from tellapart.timeline import Spans

__all__ = [
    "cluster_segments",
    "compute_similarity_curve",
    "detect_changes",
    "detect_speech",
    "embed_segments",
    "resegment_speakers",
]


def _extract_steps(audio: StrPath | Audio, voiceprint: StrPath | None) -> SpeechSteps:
    mixdown = open_audio(audio)
    extractor = ivector.load_extractor(None if voiceprint is None else expand_path(voiceprint))
    steps = SpeechSteps.from_audio(mixdown, extractor)
    log_damage(mixdown)
    return steps


@limit_threads(1)
def detect_speech(audio: StrPath | Audio) -> Spans:
    """Return the start and end of each speech interval, (n, 2). Section 4.2."""
    return timeline.union(_extract_steps(audio, None).spans)


@limit_threads(1)
def compute_similarity_curve(
    audio: StrPath | Audio, *, voiceprint: StrPath | None = None
) -> tuple[NDArray[np.float64], Floats]:
    """Return times about 0.1 s apart, and the cosine similarity of the speech before and after each. Section 4.3."""
    steps = _extract_steps(audio, voiceprint)
    return steps.spans[1:, 0], segmentation.compute_similarity_curve(steps) if steps else np.zeros(0, np.float32)


def detect_changes(audio: StrPath | Audio, *, voiceprint: StrPath | None = None) -> NDArray[np.float64]:
    """Return the times at which the speaker may change. Section 4.3."""
    times, curve = compute_similarity_curve(audio, voiceprint=voiceprint)
    return times[segmentation.find_change_points(curve) - 1]


@limit_threads(1)
def embed_segments(audio: StrPath | Audio, *, voiceprint: StrPath | None = None) -> tuple[Spans, Floats]:
    """Return the segments between changes and pauses (n, 2), and their unit-length i-vectors (n, D). Section 4.4."""
    steps = _extract_steps(audio, voiceprint)
    if not steps:
        return steps.spans, np.zeros((0, steps.extractor.projection.basis.shape[1]), np.float32)
    clusterer = SpeakerClusterer(steps)
    edges = clusterer.segment_edges
    return np.column_stack([steps.spans[edges[:-1], 0], steps.spans[edges[1:] - 1, 1]]), clusterer.segment_embeddings


def cluster_segments(audio: StrPath | Audio, *, speakers: int = 2, voiceprint: StrPath | None = None) -> Diarization:
    """Return the turns given by k-means with K = `speakers`, without resegmentation. Section 4.5."""
    return _diarize(audio, speakers, voiceprint, resegment=False)


def resegment_speakers(audio: StrPath | Audio, *, speakers: int = 2, voiceprint: StrPath | None = None) -> Diarization:
    """Return the turns of `cluster_segments` after resegmentation. Section 4.6."""
    return _diarize(audio, speakers, voiceprint, resegment=True)


@limit_threads(1)
def _diarize(audio: StrPath | Audio, speaker_count: int, voiceprint: StrPath | None, *, resegment: bool) -> Diarization:
    if not isinstance(speaker_count, int | np.integer) or not 1 <= speaker_count <= MAX_SPEAKER_COUNT:
        raise UsageError(f"speakers must be an integer from 1 to {MAX_SPEAKER_COUNT}, got {speaker_count!r}.")
    steps = _extract_steps(audio, voiceprint)
    if not steps:
        return Diarization((), steps.recording_seconds)
    clusterer = SpeakerClusterer(steps)
    labels = clusterer.label_steps(speaker_count) if resegment else clusterer.cluster_segments(speaker_count)
    return build_diarization(steps, labels)

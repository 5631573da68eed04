"""The stages of the neural diarizer, in order."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tellapart.diarization import WarningCode
from tellapart.diarization.neural.clustering import cluster_segments
from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.faint_speech import may_miss_faint_speaker
from tellapart.diarization.neural.frontend import FrameFeatures, extract_frame_features
from tellapart.diarization.neural.postprocessing import build_diarization
from tellapart.diarization.neural.refinement import build_refiner_input, refine_activity
from tellapart.diarization.neural.segments import Segments, extract_segments
from tellapart.diarization.neural.verification import CALIBRATION_PATH, create_verifier
from tellapart.features.mfcc import compute_mfcc
from tellapart.features.vectors import l2_normalize
from tellapart.records import AudioStream, Diarization, Indices, SpeakerRange
from tellapart.speech_models import (
    activity_refiner,
    download,
    ivector,
    merge_classifier,
    registry,
    runtime,
    speaker_embedder,
    speaker_encoder,
)

_VERSION = 2


def _reassign_with_ivectors(features: FrameFeatures, segments: Segments, labels: Indices, path: Path) -> Indices:
    """Reassign segments by their embedding and i-vector (model at `path`), unless that would empty a cluster."""
    ranges = zip(segments.starts * speaker_encoder.STRIDE, segments.ends * speaker_encoder.STRIDE, strict=True)
    fbanks = (features.fbank[start:end].astype(np.float32) for start, end in ranges)
    ivectors = ivector.load_extractor(path).embed_fbanks(fbanks, compute_mfcc(features.speech_mean[None])[0])
    vectors = np.hstack([l2_normalize(segments.whitened_embeddings), l2_normalize(ivectors - ivectors.mean(0))])
    new_labels: Indices = (vectors @ l2_normalize(segments.compute_weights(labels) @ vectors).T).argmax(1)
    return new_labels if len(np.unique(new_labels)) > labels.max() else labels


@dataclass(frozen=True)
class NeuralDiarizer:
    """A `Diarizer`. `model_directory` is searched before the hub cache. `ivector_path` is a file from `train`."""

    model_directory: Path | None = None
    ivector_path: Path | None = None
    verifier_path: Path | None = None
    """CAM++, to check uncertain merges. It is not in the fingerprint, so installing it changes no stored turn."""
    config: NeuralConfig = field(default_factory=NeuralConfig)

    @property
    def fingerprint(self) -> str:
        models = speaker_encoder, speaker_embedder, merge_classifier, activity_refiner
        inputs = [repr(self.config), registry.SEGMENTATION.sha256]
        inputs += [runtime.get_model_checksum(model.MODEL_PATH) for model in models]
        inputs.append(runtime.get_model_checksum(CALIBRATION_PATH))
        if self.ivector_path:
            inputs.append(ivector.load_extractor(self.ivector_path).checksum)
        return f"neural{_VERSION}-{hashlib.sha256(' '.join(inputs).encode()).hexdigest()[:16]}"

    def __call__(self, audio: AudioStream, speakers: SpeakerRange | None = None, *, threads: int = 1) -> Diarization:
        model_path = download.require_model(registry.SEGMENTATION, self.model_directory)
        features = extract_frame_features(audio, model_path, threads)
        diarization = self._diarize_features(features, speakers, threads)
        if (speakers and speakers.maximum == 1) or not may_miss_faint_speaker(features, diarization, self.config):
            return diarization
        del features  # halves the peak memory of the features
        # Compression also amplifies background talk, so it may complete a pair but not add a third speaker.
        features = extract_frame_features(audio, model_path, threads, compress=True)
        compressed = self._diarize_features(features, speakers, threads)
        if len(compressed.speakers) != 2:
            return diarization
        warnings = [WarningCode.FAINT_SPEAKER.message] if len(diarization.speakers) == 1 else []
        return replace(compressed, doubts=(*compressed.doubts, *warnings))

    def _diarize_features(self, features: FrameFeatures, speakers: SpeakerRange | None, threads: int) -> Diarization:
        segments = extract_segments(features, threads)
        if segments is None:
            return Diarization((), features.seconds)
        verifier = create_verifier(features.fbank, self.verifier_path)
        clusters = cluster_segments(segments, speakers, self.config, verifier)
        segments, labels = clusters.segments, clusters.labels
        if self.ivector_path:
            labels = _reassign_with_ivectors(features, segments, labels, self.ivector_path)
        refiner_input = build_refiner_input(features, segments, labels, clusters.background)
        return build_diarization(refine_activity(refiner_input, threads), refiner_input, clusters, self.config)

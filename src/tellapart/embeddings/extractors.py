"""The built-in embedding extractor, and the extractor for any ONNX speaker model with a filter bank input."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tellapart import timeline
from tellapart.embeddings import sampling
from tellapart.embeddings.records import SpeakerEmbedding
from tellapart.features.fbank import WindowType
from tellapart.features.mfcc import compute_mfcc
from tellapart.features.vectors import l2_normalize, split_windows
from tellapart.records import AudioStream, Diarization, Floats
from tellapart.speech_models import ivector, runtime, speaker_embedder, speaker_encoder
from tellapart.timeline import Mask

CAMPPLUS_PROBE_PATH = runtime.WEIGHTS_DIRECTORY / "campplus-probe.npz"

_VERSION = 1
_EMBEDDER_WEIGHT = 1.5
_MIN_SPLIT_WINDOWS = 6
_SINGLE_SPEAKER_RATIO = 0.6  # of `_find_best_split`; the multi-speaker score rises from 0 here to 1 at the next
_TWO_SPEAKER_RATIO = 0.4
_MIN_PROBE_COSINE = 0.999  # CPUs and exports differ only in the last digits


def _find_best_split(vectors: Floats) -> tuple[Mask, float]:
    """Bisect `vectors` (n, D). Return the larger side, and the ratio of between-side to within-side mean cosine."""
    count, normalized = len(vectors), l2_normalize(vectors)
    larger_side, min_ratio = np.ones(count, bool), 1.0
    if count < _MIN_SPLIT_WINDOWS:
        return larger_side, min_ratio
    cosines = normalized @ normalized.T - np.eye(count)
    order = np.argsort(np.linalg.svd(normalized - normalized.mean(0), full_matrices=False)[0][:, 0])
    min_size = max(2, count // 6)
    for size in range(min_size, count - min_size + 1):
        side = np.isin(np.arange(count), order[:size])
        within = [cosines[np.ix_(mask, mask)].sum() / (mask.sum() * (mask.sum() - 1)) for mask in (side, ~side)]
        ratio = float(cosines[np.ix_(side, ~side)].mean() / np.sqrt(np.prod(np.maximum(within, 0.1))))
        if ratio < min_ratio:
            larger_side, min_ratio = side if 2 * size > count else ~side, ratio
    return larger_side, min_ratio


def _select_main_speaker(vectors: Floats) -> tuple[Mask, float]:
    """Return the mask of the windows to keep, and the multi-speaker score."""
    larger_side, ratio = _find_best_split(vectors)
    score = float(np.clip((_SINGLE_SPEAKER_RATIO - ratio) / (_SINGLE_SPEAKER_RATIO - _TWO_SPEAKER_RATIO), 0, 1))
    return larger_side if score > 0.5 else np.ones_like(larger_side), score


def _build_embedding(model: str, vector: Floats, fbank: Floats, multi_speaker_score: float) -> SpeakerEmbedding:
    bandwidth_hz, dynamic_range_db = sampling.estimate_bandwidth_hz(fbank), sampling.estimate_dynamic_range_db(fbank)
    seconds = len(fbank) / timeline.FRAME_RATE
    return SpeakerEmbedding(model, vector, seconds, bandwidth_hz, dynamic_range_db, multi_speaker_score)


@dataclass(frozen=True)
class BuiltinExtractor:
    """The concatenation of the embedder's vector, the frame encoder's and an i-vector, whose errors differ."""

    name = "builtin"
    MAX_SECONDS = 40

    @property
    def fingerprint(self) -> str:
        paths = speaker_embedder.MODEL_PATH, speaker_encoder.MODEL_PATH, ivector.BUILTIN_PATH
        checksums = "".join(map(runtime.get_model_checksum, paths))
        return f"builtin:{_VERSION}:{hashlib.sha256(checksums.encode()).hexdigest()[:16]}"

    def __call__(self, audio: AudioStream, diarization: Diarization) -> dict[str, SpeakerEmbedding]:
        fbanks = sampling.extract_speaker_fbanks(audio, diarization, self.MAX_SECONDS)
        return {speaker: self.embed_fbank(fbank) for speaker, fbank in fbanks.items()}

    def embed_fbank(self, fbank: Floats) -> SpeakerEmbedding:
        """Return the embedding of one speaker's filter bank (frames, 80)."""
        frame_embeddings = speaker_encoder.encode_frames(fbank, fbank.mean(0))
        windows = split_windows(frame_embeddings, sampling.WINDOW_FRAMES // speaker_encoder.STRIDE)
        vectors = np.array([window.mean(0) for window in windows])
        is_kept, multi_speaker_score = _select_main_speaker(vectors)
        fbank = fbank[np.repeat(is_kept, [len(window) * speaker_encoder.STRIDE for window in windows])[: len(fbank)]]
        (i_vector,) = ivector.load_extractor().embed_fbanks([fbank], compute_mfcc(fbank).mean(0))
        parts = _EMBEDDER_WEIGHT * speaker_embedder.embed_fbank(fbank), l2_normalize(vectors[is_kept].mean(0)), i_vector
        return _build_embedding(self.fingerprint, np.concatenate(parts), fbank, multi_speaker_score)


@dataclass(frozen=True)
class OnnxExtractor:
    """A 3D-Speaker or WeSpeaker model. It is slow, so it runs on eight windows per speaker."""

    name: str
    path: Path
    MAX_SECONDS = 16

    @property
    def fingerprint(self) -> str:
        if self.is_campplus:
            return f"campplus:{_VERSION}"
        return f"onnx:{_VERSION}:{runtime.get_model_checksum(self.path)[:16]}"

    @cached_property
    def is_campplus(self) -> bool:
        """Whether the model reproduces CAM++'s embedding of a stored window, as every export of CAM++ does."""
        with np.load(CAMPPLUS_PROBE_PATH) as probe:
            actual, expected = self.embed_window(probe["window"].astype(np.float32)), probe["embedding"]
        return actual.shape == expected.shape and float(actual @ expected) > _MIN_PROBE_COSINE

    @property
    def window(self) -> WindowType:
        """WeSpeaker exports name their input `feats`, and were trained with a Hamming window."""
        return "hamming" if runtime.load_model(self.path).session.get_inputs()[0].name == "feats" else "povey"

    def __call__(self, audio: AudioStream, diarization: Diarization) -> dict[str, SpeakerEmbedding]:
        fbanks = sampling.extract_speaker_fbanks(audio, diarization, self.MAX_SECONDS, self.window)
        return {speaker: self.embed_fbank(fbank) for speaker, fbank in fbanks.items()}

    def embed_window(self, fbank: Floats) -> Floats:
        """Return the unit embedding of `fbank` (frames, 80). Mean subtraction also cancels the sample scale."""
        return l2_normalize(runtime.load_model(self.path)((fbank - fbank.mean(0))[None])[-1].ravel())

    def embed_fbank(self, fbank: Floats) -> SpeakerEmbedding:
        """Return the embedding of one speaker's filter bank (frames, 80)."""
        windows = split_windows(fbank, sampling.WINDOW_FRAMES)
        vectors = np.array([self.embed_window(window) for window in windows])
        is_kept, multi_speaker_score = _select_main_speaker(vectors)
        fbank = fbank[np.repeat(is_kept, [len(window) for window in windows])]
        return _build_embedding(self.fingerprint, l2_normalize(vectors[is_kept].mean(0)), fbank, multi_speaker_score)

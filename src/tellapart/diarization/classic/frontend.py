"""Feature extraction (section 4.1), the division of speech into 100 ms steps, and i-vectors of step ranges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tellapart import timeline
from tellapart.audio.streams import rechunk_blocks
from tellapart.diarization.classic.config import DEFAULT_CONFIG, ClassicConfig
from tellapart.diarization.classic.vad import detect_speech
from tellapart.features.fbank import HOP_SAMPLES, StreamingFbank
from tellapart.features.levels import compute_frame_power
from tellapart.features.mfcc import MFCC_COUNT, append_deltas, compute_mfcc
from tellapart.records import SAMPLE_RATE, AudioStream, Floats, Indices
from tellapart.speech_models.ivector import IvectorExtractor
from tellapart.timeline import Mask, Spans

HalfFloats = NDArray[np.float16]

STEP_SECONDS = 0.1
"""The hop between successive comparisons (section 4.3)."""

_STEP_FRAMES = round(STEP_SECONDS * timeline.FRAME_RATE)
_BATCH_SIZE = 128  # steps or windows; keeps their statistics in the CPU cache


@dataclass(frozen=True, eq=False)
class MfccFeatures:
    """A recording's MFCCs (frames, 20), the RMS of each frame, and its duration."""

    mfcc: HalfFloats
    frame_rms: Floats
    seconds: float


def extract_mfcc_features(audio: AudioStream) -> MfccFeatures:
    """Compute the features in one pass over `audio`."""
    fbank, sample_count = StreamingFbank(), 0
    mfcc_blocks, rms_blocks = [np.zeros((0, MFCC_COUNT), np.float16)], [np.zeros(0, np.float32)]
    for block in rechunk_blocks(audio.iter_blocks(), 1024 * HOP_SAMPLES):
        mfcc_blocks.append(compute_mfcc(fbank.push(block)).astype(np.float16))
        rms_blocks.append(np.sqrt(compute_frame_power(block)))
        sample_count += len(block)
    return MfccFeatures(np.concatenate(mfcc_blocks), np.concatenate(rms_blocks), sample_count / SAMPLE_RATE)


def _split_into_steps(speech: Spans) -> Spans:
    """Divide each interval into equal parts closest to `STEP_SECONDS`, so that no step includes a pause."""
    edge_arrays = [np.linspace(start, end, max(1, round((end - start) / STEP_SECONDS)) + 1) for start, end in speech]
    return np.concatenate([np.column_stack([edges[:-1], edges[1:]]) for edges in edge_arrays])


def _iter_batches(item_count: int) -> Iterator[slice]:
    return (slice(start, start + _BATCH_SIZE) for start in range(0, item_count, _BATCH_SIZE))


@dataclass(frozen=True, eq=False)
class SpeechSteps:
    """A recording's speech without its pauses. A window is a range of step indices; windows must be sorted."""

    spans: Spans
    mfcc: HalfFloats
    """(steps, 10, 20), mean-normalised."""
    extractor: IvectorExtractor
    recording_seconds: float

    @classmethod
    def from_features(cls, features: MfccFeatures, speech: Spans, extractor: IvectorExtractor) -> "SpeechSteps":
        if not len(speech):
            return cls(speech, features.mfcc[:0], extractor, features.seconds)
        spans = _split_into_steps(speech)
        first_frames = timeline.seconds_to_index(spans.mean(1) - STEP_SECONDS / 2, timeline.FRAME_RATE)
        mfcc = features.mfcc.take(first_frames[:, None] + np.arange(_STEP_FRAMES), 0, mode="clip")
        mfcc -= mfcc.mean((0, 1), np.float64).astype(np.float32)
        return cls(spans, mfcc, extractor, features.seconds)

    @classmethod
    def from_audio(
        cls, audio: AudioStream, extractor: IvectorExtractor, config: ClassicConfig = DEFAULT_CONFIG
    ) -> "SpeechSteps":
        features = extract_mfcc_features(audio)
        return cls.from_features(features, detect_speech(audio, features.frame_rms, config), extractor)

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def follows_pause(self) -> Mask:
        """Whether each step is preceded by a pause."""
        return np.insert(self.spans[1:, 0] > self.spans[:-1, 1], 0, True)

    @cached_property
    def spectral_flux(self) -> Floats:
        """The change of the spectral envelope between each step's first and last 40 ms."""
        first, last = (self.mfcc[:, frames, 1:8].mean(1, np.float32) for frames in (np.s_[:4], np.s_[-4:]))
        flux: Floats = np.abs(last - first).mean(1)
        return flux

    @cached_property
    def _statistics(self) -> Floats:
        """Each step's reduced Baum-Welch statistics (section 4.4)."""
        variability = self.extractor.variability
        statistics = np.empty((len(self), len(variability.matrix) + variability.dimensions), np.float32)
        for batch in _iter_batches(len(self)):
            mfcc = self.mfcc[batch].astype(np.float32)
            features = append_deltas(np.concatenate(mfcc)).reshape(len(mfcc), _STEP_FRAMES, -1)
            statistics[batch] = variability.reduce_statistics(variability.ubm.compute_batch_statistics(features))
        return statistics

    def _iter_window_statistics(self, starts: Indices, ends: Indices) -> Iterator[Floats]:
        """Yield the windows' statistics in batches, as differences of prefix sums."""
        for batch in _iter_batches(len(starts)):
            first, last = starts[batch][0], ends[batch][-1]
            prefix_sums = np.zeros((last - first + 1, self._statistics.shape[1]), np.float32)
            np.cumsum(self._statistics[first:last], 0, out=prefix_sums[1:])
            yield prefix_sums[ends[batch] - first] - prefix_sums[starts[batch] - first]

    def embed_windows(self, starts: Indices, ends: Indices, *, approximate: bool = False) -> Floats:
        """Return each window's projected i-vector (equation 2). `approximate` avoids all matrix inversions."""
        variability = self.extractor.variability
        estimate = variability.approximate_ivectors if approximate else variability.estimate_ivectors
        batches = self._iter_window_statistics(starts, ends)
        return np.concatenate([self.extractor.projection(estimate(batch)) for batch in batches])

    def embed_clusters(self, labels: Indices) -> Floats:
        """Return the projected i-vector of all steps of each label. `labels` are consecutive from 0."""
        membership = (labels == np.arange(labels.max() + 1)[:, None]).astype(np.float32)
        return self.extractor.projection(self.extractor.variability.estimate_ivectors(membership @ self._statistics))

"""The single pass over the samples, which computes the filter bank and the segmentation posteriors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tellapart.features.fbank import HOP_SAMPLES, MEL_BIN_COUNT, WINDOW_SAMPLES, StreamingFbank
from tellapart.features.levels import compress_dynamic_range
from tellapart.features.noise import apply_opening
from tellapart.parallel.threads import map_in_threads
from tellapart.records import SAMPLE_RATE, AudioStream, Floats
from tellapart.speech_models import segmentation
from tellapart.speech_models.speaker_encoder import normalize_fbank

DB_PER_LEVEL_UNIT = 13

_BAND_COUNT = 8
_NOISE_BLOCK_FRAMES = 10
_NOISE_WINDOW_BLOCKS = 31
_BATCH_SIZE = 4  # larger batches are no faster; fixed because dynamic quantization scales per batch


@dataclass(frozen=True, eq=False)
class FrameFeatures:
    """The frame-level features of a recording, padded to a whole number of segmentation chunks."""

    fbank: NDArray[np.float16]
    """(10 ms frames, 80)."""
    powerset_posteriors: Floats
    """(20 ms frames, 7)."""
    seconds: float

    @cached_property
    def count_posteriors(self) -> Floats:
        """The probabilities (20 ms frames, 3) of zero, one and two active speakers."""
        return np.add.reduceat(self.powerset_posteriors, [0, 1, 4], axis=1)

    @cached_property
    def speech_mean(self) -> Floats:
        """The mean filter bank frame over speech."""
        is_speech = self.count_posteriors[:, :1] < 0.5
        mean: Floats = self.fbank[::2].mean(0, np.float32, where=is_speech if is_speech.any() else True)
        return mean

    @cached_property
    def band_levels(self) -> Floats:
        """Log power (10 ms frames, 8) in broad bands, relative to `speech_mean`, in units of 13 dB."""
        chunks = self.fbank.reshape(-1, 2 * segmentation.CHUNK_FRAMES, MEL_BIN_COUNT)
        pooling = np.repeat(np.eye(_BAND_COUNT, dtype=np.float32), MEL_BIN_COUNT // _BAND_COUNT, 0)
        pooling *= _BAND_COUNT / MEL_BIN_COUNT / 3
        return np.concatenate([normalize_fbank(c.astype(np.float32), self.speech_mean) @ pooling for c in chunks])

    @cached_property
    def noise_floor(self) -> Floats:
        """The `band_levels` of non-speech. A high percentile, because noise gates give levels far below the noise."""
        frame_count = 1 + int(self.seconds * segmentation.FRAME_RATE)
        levels, is_silent = self.band_levels[::2][:frame_count], self.count_posteriors[:frame_count, 0] > 0.5
        if is_silent.sum() > 10:
            return np.percentile(levels[is_silent], 65, axis=0).astype(np.float32)
        return np.percentile(levels, 4, axis=0).astype(np.float32)

    @cached_property
    def local_noise_floor(self) -> Floats:
        """The noise's `band_levels` (20 ms frames, 8), by a 3 s morphological opening."""
        levels = self.band_levels.reshape(-1, _NOISE_BLOCK_FRAMES, _BAND_COUNT).mean(1)
        return np.repeat(apply_opening(levels, _NOISE_WINDOW_BLOCKS), _NOISE_BLOCK_FRAMES // 2, 0)


def extract_frame_features(
    audio: AudioStream, model_path: Path, thread_count: int = 1, *, compress: bool = False
) -> FrameFeatures:
    """Compute the filter bank and run the segmentation model at `model_path` while `audio` is decoded.

    With `compress`, the model's input has its faint intervals amplified.
    """
    extractor, fbank_bytes, sample_count = StreamingFbank(), bytearray(), 0

    def append_fbank(block: Floats) -> None:
        fbank_bytes.extend(extractor.push(block).astype(np.float16).tobytes())

    def iterate_blocks() -> Iterator[Floats]:
        nonlocal sample_count
        for block in audio.iter_blocks():
            sample_count += len(block)
            append_fbank(block)
            yield block

    windows = segmentation.iterate_windows(iterate_blocks())
    if compress:
        windows = (replace(window, samples=compress_dynamic_range(window.samples)) for window in windows)
    batches = iter(lambda: list(islice(windows, _BATCH_SIZE)), [])
    silence = np.eye(len(segmentation.POWERSET_MAPPING), dtype=np.float32)[:1]
    predictions = map_in_threads(partial(segmentation.predict_posteriors, model_path), batches, thread_count)
    posteriors = np.concatenate([silence[:0], *predictions])
    posteriors[round(sample_count / SAMPLE_RATE * segmentation.FRAME_RATE) :] = silence
    append_fbank(np.zeros(len(posteriors) * 2 * HOP_SAMPLES - sample_count + WINDOW_SAMPLES, np.float32))
    fbank = np.frombuffer(fbank_bytes, np.float16).reshape(-1, MEL_BIN_COUNT)[: 2 * len(posteriors)]
    return FrameFeatures(fbank, posteriors, sample_count / SAMPLE_RATE)

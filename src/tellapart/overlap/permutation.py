"""Keep separated sources in a consistent order across chunks, using the speaker encoder's embeddings."""

from collections.abc import Iterable, Sequence

import numpy as np

from tellapart.features.fbank import LOW_POWER_FLOOR, compute_fbank
from tellapart.features.vectors import l2_normalize
from tellapart.records import Floats
from tellapart.speech_models import speaker_encoder

_SPEECH_LOG_POWER_RANGE = 7.0  # 30 dB below the loud frames


def compute_speech_mean(chunks: Iterable[Floats]) -> Floats:
    """Return the filter bank's mean over the frames of `chunks` that are at speech level."""
    fbank = np.concatenate([compute_fbank(chunk, floor=LOW_POWER_FLOOR) for chunk in chunks])
    levels = fbank.max(1)
    return np.asarray(fbank[levels >= np.percentile(levels, 95) - _SPEECH_LOG_POWER_RANGE].mean(0))


def _embed_source(source: Floats, fbank_mean: Floats) -> Floats:
    fbank = compute_fbank(source, floor=LOW_POWER_FLOOR)
    amplitudes = np.sqrt(np.exp(fbank[:: speaker_encoder.STRIDE]).sum(1))
    return l2_normalize(amplitudes @ speaker_encoder.encode_frames(fbank, fbank_mean))


def order_sources(chunks: Sequence[Floats], fbank_mean: Floats) -> list[Floats]:
    """Swap the rows of `chunks`, each (2, samples), so that they agree along the embeddings' principal axis.

    Sources count by their norm, so where only one speaker is active, that source decides.
    """
    sources = [source for chunk in chunks for source in chunk]
    vectors = np.array([_embed_source(source, fbank_mean) for source in sources])
    weights = np.array([np.linalg.norm(source) + 1e-12 for source in sources])
    centered = vectors - np.average(vectors, 0, weights)
    axis = np.linalg.eigh(centered.T * weights @ centered)[1][:, -1]
    scores = (weights * (centered @ axis)).reshape(-1, 2)
    return [chunk if first >= second else chunk[::-1] for chunk, (first, second) in zip(chunks, scores, strict=True)]

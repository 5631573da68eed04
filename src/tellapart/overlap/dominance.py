"""Dominant speaker detection in two-speaker mixtures, by any of three methods."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tellapart import timeline
from tellapart.audio.streams import rechunk_blocks
from tellapart.features.pitch import HOP_SAMPLES
from tellapart.overlap.bic import BicSegmenter
from tellapart.overlap.frames import NO_SPEAKER, FrameLabels, compute_windowed_power, is_audible, mask_silence
from tellapart.overlap.gu_stern import GuSternSegmenter
from tellapart.overlap.segmentation import Segmenter, segment_and_cluster
from tellapart.overlap.separation import separate_sources
from tellapart.records import SAMPLE_RATE, AudioStream, Diarization, DominanceMethod, Turn

_BLOCK_SAMPLES = 60 * SAMPLE_RATE
_QUIETER_SPEAKER_BIAS_DB = 0.3  # the quieter speaker would otherwise lose most near ties
_MIN_MARGIN_DB = 1.0  # a frame that is closer to a tie follows its neighbours


def _label_by_separation(audio: AudioStream, thread_count: int) -> FrameLabels:
    block_powers = map(compute_windowed_power, rechunk_blocks(audio.iter_blocks(), _BLOCK_SAMPLES))
    powers = np.concatenate([np.zeros(0, np.float32), *block_powers])
    if not len(powers):
        return np.zeros(0, np.int64)
    blocks = rechunk_blocks(separate_sources(audio, thread_count), _BLOCK_SAMPLES)
    source_powers = np.hstack([[compute_windowed_power(source) for source in block] for block in blocks])
    quieter, louder = sorted(source_powers, key=np.sum)
    margins_db = 10 * (np.log10(quieter + 1e-30) - np.log10(louder + 1e-30)) + _QUIETER_SPEAKER_BIAS_DB
    if len(decisive_frames := np.flatnonzero(is_audible(powers) & (np.abs(margins_db) > _MIN_MARGIN_DB))):
        margins_db = np.interp(np.arange(len(powers)), decisive_frames, margins_db[decisive_frames])
    return mask_silence((margins_db > 0).astype(np.int64), powers)


def _label_by_segmentation(segmenter: Segmenter, audio: AudioStream, _thread_count: int) -> FrameLabels:
    samples = np.concatenate(list(audio.iter_blocks()))
    return segment_and_cluster(samples, segmenter)[1] if len(samples) >= HOP_SAMPLES else np.zeros(0, np.int64)


METHODS: dict[str, Callable[[AudioStream, int], FrameLabels]] = {
    "separator": _label_by_separation,
    "gu-stern": partial(_label_by_segmentation, GuSternSegmenter()),
    "bic": partial(_label_by_segmentation, BicSegmenter()),
}


def detect_dominant_turns(audio: AudioStream, method: DominanceMethod, thread_count: int) -> tuple[Turn, ...]:
    """Return non-overlapping turns. Speaker "1" is the one who dominates for longer."""
    labels = METHODS[method](audio, thread_count)
    ranking = np.argsort(-np.bincount(labels[labels != NO_SPEAKER], minlength=2), kind="stable")
    speaker_spans = {str(rank): timeline.mask_to_spans(labels == label) for rank, label in enumerate(ranking, 1)}
    return Diarization.build_turns(speaker_spans)

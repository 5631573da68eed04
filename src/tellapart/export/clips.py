"""Utterance clips: contiguous intervals of a recording that hold one speaker, with their inner pauses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

from tellapart import timeline
from tellapart.records import SAMPLE_RATE, Diarization, Floats
from tellapart.timeline import FRAME_RATE, Spans

_SMOOTHING_FRAMES = 9  # longer than a stop closure, so that a cut falls between words
_BOUNDARY_SECONDS = 0.001


@dataclass(frozen=True)
class ClipConfig:
    min_seconds: float = 1.0
    max_seconds: float = 20.0
    min_speech_seconds: float = 0.3
    """A clip with less speech is a fragment of a word."""
    max_pause_seconds: float = 2.0
    """A longer pause ends the utterance."""
    padding_seconds: float = 0.2
    """Silence kept on each side, so that weak onsets and offsets are complete."""
    guard_seconds: float = 0.1
    """The distance kept from other speakers' turns, whose boundaries are estimates."""


def find_free_spans(
    diarization: Diarization, speaker: str, excluded_spans: Spans, boundaries: Sequence[float], config: ClipConfig
) -> Spans:
    """Return the time that a clip of `speaker` may cover: their own speech, and silence.

    It omits other voices, uncertain intervals and `excluded_spans`, and has a gap at each time in `boundaries`.
    """
    other_speech = [(turn.start, turn.end) for turn in diarization.turns if turn.speaker != speaker]
    unattributed_voice = timeline.subtract(diarization.phonation, diarization.spans(speaker))
    blocked_spans = timeline.union(
        timeline.dilate(timeline.union(other_speech, unattributed_voice), config.guard_seconds),
        diarization.unsure,
        excluded_spans,
        [(time, time + _BOUNDARY_SECONDS) for time in boundaries],
    )
    return timeline.subtract([(0, diarization.seconds)], blocked_spans)


def plan_clips(speaker_spans: Spans, free_spans: Spans, frame_levels: Floats, config: ClipConfig) -> Spans:
    """Return clips within `free_spans` that cover `speaker_spans`, rounded to milliseconds. Clips may touch.

    `frame_levels`, in dB at `FRAME_RATE`, selects the cut in speech that exceeds `max_seconds` without a pause.
    """
    free_spans = timeline.intersect(free_spans, [(0, len(frame_levels) / FRAME_RATE)])
    speech = timeline.intersect(speaker_spans, free_spans)
    clips = []
    for free_start, free_end in timeline.select_overlapping(free_spans, speech).tolist():
        first, stop = np.searchsorted(speech[:, 0], [free_start, free_end])
        utterances = list(_split_utterances(speech[first:stop], frame_levels, config))
        midpoints = [(left[-1, 1] + right[0, 0]) / 2 for left, right in pairwise(utterances)]
        for utterance, limits in zip(utterances, pairwise([free_start, *midpoints, free_end]), strict=True):
            if timeline.sum_durations(utterance) >= config.min_speech_seconds:
                clips.append(_pad_utterance(utterance[0, 0], utterance[-1, 1], *limits, config))
    return timeline.filter_by_duration(np.round(np.array(clips).reshape(-1, 2), 3), config.min_seconds)


def _split_utterances(speech: Spans, frame_levels: Floats, config: ClipConfig) -> Iterator[Spans]:
    """Yield consecutive groups of `speech`, split at long pauses and wherever a group would be too long."""
    max_seconds = config.max_seconds - 2 * config.padding_seconds
    long_pauses = np.flatnonzero(speech[1:, 0] - speech[:-1, 1] > config.max_pause_seconds)
    for remainder in np.split(speech, long_pauses + 1):
        while remainder[-1, 1] - remainder[0, 0] > max_seconds:
            earliest = remainder[0, 0] + 2 * config.min_seconds
            latest = min(remainder[0, 0] + max_seconds, remainder[-1, 1] - 2 * config.min_seconds)
            time = _find_cut_time(remainder, earliest, latest, frame_levels)
            yield timeline.intersect(remainder, [(0, time)])
            remainder = timeline.subtract(remainder, [(0, time)])
        yield remainder


def _find_cut_time(speech: Spans, earliest: float, latest: float, frame_levels: Floats) -> float:
    """Return the start of the longest pause from `earliest` to `latest` or, if there is none, the quietest time."""
    pauses = np.column_stack([speech[:-1, 1], speech[1:, 0]])
    pauses = pauses[(pauses[:, 1] >= earliest) & (pauses[:, 0] <= latest)]
    if len(pauses):
        return float(pauses[np.argmax(pauses[:, 1] - pauses[:, 0]), 0])
    first, stop = timeline.seconds_to_index([earliest, latest], FRAME_RATE)
    levels = np.convolve(frame_levels[first:stop], np.ones(_SMOOTHING_FRAMES), "valid")
    return float(first + levels.argmin() + _SMOOTHING_FRAMES // 2) / FRAME_RATE


def _pad_utterance(start: float, end: float, earliest: float, latest: float, config: ClipConfig) -> tuple[float, float]:
    """Add the padding, and further silence up to `min_seconds`, without passing `earliest` or `latest`."""
    start, end = max(start - config.padding_seconds, earliest), min(end + config.padding_seconds, latest)
    if (shortfall := config.min_seconds - (end - start)) > 0:
        start = round(max(min(start - shortfall / 2, latest - config.min_seconds), earliest), 3)
        end = min(start + config.min_seconds, latest)
    return start, end


def write_flac(path: Path, samples: Floats) -> None:
    """Write mono `samples` at `SAMPLE_RATE` as 16-bit FLAC without tags. Samples beyond full scale are attenuated."""
    scaled = samples * (32768 / max(1.0, float(np.abs(samples).max())))
    pcm = np.clip(np.rint(scaled), -32768, 32767).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    options = {"fflags": "+bitexact", "metadata_header_padding": "0"}
    with path.open("wb") as file, av.open(file, "w", format="flac", container_options=options) as container:
        stream = container.add_stream("flac", SAMPLE_RATE, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])

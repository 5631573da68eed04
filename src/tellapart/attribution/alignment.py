"""Assign timed text to the speakers of a diarization."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from tellapart.formats.transcripts import SENTENCE_END, Cue, Token
from tellapart.records import Diarization, Turn
from tellapart.timeline import Mask, Spans, measure_coverage, union

_MIN_TOKEN_SECONDS = 0.02  # recognizers give some words no duration


@dataclass(frozen=True)
class AlignmentConfig:
    min_word_share: float = 2 / 3
    """Of the speech within a word, the share that one speaker must have."""
    min_cue_share: float = 0.8
    """The same for a cue without word times. It is higher, because such a cue may contain a reply."""
    tolerance_seconds: float = 0.5
    """The margin for errors in word times. It applies in pauses, and to the first and last word of a sentence."""
    max_unsure_share: float = 0.5
    """Of a token's duration, the share that may lie in the diarization's `unsure` intervals."""


@dataclass(frozen=True)
class Utterance:
    """Consecutive tokens of one cue that have the same speaker."""

    speaker: str | None
    """A speaker of the diarization, or None if it is unclear."""
    tokens: tuple[Token, ...]
    has_word_times: bool

    @property
    def start(self) -> float:
        return min(token.start for token in self.tokens)

    @property
    def end(self) -> float:
        return max(token.end for token in self.tokens)


def _get_intervals(tokens: Sequence[Token]) -> NDArray[np.float64]:
    pairs = [(token.start, max(token.end, token.start + _MIN_TOKEN_SECONDS)) for token in tokens]
    return np.array(pairs).reshape(-1, 2)


def remove_excluded_tokens(cues: Sequence[Cue], excluded_spans: Spans) -> list[Cue]:
    """Return `cues` without the tokens that intersect `excluded_spans`."""
    coverage = iter(measure_coverage(_get_intervals([token for cue in cues for token in cue.tokens]), excluded_spans))
    trimmed = [replace(cue, tokens=tuple(token for token in cue.tokens if not next(coverage))) for cue in cues]
    return [cue for cue in trimmed if cue.tokens]


def assign_speakers(
    cues: Sequence[Cue], diarization: Diarization, config: AlignmentConfig | None = None
) -> list[Utterance]:
    """Split `cues` into utterances, each with one speaker or none."""
    config, speakers = config or AlignmentConfig(), diarization.speakers
    if not speakers or not cues:
        return [Utterance(None, cue.tokens, cue.has_word_times) for cue in cues]
    intervals = _get_intervals([token for cue in cues for token in cue.tokens])
    speaker_spans = list(map(diarization.spans, speakers))

    def measure_speech(margin: float) -> NDArray[np.float64]:
        """Return the seconds (tokens, speakers) of speech within `margin` of each token."""
        extended_intervals = intervals + np.array([-margin, margin])
        return np.column_stack([measure_coverage(extended_intervals, spans) for spans in speaker_spans])

    seconds, nearby_seconds = measure_speech(0), measure_speech(config.tolerance_seconds)
    seconds = np.where(seconds.any(1, keepdims=True), seconds, nearby_seconds)
    shares = seconds / np.maximum(seconds.sum(1, keepdims=True), 1e-9)
    unsure_seconds = measure_coverage(intervals, union(diarization.unsure))
    shares[unsure_seconds > config.max_unsure_share * np.diff(intervals)[:, 0]] = 0

    utterances, offset = [], 0
    for cue in cues:
        rows = slice(offset, offset := offset + len(cue.tokens))
        cue_shares = shares[rows]
        min_share = config.min_word_share if cue.has_word_times else config.min_cue_share
        indices = _fill_unclear_words(np.where(cue_shares.max(1) >= min_share, cue_shares.argmax(1), -1), cue_shares)
        _correct_sentence_edges(indices, cue.tokens, nearby_seconds[rows] > 0)
        for index, group in groupby(zip(indices, cue.tokens, strict=True), lambda pair: pair[0]):
            tokens = tuple(token for _, token in group)
            utterances.append(Utterance(speakers[index] if index >= 0 else None, tokens, cue.has_word_times))
    return utterances


def _fill_unclear_words(indices: NDArray[np.int64], shares: NDArray[np.float64]) -> list[int]:
    """Give overlapped words (index -1) to the speaker of the words on both sides, if that speaker is active in them."""
    for before, after in pairwise(np.flatnonzero(indices >= 0).tolist()):
        if after > before + 1 and indices[before] == indices[after] and shares[before:after, indices[before]].all():
            indices[before:after] = indices[before]
    return list(indices.tolist())


def _correct_sentence_edges(indices: list[int], tokens: Sequence[Token], is_nearby: Mask) -> None:
    """Give a sentence's first or last word to the speaker of the adjacent words, if that speaker `is_nearby`.

    Whisper extends a word over the pause beside it, often into the other speaker's turn.
    """
    stops = [index + 1 for index, token in enumerate(tokens) if SENTENCE_END.search(token.text)]
    for start, stop in pairwise([0, *stops]):
        if stop - start < 3:
            continue
        for edge, step in ((stop - 1, -1), (start, 1)):
            speaker_index = indices[edge + step]
            if 0 <= speaker_index == indices[edge + 2 * step] and is_nearby[edge, speaker_index]:
                indices[edge] = speaker_index


def make_exclusive(diarization: Diarization) -> Diarization:
    """Return `diarization` with one speaker at a time, over the same speech.

    A turn that lies within another is removed, as a recognizer seldom transcribes a backchannel. Any other overlap is
    split at its midpoint.
    """
    turns: list[Turn] = []
    for turn in sorted(diarization.turns, key=lambda turn: (turn.start, -turn.end)):
        if not turns or turn.end > turns[-1].end:
            turns.append(turn)
    starts, ends = [turn.start for turn in turns], [turn.end for turn in turns]
    for index, (first, second) in enumerate(pairwise(turns)):
        if second.start < first.end:
            ends[index] = starts[index + 1] = round((second.start + first.end) / 2, 3)
    exclusive_turns = map(Turn, starts, ends, (turn.speaker for turn in turns))
    return replace(diarization, turns=tuple(turn for turn in exclusive_turns if turn.end > turn.start))

"""Role evidence from turn timing: one logistic model for each genre and coverage, fitted by training/timing.py.

Response latency is not a feature, because in a call it shows which end made the recording.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from tellapart import timeline
from tellapart.identity.records import TurnSummary
from tellapart.identity.roles.numerics import Doubles
from tellapart.records import Diarization
from tellapart.speech_models.runtime import WEIGHTS_DIRECTORY
from tellapart.timeline import Spans

WEIGHTS_PATH = WEIGHTS_DIRECTORY / "timing.json"
GENRES = ("consultation", "dispatch", "counselling")
COVERAGES = ("whole", "opening", "excerpt")
ROLE_FEATURES = (
    *("log_length_mean", "log_length_std", "short_ratio", "medium_ratio", "log_length_q25", "log_length_iqr"),
    *("length_trend", "longest_early_turn", "longest_late_turn", "early_talk", "late_talk", "middle_talk"),
    *("first_turn", "first_substantial_turn", "last_turn"),
)
GENRE_FEATURES = ("bias", "log_turn_count", "log_length_mean", "log_length_std", "log_mean_length", "short_ratio")
OPENING_FEATURES = np.isin(ROLE_FEATURES, ("first_turn", "first_substantial_turn"))

# These define the features: refit the weights after changing one.
_MAX_GAP_SECONDS = 0.5
_MIN_TURN_SECONDS = 0.4  # shorter speech is often missed by diarizers and transcribers
_SUBSTANTIAL_SECONDS = 1.0  # longer than "hello"
_SHORT_SECONDS = 1.5
_MEDIUM_SECONDS = (2.0, 7.0)
_MIN_TURN_COUNT = 4
_MAX_TURN_COUNT = 150  # beyond this, the speakers' habits limit the evidence, not sampling noise


class TimingModel(msgspec.Struct, frozen=True):
    role_weights: dict[str, list[float]]
    """By "genre/coverage", in the order of `ROLE_FEATURES`."""
    genre_weights: dict[str, list[float]]
    """One-versus-rest logistic weights by genre, in the order of `GENRE_FEATURES`."""


@cache
def load_timing_model() -> TimingModel:
    return msgspec.json.decode(WEIGHTS_PATH.read_bytes(), type=TimingModel)


def _smooth_spans(spans: Spans) -> Spans:
    return timeline.filter_by_duration(timeline.union(spans, max_gap=_MAX_GAP_SECONDS), _MIN_TURN_SECONDS)


def _find_floor_turns(sides: Sequence[Spans]) -> Doubles:
    """Return (start, end, side index) of each turn at holding the floor. Speech within another's turn is not one."""
    turns: list[list[float]] = []
    for start, end, side in sorted([*span, side] for side, spans in enumerate(sides) for span in spans.tolist()):
        if turns and side == turns[-1][2]:
            turns[-1][1] = max(end, turns[-1][1])
        elif not turns or end > turns[-1][1]:
            turns.append([start, end, side])
    return np.array(turns).reshape(-1, 3)


def _compute_side_features(spans: Spans, turns: Doubles, is_own: NDArray[np.bool_]) -> Doubles:
    start, seconds, all_lengths = turns[0, 0], turns[-1, 1] - turns[0, 0], turns[:, 1] - turns[:, 0]
    edges = start + seconds * np.array([0, 0.25, 0.75, 1])
    talk = np.diff(np.clip(edges[:, None] - spans[:, 0], 0, spans[:, 1] - spans[:, 0]).sum(1)) / np.diff(edges)
    own_turns, lengths = turns[is_own], all_lengths[is_own]
    logs, positions = np.log(lengths), (own_turns[:, 0] + lengths / 2 - start) / seconds - 0.5
    lower, upper = np.interp(np.array([0.25, 0.75]) * (len(logs) - 1), np.arange(len(logs)), np.sort(logs))
    is_medium = (lengths > _MEDIUM_SECONDS[0]) & (lengths < _MEDIUM_SECONDS[1])
    statistics = [
        *(logs.mean(), logs.std(), np.mean(lengths < _SHORT_SECONDS), is_medium.mean(), lower, upper - lower),
        np.mean((logs - logs.mean()) * positions),
        *(logs[mask].max(initial=0) for mask in (own_turns[:, 0] < edges[1], own_turns[:, 1] > edges[2])),
        *(talk[0] - talk[1], talk[2] - talk[1], talk[1]),
    ]
    precision = np.sqrt(min(len(turns), _MAX_TURN_COUNT) / 100)
    indicators = is_own[[0, int(np.argmax(all_lengths >= _SUBSTANTIAL_SECONDS)), -1]]
    return np.concatenate([precision * np.array(statistics), indicators])


def extract_timing_features(first: Spans, second: Spans) -> tuple[Doubles, Doubles]:
    """Return `ROLE_FEATURES` as the first side's minus the second's, and `GENRE_FEATURES`; zeros for too few turns."""
    return _compare_sides([_smooth_spans(first), _smooth_spans(second)])


def _compare_sides(sides: Sequence[Spans]) -> tuple[Doubles, Doubles]:
    turns = _find_floor_turns(sides)
    if len(turns) < _MIN_TURN_COUNT:
        return np.zeros(len(ROLE_FEATURES)), np.zeros(len(GENRE_FEATURES))
    first_features, second_features = (
        _compute_side_features(spans, turns, turns[:, 2] == side) for side, spans in enumerate(sides)
    )
    lengths = turns[:, 1] - turns[:, 0]
    logs, short_ratio = np.log(lengths), np.mean(lengths < _SHORT_SECONDS)
    log_count = np.log(min(len(turns), _MAX_TURN_COUNT))
    return first_features - second_features, np.array(
        [1, log_count, logs.mean(), logs.std(), np.log(lengths.mean()), short_ratio]
    )


def summarize_turns(diarization: Diarization | TurnSummary, spans: Mapping[str, Spans] | None = None) -> TurnSummary:
    """Return the summary of `diarization`, or of `spans` in place of its turns."""
    is_phonation = False
    if spans is None:
        if isinstance(diarization, TurnSummary):
            return diarization
        spans = {speaker: diarization.spans(speaker) for speaker in diarization.speakers}
        is_phonation = len(spans) == 1 and not len(timeline.subtract(next(iter(spans.values())), diarization.phonation))
    smoothed = {speaker: _smooth_spans(speaker_spans) for speaker, speaker_spans in spans.items()}
    speakers = sorted(spans, key=lambda speaker: smoothed[speaker][:, 0].min(initial=np.inf))
    if len(speakers) == 2:
        pair_features, genre_features = _compare_sides([smoothed[speaker] for speaker in speakers])
        features = [(pair_features, genre_features), (-pair_features, genre_features)]
    else:
        features = [
            extract_timing_features(
                spans[speaker], timeline.union(*(spans[other] for other in spans.keys() - {speaker}))
            )
            for speaker in speakers
        ]
    return TurnSummary(
        float(diarization.seconds),
        diarization.impurity and float(diarization.impurity),
        diarization.doubts,
        is_phonation,
        {speaker: speaker_spans.astype("<f8").tobytes() for speaker, speaker_spans in spans.items()},
        {speaker: timeline.sum_durations(spans[speaker]) for speaker in speakers},
        [role_features.tolist() for role_features, _ in features],
        features[0][1].tolist() if features else [0.0] * len(GENRE_FEATURES),
    )

"""Turn-taking measures: turns, pauses, response latencies and interruptions.

A silence is a pause if the same speaker talks before and after it, and a latency if the speaker changes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median, quantiles, stdev

import numpy as np

from tellapart import timeline
from tellapart.measures.records import FloorTurn, MeasureValues
from tellapart.records import Diarization
from tellapart.timeline import Spans

MIN_INTERRUPTION_OVERLAP_SECONDS = 0.3
"""A shorter overlap is a normal turn transition."""
MIN_INTERRUPTION_SECONDS = 1.0
"""A shorter turn is an acknowledgement, such as "mm" or "yes"."""

_MIN_SPEECH_SECONDS = 0.1  # a shorter span is a click, or a turn truncated by a section boundary
_NO_TURN = "never holds the floor"
_NO_PAUSE = "no pause within a turn"
_NO_RESPONSE = "never follows another voice"
_TOO_FEW_RESPONSES = "fewer than two latencies"


def build_floor_turns(
    speech: Mapping[str, Spans], windows: Spans, skipped: Spans, min_pause_seconds: float
) -> tuple[FloorTurn, ...]:
    """Return the turns of each speaker's `speech` in time order.

    No turn, pause or latency spans two `windows`. Durations are computed as if `skipped`, which does not overlap
    `speech`, were cut from the recording.
    """
    return tuple(turn for window in windows for turn in _build_window_turns(speech, window, skipped, min_pause_seconds))


def _extend_turn(
    turn: FloorTurn, end: float, silence_seconds: float, skipped_seconds: float, is_pause: bool
) -> FloorTurn:
    return replace(
        turn,
        end=end,
        pauses=turn.pauses + (silence_seconds,) * is_pause,
        pause_starts=turn.pause_starts + (turn.end,) * is_pause,
        skipped_seconds=turn.skipped_seconds + skipped_seconds,
    )


def _build_window_turns(
    speech: Mapping[str, Spans], window: Spans, skipped: Spans, min_pause_seconds: float
) -> list[FloorTurn]:
    cropped = {
        speaker: timeline.filter_by_duration(timeline.intersect(spans, window), _MIN_SPEECH_SECONDS)
        for speaker, spans in speech.items()
    }
    turns: list[FloorTurn] = []
    backchannels = []
    for segment in sorted(Diarization.build_turns(cropped), key=lambda segment: (segment.start, -segment.end)):
        turn = FloorTurn(segment.speaker, segment.start, segment.end)
        if not turns:
            turns.append(turn)
            continue
        previous = turns[-1]
        skipped_seconds = timeline.sum_durations(np.clip(skipped, previous.end, max(previous.end, turn.start)))
        gap = round(turn.start - previous.end - skipped_seconds, 6)
        if turn.end <= previous.end:
            backchannels.append(replace(turn, backchannel=True))
        elif turn.speaker == previous.speaker:
            turns[-1] = _extend_turn(previous, turn.end, gap, skipped_seconds, gap >= min_pause_seconds)
        else:
            turns.append(replace(turn, latency=gap))
    responses = [
        replace(turn, interrupts=previous.speaker) if _is_interruption(turn) else turn
        for previous, turn in pairwise(turns)
    ]
    return sorted([*turns[:1], *responses, *backchannels], key=lambda turn: turn.start)


def _is_interruption(turn: FloorTurn) -> bool:
    is_overlapping = turn.latency is not None and turn.latency <= -MIN_INTERRUPTION_OVERLAP_SECONDS
    return is_overlapping and turn.seconds >= MIN_INTERRUPTION_SECONDS


def _sum_speech_seconds(turns: Sequence[FloorTurn]) -> float:
    return sum(turn.seconds - sum(turn.pauses) for turn in turns)


def _summarize(statistic: Callable[[list[float]], float], values: list[float], missing_reason: str) -> float | str:
    return statistic(values) if values else missing_reason


def _compute_iqr(values: Sequence[float]) -> float:
    lower, _, upper = quantiles(values, method="inclusive")
    return upper - lower


def measure_timing(speaker: str, turns: Sequence[FloorTurn]) -> MeasureValues:
    """Return the timing measures of `speaker`, who has at least one of `turns`."""
    speaker_turns = [turn for turn in turns if turn.speaker == speaker]
    durations = [turn.seconds for turn in speaker_turns if not turn.backchannel]
    pauses = [pause for turn in speaker_turns for pause in turn.pauses]
    latencies = [turn.latency for turn in speaker_turns if turn.latency is not None]
    return {
        "speech_seconds": _sum_speech_seconds(speaker_turns),
        "speech_share": _sum_speech_seconds(speaker_turns) / _sum_speech_seconds(turns),
        "turn_count": len(durations),
        "turn_mean": _summarize(fmean, durations, _NO_TURN),
        "turn_median": _summarize(median, durations, _NO_TURN),
        "backchannel_count": len(speaker_turns) - len(durations),
        "pause_count": len(pauses) if durations else _NO_TURN,
        "pause_mean": _summarize(fmean, pauses, _NO_PAUSE),
        "pause_median": _summarize(median, pauses, _NO_PAUSE),
        "pause_share": sum(pauses) / sum(durations) if durations else _NO_TURN,
        "latency_count": len(latencies),
        "latency_median": _summarize(median, latencies, _NO_RESPONSE),
        "latency_mean": _summarize(fmean, latencies, _NO_RESPONSE),
        "latency_sd": stdev(latencies) if len(latencies) > 1 else _TOO_FEW_RESPONSES,
        "latency_iqr": _compute_iqr(latencies) if len(latencies) > 1 else _TOO_FEW_RESPONSES,
        "interruptions_made": sum(turn.interrupts is not None for turn in speaker_turns),
        "interruptions_received": sum(turn.interrupts == speaker for turn in turns),
    }

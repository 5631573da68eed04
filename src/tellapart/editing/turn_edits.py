"""Resolve a turn request into edits that state who speaks in an interval, independently of the analysis."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.editing.requests import (
    NEW_SPEAKER,
    AssignInterval,
    CorrectionPlan,
    MoveTurnEdges,
    ReassignSpeech,
    TurnRequest,
)
from tellapart.errors import UsageError
from tellapart.identity.records import SpeakerKey
from tellapart.records import Turn
from tellapart.study.corrections import Edit, Exclude, JoinSpeakers, SetTurns, Split, describe_actions, format_interval
from tellapart.study.records import Recording
from tellapart.timeline import Spans

_SHARED_BOUNDARY_SECONDS = 0.005  # two edges this close are drawn and listed as one
_NEIGHBORHOOD_SECONDS = 1.0  # around an edit, in which to look for adjacent turns


def validate_interval(recording: Recording, start: float, end: float) -> None:
    if not (0 <= start < end < math.inf and start < recording.seconds):
        raise UsageError(
            f"{start:g} to {end:g} s is no interval of {recording.name}, which lasts {recording.seconds:.1f} s."
        )


@dataclass(frozen=True)
class TurnEditPlanner:
    """Plans turn requests for `recording`. `new_speaker` is the name that a speaker added by the request gets."""

    recording: Recording
    labels: Mapping[SpeakerKey, str]
    new_speaker: str

    def plan_request(self, request: TurnRequest) -> CorrectionPlan:
        """Return the edits for `request`, or raise `UsageError` with the reason why it is invalid or has no effect."""
        match request:
            case AssignInterval():
                return self._plan_assignment(request)
            case ReassignSpeech():
                return self._plan_reassignment(request)
            case MoveTurnEdges():
                return self._plan_edge_move(request)
            case JoinSpeakers():
                if self._get_speaker(request.speaker) == self._get_speaker(request.to):
                    raise UsageError("That changes nothing: a voice cannot be joined to itself.")
            case Split():
                if not any(turn.start < request.at < turn.end for turn in self._list_turns(request.speaker)):
                    label = self._get_label(request.speaker)
                    raise UsageError(f"That changes nothing: {request.at:.2f} s is not inside a turn of {label}.")
            case Exclude():
                self._get_usable_spans(request.start, request.end)
        return CorrectionPlan([request], describe_actions([request], self.labels))

    def _plan_assignment(self, request: AssignInterval) -> CorrectionPlan:
        spans = self._get_usable_spans(request.start, request.end)
        to = self._get_target_speaker(request.to) if request.to else None
        turns = self.recording.diarization.turns
        keeps_others = request.previous_speaker or (to and request.allow_overlap)
        kept_turns = [turn for turn in turns if keeps_others and turn.speaker not in (to, request.previous_speaker)]
        own_turns = [Turn(start, end, to) for start, end in spans.tolist()] if to else []
        interval = format_interval(request.start, min(request.end, self.recording.seconds))
        if to:
            description = f"{interval} given to {self._get_label(to)}"
        elif request.previous_speaker:
            description = f"the turn of {self._get_label(request.previous_speaker)} from {interval} deleted"
        else:
            description = f"{interval} marked as having no speech"
        unchanged_reason = f"{interval} already belongs to {self._get_label(to) if to else 'nobody'}"
        return self._plan_turns(spans, [*kept_turns, *own_turns], description, unchanged_reason)

    def _plan_reassignment(self, request: ReassignSpeech) -> CorrectionPlan:
        to, speech = self._get_target_speaker(request.to), _get_spans(self.recording.diarization.turns)
        spans = timeline.intersect(self._get_usable_spans(request.start, request.end), speech)
        interval, label = format_interval(request.start, request.end), self._get_label(to)
        return self._plan_turns(
            spans,
            [Turn(start, end, to) for start, end in spans.tolist()],
            f"the speech from {interval} given to {label}",
            f"no speech from {interval} is another voice's. To add speech that was missed, use --assign",
        )

    def _plan_edge_move(self, request: MoveTurnEdges) -> CorrectionPlan:
        old_turn, label = self._find_turn(request), self._get_label(request.speaker)
        start = old_turn.start if request.new_start is None else request.new_start
        end = old_turn.end if request.new_end is None else request.new_end
        validate_interval(self.recording, start, end)
        new_turn = Turn(start, min(end, self.recording.seconds), request.speaker)
        if new_turn == old_turn:
            raise UsageError(f"That changes nothing: the turn already runs from {format_interval(start, end)}.")
        gained = timeline.subtract(_get_spans([new_turn]), _get_spans([old_turn]))
        if len(blocked := timeline.intersect(gained, self.recording.excluded_spans)):
            raise UsageError(
                f"The turn cannot extend into {format_interval(*blocked[0])}, which is excluded or damaged. "
                "An exclusion can be undone."
            )
        spans, turns = _get_spans([old_turn, new_turn]), [new_turn]
        for turn in self._list_nearby_turns(spans):
            if request.allow_overlap and turn.speaker != request.speaker:
                turns.append(turn)
            elif turn != old_turn:
                neighbor = _follow_shared_boundary(turn, old_turn, new_turn)
                turns += _clip_turns([neighbor], timeline.subtract(_get_spans([neighbor]), gained))
        description = (
            f"the turn of {label} from {format_interval(old_turn.start, old_turn.end)} "
            f"moved to run from {format_interval(new_turn.start, new_turn.end)}"
        )
        return CorrectionPlan(self._build_edits(spans, turns, _find_split_times(turns)), description)

    def _plan_turns(self, spans: Spans, turns: Sequence[Turn], description: str, reason: str) -> CorrectionPlan:
        """Plan that `spans` hold exactly their part of `turns`. If they already do, refuse with `reason`."""
        old_turns, stated_turns = self._list_nearby_turns(spans), sorted(_clip_turns(turns, spans))
        is_uncertain = len(timeline.intersect(self.recording.diarization.unsure, _get_spans(stated_turns)))
        if stated_turns == sorted(_clip_turns(old_turns, spans)) and not is_uncertain:
            raise UsageError(f"That changes nothing: {reason}.")
        outside_turns = _clip_turns(old_turns, timeline.subtract(_get_spans(old_turns), spans))
        remaining_splits = _find_split_times(old_turns) & _find_split_times([*stated_turns, *outside_turns])
        return CorrectionPlan(self._build_edits(spans, stated_turns, remaining_splits), description)

    def _build_edits(self, spans: Spans, turns: Sequence[Turn], split_times: set[tuple[str, float]]) -> list[Edit]:
        """`SetTurns` clears the splits in `spans`, so those that are to remain are stated again."""
        key, edges = self.recording.key, timeline.to_tuples(spans)
        splits = [
            Split(key, speaker, time)
            for speaker, time in sorted(split_times)
            if any(start <= time <= end for start, end in edges)
        ]
        return [SetTurns(key, edges, tuple(sorted(_clip_turns(turns, spans)))), *splits]

    def _find_turn(self, request: MoveTurnEdges) -> Turn:
        """Return the turn that shares most time with the request's interval, which a queued edit may have outdated."""

        def compute_shared_seconds(turn: Turn) -> float:
            return min(turn.end, request.end) - max(turn.start, request.start)

        turn = max(self._list_turns(request.speaker), key=compute_shared_seconds)
        if not compute_shared_seconds(turn) > 0:
            interval = format_interval(request.start, request.end)
            raise UsageError(f"{self._get_label(request.speaker)} has no turn from {interval}.")
        return turn

    def _get_usable_spans(self, start: float, end: float) -> Spans:
        validate_interval(self.recording, start, end)
        spans = timeline.subtract([(start, min(end, self.recording.seconds))], self.recording.excluded_spans)
        if not len(spans):
            raise UsageError(f"That changes nothing: {format_interval(start, end)} is already excluded or damaged.")
        return spans

    def _list_nearby_turns(self, spans: Spans) -> list[Turn]:
        start = spans.min(initial=math.inf) - _NEIGHBORHOOD_SECONDS
        end = spans.max(initial=0) + _NEIGHBORHOOD_SECONDS
        return [turn for turn in self.recording.diarization.turns if turn.end > start and turn.start < end]

    def _list_turns(self, speaker: str) -> list[Turn]:
        self._get_speaker(speaker)
        return [turn for turn in self.recording.diarization.turns if turn.speaker == speaker]

    def _get_speaker(self, speaker: str) -> str:
        if speaker not in self.recording.diarization.speakers:
            raise UsageError(f"{self.recording.name} has no such voice.")
        return speaker

    def _get_target_speaker(self, speaker: str) -> str:
        return self.new_speaker if speaker == NEW_SPEAKER else self._get_speaker(speaker)

    def _get_label(self, speaker: str) -> str:
        return self.labels.get(SpeakerKey(self.recording.key, speaker), "a new voice")


def _get_spans(turns: Iterable[Turn]) -> Spans:
    return timeline.union([(turn.start, turn.end) for turn in turns])


def _clip_turns(turns: Iterable[Turn], spans: ArrayLike) -> list[Turn]:
    """Return the parts of `turns` within `spans`. Unlike span arithmetic, it does not merge split turns."""
    edges = timeline.union(spans)
    return [
        Turn(max(turn.start, start), min(turn.end, end), turn.speaker)
        for turn in turns
        for start, end in edges[
            edges[:, 1].searchsorted(turn.start, "right") : edges[:, 0].searchsorted(turn.end)
        ].tolist()
    ]


def _follow_shared_boundary(neighbor: Turn, old_turn: Turn, new_turn: Turn) -> Turn:
    """Return `neighbor`, extended over the time that a turn gives up at a boundary that they share."""
    start, end = neighbor.start, neighbor.end
    if abs(start - old_turn.end) <= _SHARED_BOUNDARY_SECONDS and old_turn.start < new_turn.end < old_turn.end:
        start = new_turn.end
    if abs(end - old_turn.start) <= _SHARED_BOUNDARY_SECONDS and old_turn.start < new_turn.start < old_turn.end:
        end = new_turn.start
    return Turn(start, end, neighbor.speaker)


def _find_split_times(turns: Iterable[Turn]) -> set[tuple[str, float]]:
    """Return each speaker and time at which one of their turns ends and the next starts."""
    ordered = sorted(turns, key=lambda turn: (turn.speaker, turn.start))
    return {
        (first.speaker, first.end)
        for first, second in pairwise(ordered)
        if (first.speaker, first.end) == (second.speaker, second.start)
    }

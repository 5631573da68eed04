"""The stored actions that make up a correction, and their effect on a diarization and on the review list.

Each `tag` and each `name` is part of the stored format. Times are seconds in the source, so that an edit still
applies after a new analysis.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgspec
from numpy.typing import ArrayLike

from tellapart import timeline
from tellapart.identity.records import (
    AcceptRole,
    Check,
    Constraint,
    Detach,
    Differ,
    Merge,
    ReviewItem,
    SetRole,
    SpeakerKey,
)
from tellapart.records import Diarization, Turn
from tellapart.timeline import Spans


class _RecordingAction(msgspec.Struct, frozen=True, tag_field="kind"):
    recording: str


class SetTurns(_RecordingAction, frozen=True, tag="SetTurns"):
    """Within `spans` there are exactly these `turns`, whatever the analysis or earlier edits say."""

    spans: tuple[tuple[float, float], ...]
    turns: tuple[Turn, ...]


class JoinSpeakers(_RecordingAction, frozen=True, tag="JoinSpeakers"):
    """All speech of `speaker` is that of speaker `to`."""

    speaker: str
    to: str


class Split(_RecordingAction, frozen=True, tag="Split"):
    """Split the turn of `speaker` at time `at`."""

    speaker: str
    at: float


class Exclude(_RecordingAction, frozen=True, tag="Exclude"):
    """Exclude an interval from all outputs. It takes precedence over every other edit."""

    start: float
    end: float


class ReplaceTurns(_RecordingAction, frozen=True, tag="Replace"):
    """Replace the turns of the analysis and of all earlier edits by `turns`."""

    turns: tuple[Turn, ...]


class Reassign(_RecordingAction, frozen=True, tag="Reassign"):
    """From format 1: give `to` the speech from `start` to `end`, of `speaker` or by default of all speakers."""

    start: float
    end: float
    to: str
    speaker: str | None = None


class MoveEdges(_RecordingAction, frozen=True, tag="MoveEdges"):
    """From format 1: replace the turn of `speaker` from `start` to `end` by one from `new_start` to `new_end`."""

    speaker: str
    start: float
    end: float
    new_start: float
    new_end: float


class SetSpeakerCount(_RecordingAction, frozen=True, tag="Count"):
    """The recording has `speaker_count` speakers, so it is diarized again."""

    speaker_count: int = msgspec.field(name="speakers")
    analysis_speaker_count: int | None = None
    """What to ask of the diarizer to get `speaker_count`, where earlier edits add or remove speakers."""

    @property
    def diarizer_speaker_count(self) -> int:
        return self.analysis_speaker_count or self.speaker_count


class Dismiss(_RecordingAction, frozen=True, tag="Dismiss"):
    """Remove one item from the review list, for as long as the recording has the analysis `analysis_key`."""

    item_kind: str
    speaker_keys: tuple[SpeakerKey, ...]
    analysis_key: str | None = None


Edit = SetTurns | JoinSpeakers | Split | Exclude | ReplaceTurns | Reassign | MoveEdges
Action = Constraint | Edit | SetSpeakerCount | Dismiss


@dataclass(frozen=True)
class Correction:
    """The actions of one `fix` call or one request of the review page: the unit of undo."""

    number: int
    actions: tuple[Action, ...]
    description: str = ""
    """Written when the correction was made, with the labels of that time. It names no recording."""
    author: str = ""
    created_at: str = ""
    """ISO 8601. Like `author`, it is empty for a correction from format 1."""


def encode_action(action: Action) -> dict[str, Any]:
    """Return the stored form of `action`, with its tag under "kind"."""
    return dict(msgspec.to_builtins(action))


def decode_action(fields: Mapping[str, Any]) -> Action:
    """Invert `encode_action`."""
    action: Action = msgspec.convert(fields, Action)
    return action


def get_cache_inputs(edits: Sequence[Edit]) -> list[dict[str, Any]]:
    """Return the stored fields of `edits`, without their tags, for a cache key."""
    return [{name: value for name, value in encode_action(edit).items() if name != "kind"} for edit in edits]


def get_speaker_keys(action: Action) -> tuple[SpeakerKey, ...]:
    """Return the speakers whose identity `action` is about."""
    match action:
        case SetRole() | AcceptRole() | Detach():
            return (action.speaker_key,)
        case Merge() | Differ():
            return action.first, action.second
        case Dismiss():
            return action.speaker_keys
    return ()


def get_recording_keys(action: Action) -> set[str]:
    """Return the keys of the recordings that `action` refers to."""
    keys = {speaker_key.recording for speaker_key in get_speaker_keys(action)}
    return keys | {action.recording} if isinstance(action, Check | _RecordingAction) else keys


def is_expired(action: Action, analysis_key: str | None) -> bool:
    """Return whether `action` confirms another analysis than `analysis_key`, the current one of its recording."""
    return isinstance(action, Check | Dismiss) and action.analysis_key not in (None, analysis_key)


def remove_dismissed(review_items: Iterable[ReviewItem], actions: Iterable[Action]) -> list[ReviewItem]:
    """Return the `review_items` that no `Dismiss` among `actions` names."""
    dismissed = {
        _get_item_key(action.item_kind, action.recording, action.speaker_keys)
        for action in actions
        if isinstance(action, Dismiss)
    }
    return [
        item for item in review_items if _get_item_key(item.kind, item.recording, item.speaker_keys) not in dismissed
    ]


def _get_item_key(kind: str, recording: str, speaker_keys: Sequence[SpeakerKey]) -> tuple[str, frozenset[object]]:
    """A quality item is about the recording, so it stays dismissed when an edit adds or removes a speaker."""
    return kind, frozenset([recording] if kind == "quality" else speaker_keys)


def get_excluded_intervals(edits: Sequence[Edit]) -> Spans:
    return timeline.union([(edit.start, edit.end) for edit in edits if isinstance(edit, Exclude)])


def apply_edits(diarization: Diarization, edits: Sequence[Edit]) -> Diarization:
    """Return `diarization` after `edits`, which are ordered oldest first."""
    if not edits:
        return diarization
    state = _EditState(diarization)
    for edit in edits:
        state.apply_edit(edit)
    if any(isinstance(edit, ReplaceTurns) for edit in edits):
        diarization = replace(diarization, impurity=None, doubts=())
    excluded = get_excluded_intervals(edits)
    turns = state.build_turns(timeline.subtract([(0, diarization.seconds)], excluded))
    return replace(
        diarization, turns=turns, unsure=timeline.to_tuples(timeline.union(state.unsure.to_spans(), excluded))
    )


class _IntervalSet:
    """Disjoint intervals as one sorted list of edges. Unlike `timeline`, it changes in place, by bisection."""

    def __init__(self, spans: ArrayLike = ()) -> None:
        self._edges: list[float] = timeline.union(spans).ravel().tolist()

    def set_intervals(self, intervals: Iterable[Iterable[float]], is_included: bool) -> None:
        for start, end in intervals:
            first, stop = bisect_left(self._edges, start), bisect_right(self._edges, end)
            # An odd index lies inside an interval. An edge is needed where the state outside differs.
            self._edges[first:stop] = [
                edge for edge, index in ((start, first), (end, stop)) if index % 2 != is_included
            ]

    def to_spans(self) -> Spans:
        return timeline.union(self._edges)


def _group_turns(turns: Sequence[Turn]) -> defaultdict[str, _IntervalSet]:
    diarization = Diarization(tuple(turns), 0.0)
    return defaultdict(_IntervalSet, {name: _IntervalSet(diarization.spans(name)) for name in diarization.speakers})


class _EditState:
    """Each speaker's speech and split times, and the time whose speaker is uncertain, as edits are applied."""

    def __init__(self, diarization: Diarization) -> None:
        self.speech = _group_turns(diarization.turns)
        self.split_times: defaultdict[str, set[float]] = defaultdict(set)
        self.unsure = _IntervalSet(diarization.unsure)

    def apply_edit(self, edit: Edit) -> None:
        speech = self.speech
        match edit:
            case SetTurns():
                for intervals in (*speech.values(), self.unsure):
                    intervals.set_intervals(edit.spans, False)
                for turn in edit.turns:
                    speech[turn.speaker].set_intervals([(turn.start, turn.end)], True)
                for times in self.split_times.values():
                    times -= {time for time in times if any(start <= time <= end for start, end in edit.spans)}
            case JoinSpeakers() if edit.speaker in speech:
                speech[edit.to].set_intervals(speech.pop(edit.speaker).to_spans().tolist(), True)
                self.split_times[edit.to] |= self.split_times.pop(edit.speaker, set())
            case Split():
                self.split_times[edit.speaker].add(edit.at)
            case ReplaceTurns():
                self.speech, self.unsure = _group_turns(edit.turns), _IntervalSet()
            case Reassign():
                sources = [speech[edit.speaker]] if edit.speaker else list(speech.values())
                source_spans = timeline.union(*(source.to_spans() for source in sources))
                moved = timeline.intersect(source_spans, [(edit.start, edit.end)]).tolist()
                for intervals in (*sources, self.unsure):
                    intervals.set_intervals(moved, False)
                speech[edit.to].set_intervals(moved, True)
            case MoveEdges():
                speech[edit.speaker].set_intervals([(edit.start, edit.end)], False)
                speech[edit.speaker].set_intervals([(edit.new_start, edit.new_end)], True)
                self.unsure.set_intervals([(edit.new_start, edit.new_end)], False)

    def build_turns(self, included: Spans) -> tuple[Turn, ...]:
        turns = []
        for speaker, intervals in self.speech.items():
            split_times = sorted(self.split_times[speaker])
            for start, end in timeline.intersect(intervals.to_spans(), included).tolist():
                inner_times = split_times[bisect_right(split_times, start) : bisect_left(split_times, end)]
                turns += [Turn(*edges, speaker) for edges in pairwise([start, *inner_times, end])]
        return tuple(sorted(turns))


def describe_actions(actions: Sequence[Action], labels: Mapping[SpeakerKey, str]) -> str:
    """Return what `actions` do, in words that name speakers by `labels` and name no recording."""
    return "; ".join(dict.fromkeys(_describe_action(action, labels) for action in actions))


def format_interval(start: float, end: float) -> str:
    return f"{start:.2f} to {end:.2f} s"


_ITEM_DESCRIPTIONS = {
    "quality": "the turns confirmed",
    "blend": "a voice confirmed as one person",
    "duplicate": "both recordings kept",
    "clash": "a conflict with the manifest accepted",
}


def _describe_action(action: Action, labels: Mapping[SpeakerKey, str]) -> str:
    def get_label(recording: str, speaker: str) -> str:
        return labels.get(SpeakerKey(recording, speaker), "a voice without a label")

    match action:
        case SetRole(speaker_key, role):
            return f"{get_label(*speaker_key)} has the role {role}"
        case AcceptRole():
            return "the suggested roles accepted"
        case Merge(first, second):
            return f"{get_label(*first)} and {get_label(*second)} merged as one person"
        case Differ(first, second):
            return f"{get_label(*first)} is not {get_label(*second)}"
        case Detach(speaker_key):
            return f"{get_label(*speaker_key)} detached"
        case SetSpeakerCount(_, speaker_count):
            return f"analysed again for {speaker_count} {'voice' if speaker_count == 1 else 'voices'}"
        case Check():
            return "checked"
        case Dismiss(_, item_kind):
            return _ITEM_DESCRIPTIONS.get(item_kind, "a question dismissed")
        case SetTurns(_, spans):
            return f"the turns from {format_interval(spans[0][0], spans[-1][1])} set"
        case JoinSpeakers(recording, speaker, to):
            return f"the voice of {get_label(recording, speaker)} joined to {get_label(recording, to)}"
        case Reassign(recording, start, end, to, speaker):
            subject = "one voice's speech from " if speaker else ""
            return f"{subject}{format_interval(start, end)} given to {get_label(recording, to)}"
        case MoveEdges(recording, speaker, old_start, old_end, start, end):
            verb = "added" if (old_start, old_end) == (start, end) else "moved to run"
            return f"a turn of {get_label(recording, speaker)} {verb} from {format_interval(start, end)}"
        case Split(recording, speaker, at):
            return f"a turn of {get_label(recording, speaker)} split at {at:.2f} s"
        case Exclude(_, start, end):
            return f"{format_interval(start, end)} excluded"
        case ReplaceTurns():
            return "turns replaced by an annotation"

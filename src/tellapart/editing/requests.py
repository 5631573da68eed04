"""What a user can ask for. A turn request is resolved against the current turns; the others are stored as they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from tellapart.identity.records import Constraint
from tellapart.records import Turn
from tellapart.study.corrections import Action, Dismiss, Exclude, JoinSpeakers, SetSpeakerCount, Split
from tellapart.study.records import Analysis
from tellapart.study.repository import StudyRepository

NEW_SPEAKER = "new"
"""As a request's `to`, a speaker that the recording does not have yet."""


class _IntervalRequest(msgspec.Struct, frozen=True, tag=True, tag_field="kind"):
    recording: str
    start: float
    end: float


class AssignInterval(_IntervalRequest, frozen=True):
    """The whole interval, detected as speech or not, is a turn of speaker `to`; of nobody if `to` is None."""

    to: str | None
    previous_speaker: str | None = None
    """If the interval is this speaker's turn, other speakers who overlap it keep their speech."""
    allow_overlap: bool = False


class ReassignSpeech(_IntervalRequest, frozen=True):
    """The detected speech in the interval is that of speaker `to`. Its pauses stay pauses."""

    to: str


class MoveTurnEdges(_IntervalRequest, frozen=True):
    """Give new edges to the turn of `speaker` in the interval. An edge that is None stays."""

    speaker: str
    new_start: float | None = None
    new_end: float | None = None
    allow_overlap: bool = False
    """Leave the other speakers' turns as they are. By default a shared boundary moves."""


class ImportAnnotation(msgspec.Struct, frozen=True, tag=True, tag_field="kind"):
    """These are all of the recording's turns, with the annotator's names for the speakers."""

    recording: str
    turns: tuple[Turn, ...]


TurnRequest = AssignInterval | ReassignSpeech | MoveTurnEdges | JoinSpeakers | Split | Exclude
RecordingRequest = TurnRequest | ImportAnnotation | SetSpeakerCount
Request = RecordingRequest | Constraint | Dismiss


@dataclass(frozen=True)
class CorrectionPlan:
    """A validated request, ready to be stored."""

    actions: Sequence[Action]
    description: str
    analysis: Analysis | None = None
    """The new analysis that a `SetSpeakerCount` among `actions` yields."""


def get_new_speaker(study: StudyRepository, number: int = 1) -> str:
    """Return a speaker name that was never used, for a speaker that the next correction adds."""
    return f"added-{study.get_revision()}-{number}"

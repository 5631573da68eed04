"""Inputs and outputs of the identity stage.

A speaker is one voice within one recording. A person is a set of speakers across recordings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from tellapart.diarization import WarningCode
from tellapart.embeddings import SpeakerEmbedding
from tellapart.records import Diarization, Role
from tellapart.timeline import Spans


class SpeakerKey(NamedTuple):
    """One speaker within one recording."""

    recording: str
    speaker: str


class RetainedRole(NamedTuple):
    """A role whose evidence no longer exists, as after an erasure."""

    role: Role
    confidence: float
    evidence: str


class TurnSummary(msgspec.Struct, frozen=True):
    """All that the identity stage reads from a `Diarization`, in a form that is fast to store and to load."""

    seconds: float
    impurity: float | None
    doubts: tuple[str, ...]
    is_phonation: bool
    """Whether all speech is one speaker's sustained phonation."""
    span_bytes: dict[str, bytes]
    speech_seconds: dict[str, float]
    """By speaker, in the order of their first turns that are not backchannels."""
    role_features: list[list[float]]
    """In the order of `speech_seconds`: each speaker's timing against that of all the others."""
    genre_features: list[float]

    @property
    def speakers(self) -> tuple[str, ...]:
        return tuple(self.span_bytes)

    def spans(self, speaker: str) -> Spans:
        return np.frombuffer(self.span_bytes[speaker], "<f8").reshape(-1, 2)


@dataclass(frozen=True)
class RecordingInput:
    """One diarized recording, with its manifest cells."""

    key: str
    """Stable across runs. Never included in evidence or review items' text."""
    diarization: Diarization | TurnSummary
    embeddings: Mapping[str, SpeakerEmbedding]
    """By speaker. A speaker without an embedding is linked only by constraints."""
    doctor: str | None = None
    patient: str | None = None
    role: Role | None = None
    """Of the only, or the dominant, speaker."""
    first_speaker_role: Role | None = None
    text_llrs: Mapping[str, float] = field(default_factory=dict)
    """By speaker: ln P(transcript counts | doctor) / P(transcript counts | patient)."""
    retained_roles: Mapping[str, RetainedRole] = field(default_factory=dict)
    """By speaker. Only `SetRole` and `Check` override them."""

    @cached_property
    def speaker_keys(self) -> tuple[SpeakerKey, ...]:
        return tuple(SpeakerKey(self.key, speaker) for speaker in self.diarization.speakers)

    def has_warning(self, code: WarningCode) -> bool:
        return code.message in self.diarization.doubts


class SetRole(msgspec.Struct, frozen=True, tag_field="kind", tag="SetRole"):
    """Fixes the role of one speaker."""

    speaker_key: SpeakerKey = msgspec.field(name="voice")
    role: Role


class AcceptRole(msgspec.Struct, frozen=True, tag_field="kind", tag="AcceptRole"):
    """Accepts a suggested role unchecked. It is no evidence, and applies only while that role is the most probable."""

    speaker_key: SpeakerKey = msgspec.field(name="voice")
    role: Role


class Merge(msgspec.Struct, frozen=True, tag_field="kind", tag="Merge"):
    """Must-link constraint on the persons of two speakers. The lower person ID is kept."""

    first: SpeakerKey
    second: SpeakerKey


class Differ(msgspec.Struct, frozen=True, tag_field="kind", tag="Differ"):
    """Cannot-link constraint on the persons of two speakers."""

    first: SpeakerKey
    second: SpeakerKey


class Detach(msgspec.Struct, frozen=True, tag_field="kind", tag="Detach"):
    """Removes a speaker from the person that it was linked to."""

    speaker_key: SpeakerKey = msgspec.field(name="voice")


class Check(msgspec.Struct, frozen=True, tag_field="kind", tag="Check", omit_defaults=True):
    """Records that a user reviewed a recording whose speakers had `roles`. Fixes all roles but `unknown`."""

    recording: str
    roles: Mapping[str, Role]
    analysis_key: str | None = None
    """Cache key of the diarization that was reviewed."""


Constraint = SetRole | AcceptRole | Merge | Differ | Detach | Check


@dataclass(frozen=True)
class UserConstraints:
    """User-supplied information other than the manifest."""

    enrollments: Sequence[tuple[str, SpeakerEmbedding]] = ()
    """(doctor name, embedding) pairs. A name may have several."""
    constraints: Sequence[Constraint] = ()
    """In chronological order. Omitting one undoes it."""
    trust_timing: bool = False
    patient_enrollments: Sequence[tuple[str, SpeakerEmbedding]] = ()
    """(patient ID, embedding) pairs."""


@dataclass(frozen=True)
class LinkState:
    """State carried between runs, which keeps links and person IDs stable."""

    links: Mapping[SpeakerKey, int] = field(default_factory=dict)
    """Cluster ID of each speaker, from embeddings alone. Absent speakers (removed by an edit) come first."""
    speakers_by_person_id: Mapping[int, Sequence[SpeakerKey]] = field(default_factory=dict)
    """In order of assignment. The ID of a merged person is retained so that an undo restores it."""
    max_person_id: int = 0
    """The highest ID issued so far. IDs are never reused."""


RoleBasis = Literal[
    "set", "checked", "accepted", "retained", "elimination", "manifest", "enrollment", "cooccurrence",
    "other_recordings", "timing", "transcript", "baseline", "none",
]  # fmt: skip
"""How a role was decided: by a user's action, or by the strongest source of evidence. These codes are stored."""

BASIS_DESCRIPTIONS: Mapping[RoleBasis, str] = {
    "set": "set by hand",
    "checked": "checked by hand",
    "accepted": "accepted suggestion",
    "retained": "retained from an earlier run",
    "elimination": "the role given to another voice",
    "manifest": "the manifest",
    "enrollment": "a voice sample",
    "cooccurrence": "who meets whom",
    "other_recordings": "other recordings",
    "timing": "turn timing",
    "transcript": "transcript word counts",
    "baseline": "the paper's rule",
    "none": "not decided",
}


@dataclass(frozen=True)
class SpeakerAssignment:
    """The person and the role of one speaker."""

    person_id: int
    role: Role
    confidence: float
    """The probability that `role` is right; 0 for `unknown`."""
    evidence: str
    suggested_role: Role | None = None
    """The most probable role, where `role` is `unknown`."""
    suggested_probability: float | None = None
    basis: RoleBasis = "none"

    @property
    def is_verified(self) -> bool:
        """Whether a user set or checked the role."""
        return self.basis in ("set", "checked")

    @property
    def label(self) -> str:
        return f"{self.role}_{self.person_id:03}"


ReviewKind = Literal["role", "same", "link", "clash", "blend", "duplicate", "quality"]
"""The subject of a review item, and the constraints that resolve it.

role       The role of `speaker_keys[0]`; the other keys are the recording's other speakers. `SetRole`.
same       Two unlinked speakers score just below the link threshold. `Merge` or `Differ`.
link       Two linked speakers have a low score. `Merge` confirms the link; `Detach(speaker_keys[0])` removes it.
clash      User input contradicts the embeddings or itself. Correct the manifest, or `Check`.
blend      `speaker_keys[0]` may contain two persons. Edit the turns, or `Check`.
duplicate  The recordings of the two speakers appear to be copies. Remove one, or `Check`.
quality    The diarizer raised a warning. Edit the turns, or `Check`.
"""


class ReviewItem(msgspec.Struct, frozen=True):
    """An entry of the review list."""

    kind: ReviewKind
    severity: float
    """Priority, from 0 to 1."""
    recording: str
    speaker_keys: tuple[SpeakerKey, ...] = msgspec.field(name="voices")
    question: str
    reason: str
    """A self-contained phrase that refers to persons by label only."""
    suggestion: Role | None = None
    resolved_count: int = msgspec.field(default=0, name="settled_count")
    """How many unknown speakers get a role if `suggestion` is confirmed."""

    @property
    def recordings(self) -> set[str]:
        return {self.recording, *(key.recording for key in self.speaker_keys)}


@dataclass(frozen=True)
class IdentityResult:
    """The output of the identity stage for a whole study."""

    assignments: Mapping[SpeakerKey, SpeakerAssignment]
    review_items: Sequence[ReviewItem] = ()
    """In descending order of severity."""
    link_state: LinkState = field(default_factory=LinkState)
    doctor_names: Mapping[int, str] = field(default_factory=dict)
    """By person ID, from enrollments or the manifest."""
    patient_ids: Mapping[int, str] = field(default_factory=dict)
    """By person ID, from the manifest."""

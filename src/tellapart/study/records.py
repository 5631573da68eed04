"""The records that a study stores, and the summary that its commands return."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from tellapart import timeline
from tellapart.embeddings import SpeakerEmbedding
from tellapart.formats.manifest import ManifestEntry
from tellapart.identity.records import RetainedRole, SpeakerAssignment, SpeakerKey
from tellapart.records import Diarization, Role, SpeechTask, Track, TrackAlignment, Turn
from tellapart.study.corrections import Edit, Exclude, apply_edits, get_cache_inputs, get_excluded_intervals
from tellapart.study.sources import SourceFile
from tellapart.timeline import Spans

SpanList = Sequence[Sequence[float]]
RecordingStatus = Literal["done", "pending", "failed", "missing", "withheld"]

_RETAINED_EVIDENCE = "retained from an earlier run"  # the original text may name a person who is erased
_MAX_RETAINED_CONFIDENCE = 0.99  # 1 is reserved for a role that a user set or checked


def hash_inputs(*inputs: object) -> str:
    """Return a machine-independent cache key for `inputs`. A value that is not JSON is hashed by its `str`."""
    return hashlib.sha256(json.dumps(inputs, default=str).encode()).hexdigest()[:32]


class _StoredDiarization(msgspec.Struct):
    """The stored form of a `Diarization`. The field names are part of the study format."""

    turns: list[tuple[float, float, str]]
    seconds: float
    unsure: tuple[tuple[float, float], ...]
    channels: dict[str, int]
    impurity: float | None
    doubts: tuple[str, ...]
    phonation: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class Analysis:
    """The result of the diarization stage, before any correction."""

    cache_key: str
    content_hash: str
    """The `Recording.content_hash` of the analyzed files."""
    file_starts: Sequence[float]
    """The declared start of each source file within the recording, in seconds."""
    damaged_spans: SpanList
    former_speaker_spans: Mapping[str, SpanList]
    """The speech of speakers that only earlier analyses found, so that a speaker who returns keeps their name."""
    diarization_json: str = field(repr=False)
    seconds: float
    impurity: float | None
    """`seconds` and `impurity` duplicate the diarization's, so that listing recordings decodes no turns."""
    request_key: str = ""
    """A hash of the options that the user chose. Unlike `cache_key`, it omits the version and the weights."""
    speaker_count: int | None = None
    """The `Recording.speaker_count` that it was made for."""
    variant_hash: str = ""
    """Set when it changed without a new diarization: for a re-encoded source, or by an erasure."""
    track_alignments: Sequence[TrackAlignment] = ()
    """One for each of `file_starts`."""

    @staticmethod
    def encode_diarization(diarization: Diarization) -> str:
        stored = _StoredDiarization(
            [(turn.start, turn.end, turn.speaker) for turn in diarization.turns],
            diarization.seconds,
            diarization.unsure,
            dict(diarization.channels),
            diarization.impurity,
            diarization.doubts,
            diarization.phonation,
        )
        return msgspec.json.encode(stored, enc_hook=lambda scalar: scalar.item()).decode()

    def decode_diarization(self) -> Diarization:
        stored = msgspec.json.decode(self.diarization_json, type=_StoredDiarization)
        turns = tuple(Turn(*turn) for turn in stored.turns)
        return Diarization(turns, *msgspec.structs.astuple(stored)[1:])

    def get_speaker_spans(self) -> dict[str, SpanList]:
        """Return the speech of every speaker name in use, including the former ones."""
        diarization = self.decode_diarization()
        spans = {name: timeline.to_tuples(diarization.spans(name)) for name in diarization.speakers}
        return {**self.former_speaker_spans, **spans}


class Withheld(msgspec.Struct, frozen=True):
    """What a recording retains about an erased person."""

    spans: SpanList


@dataclass(frozen=True)
class Recording:
    """One consultation. A speaker's name within it, such as "1", is stable across analyses."""

    key: str
    """Immutable and never reused. It is the `recording` of a `SpeakerKey`."""
    name: str
    files: tuple[SourceFile, ...]
    entry: ManifestEntry | None = None
    failure: str | None = None
    withheld: Withheld | None = None
    analysis: Analysis | None = None
    embedding_cache_key: str = ""
    audio_cache_key: str = ""
    edits: tuple[Edit, ...] = ()
    is_checked: bool = False
    speaker_count: int | None = None
    """Set by a correction, which overrides the manifest."""
    has_decisions: bool = False
    """Whether any correction in force refers to it. Its turns then change only on request."""
    retained_roles: Mapping[str, RetainedRole] = field(default_factory=dict)
    participant_values: Mapping[str, str] = field(default_factory=dict)
    """The patient's cells in the participants table, by column name."""
    default_task: SpeechTask | None = None
    inherited_exclusions: tuple[tuple[float, float], ...] = ()
    """The intervals that are excluded in another recording with the same audio."""

    @property
    def task(self) -> SpeechTask | None:
        """The manifest's task for the recording or for all of its sections, or else the study's.

        Sections with different single-speaker tasks make a monologue, or ddk if none of them is speech.
        """
        tasks = {section.task or self.default_task for section in self.entry.sections} if self.entry else set()
        if len(tasks) > 1:
            return None if tasks & {None, "conversation"} else "ddk" if tasks == {"vowel", "ddk"} else "monologue"
        return (self.entry and self.entry.task) or next(iter(tasks), None) or self.default_task

    @cached_property
    def effective_edits(self) -> tuple[Edit, ...]:
        """`edits`, `inherited_exclusions`, and an exclusion of what is outside the manifest's `start` and `end`."""
        spans = (*(self.entry.excluded_spans if self.entry else ()), *self.inherited_exclusions)
        exclusions = (Exclude(self.key, start, min(end, self.seconds)) for start, end in spans if start < self.seconds)
        return (*self.edits, *exclusions)

    @cached_property
    def diarization(self) -> Diarization:
        """The analysis with `edits` applied; empty until the recording has been analyzed."""
        if not self.analysis:
            return Diarization((), 0.0)
        return apply_edits(self.analysis.decode_diarization(), self.effective_edits)

    @property
    def seconds(self) -> float:
        return self.analysis.seconds if self.analysis else 0.0

    @property
    def impurity(self) -> float | None:
        return self.analysis.impurity if self.analysis and not self.edits else self.diarization.impurity

    @cached_property
    def diarization_hash(self) -> str:
        """A hash that changes whenever `diarization` does."""
        variant = [self.analysis.variant_hash] if self.analysis and self.analysis.variant_hash else []
        return hash_inputs(self.analysis and self.analysis.cache_key, get_cache_inputs(self.effective_edits), *variant)

    @cached_property
    def content_hash(self) -> str:
        """A hash of the files' content and arrangement."""
        return hash_inputs([(file.digest, file.part, file.offset) for file in self.files])

    @property
    def excluded_spans(self) -> Spans:
        """Excluded, erased and damaged time, which counts as neither speech nor silence."""
        damaged_spans = self.analysis.damaged_spans if self.analysis else ()
        withheld_spans = self.withheld.spans if self.withheld else ()
        return timeline.union(damaged_spans, withheld_spans, get_excluded_intervals(self.effective_edits))

    @property
    def manifest_values(self) -> Mapping[str, str]:
        """The recording's cells in the manifest by column name, with empty ones filled from `participant_values`."""
        values = dict(self.entry.values) if self.entry else {}
        return values | {name: cell for name, cell in self.participant_values.items() if not values.get(name)}

    def get_tracks(self) -> tuple[Track, ...]:
        """Return the analyzed audio's tracks, or () if a source file is missing or has changed.

        The files are checked once per instance.
        """
        return self._tracks

    @cached_property
    def _tracks(self) -> tuple[Track, ...]:
        if not self.analysis or self.analysis.content_hash != self.content_hash:
            return ()
        if not all(file.is_available() for file in self.files):
            return ()
        return tuple(self.list_stored_tracks())

    def list_stored_tracks(self) -> list[Track]:
        """Return the position of each analyzed file, whether or not its path still holds it."""
        if not self.analysis:
            return []
        rows = zip(self.files, self.analysis.file_starts, self.analysis.track_alignments, strict=False)
        return [Track(file.path or Path(), start, alignment) for file, start, alignment in rows]

    def get_status(self) -> RecordingStatus:
        if self.withheld:
            return "withheld"
        if self.failure:
            return "failed"
        if not self.analysis:
            return "pending"
        return "done" if self.get_tracks() else "missing"


def list_manifest_columns(recordings: Iterable[Recording]) -> list[str]:
    """Return the names of the manifest columns that `recordings` carry, in order of first appearance."""
    return list(dict.fromkeys(name for recording in recordings for name in recording.manifest_values))


@dataclass(frozen=True)
class SpeakerRecord(SpeakerAssignment):
    """A speaker's person and role in one recording, with the duration of their speech."""

    seconds: float = field(kw_only=True)


def retain_roles(speakers: Mapping[SpeakerKey, SpeakerRecord]) -> dict[str, RetainedRole]:
    """Return the inferred roles among the `speakers` of one recording. User-assigned roles are excluded."""
    return {
        key.speaker: RetainedRole(speaker.role, min(speaker.confidence, _MAX_RETAINED_CONFIDENCE), _RETAINED_EVIDENCE)
        for key, speaker in speakers.items()
        if speaker.role != "unknown" and not speaker.is_verified
    }


@dataclass(frozen=True)
class Person:
    person_id: int
    speaker_keys: tuple[SpeakerKey, ...]
    labels: tuple[str, ...]
    partner_ids: tuple[int, ...]
    """The persons who share a recording with this one."""
    seconds: float
    doctor: str | None
    """The name from an enrollment or the manifest."""
    patient: str | None
    """The patient id from the manifest."""


@dataclass(frozen=True)
class Enrollment:
    """A speech sample of a named doctor or patient. `embedding` is None until it has been extracted."""

    name: str
    file: SourceFile
    embedding: SpeakerEmbedding | None
    role: Role = "doctor"


class ExportRecord(NamedTuple):
    path: Path
    kind: str
    created_at: str
    recording_keys: frozenset[str]


def get_audio_cache_keys(cache_key: str) -> tuple[str, str]:
    """Return the cache keys of a speaker's spliced audio and of their timeline audio."""
    return cache_key, f"{cache_key}-timeline"


@dataclass(frozen=True)
class SpeakerAudio:
    """One speaker's audio from one recording. It is cached by content; the label determines only its path."""

    speaker: str
    cache_key: str
    sample_rate: int
    sample_count: int
    """The length of the spliced audio."""

    @property
    def cache_keys(self) -> tuple[str, str]:
        return get_audio_cache_keys(self.cache_key)

    @property
    def timeline_cache_key(self) -> str:
        return self.cache_keys[1]


class StoredTimeMapEntry(NamedTuple):
    """A time map row. It holds an index into `Recording.files`, because the paths may change."""

    start: float
    file_index: int
    channel: int | None
    source_start: float
    source_end: float
    separated: bool


MappedAudio = tuple[SpeakerAudio, list[StoredTimeMapEntry]]


class LabelTotals(NamedTuple):
    recordings: int
    seconds: float


class LabelChange(NamedTuple):
    old: str
    new: str
    recordings: tuple[str, ...]


class ReviewEntry(NamedTuple):
    recording: str
    reason: str


@dataclass(frozen=True)
class Summary:
    """The state of a study after a command, and what the command changed."""

    folder: Path
    statuses: Mapping[RecordingStatus, int]
    """The number of recordings with each status."""
    labels: Mapping[str, LabelTotals]
    changed: Sequence[LabelChange]
    review: Sequence[ReviewEntry]
    """In descending order of severity."""
    failures: Sequence[str]
    """The path and cause of each input that failed in this command."""
    revision: int
    notices: Sequence[str] = ()
    """What could not be brought up to date, and which corrected turns changed."""
    next_step: str | None = None
    """The cheapest step that would name the speakers whose role is unknown."""

"""Functions that correct a study, directly or through the review page."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Literal

from tellapart.api.arguments import StrPath
from tellapart.editing import commands
from tellapart.editing.annotations import read_annotation
from tellapart.editing.requests import (
    NEW_SPEAKER,
    AssignInterval,
    ImportAnnotation,
    MoveTurnEdges,
    ReassignSpeech,
    Request,
)
from tellapart.errors import UsageError
from tellapart.identity.records import AcceptRole, Check, Detach, Differ, Merge, SetRole, SpeakerKey
from tellapart.parallel import WorkerPool
from tellapart.records import ProgressCallback, Role, Turn, ignore_progress
from tellapart.study.corrections import Exclude, SetSpeakerCount, Split
from tellapart.study.lookup import PersonReference, find_recording, find_speakers
from tellapart.study.pipeline import finish_pending_work, open_updated_study
from tellapart.study.records import Recording, Summary
from tellapart.study.repository import StudyRepository, open_for_reading
from tellapart.study.sources import to_absolute_path

if TYPE_CHECKING:
    from tellapart.review_app.server import ReviewServer

_REVIEW_PACKAGES = ("starlette", "uvicorn")


def fix(
    study: StrPath,
    *,
    recording: str | None = None,
    role: tuple[PersonReference, Role] | None = None,
    merge: tuple[PersonReference, PersonReference] | None = None,
    differ: tuple[PersonReference, PersonReference] | None = None,
    detach: PersonReference | None = None,
    checked: bool = False,
    accept_suggestions: bool = False,
    speakers: int | None = None,
    reassign: tuple[float, float, PersonReference] | None = None,
    assign: tuple[float, float, PersonReference] | None = None,
    edges: tuple[PersonReference, float, float, float] | None = None,
    allow_overlap: bool = False,
    split: tuple[PersonReference, float] | None = None,
    exclude: tuple[float, float] | None = None,
    drop: bool = False,
    annotation: StrPath | Sequence[Turn] | None = None,
    encoding: str | None = None,
    tier: str | Sequence[str] | None = None,
    undo: int | Literal["last"] | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Summary:
    """Make or undo one correction, and rewrite the affected files.

    The arguments are the options of `tellapart fix`. A person is a serial, a label or a patient id, and times are
    seconds in the source. All corrections but `role`, `merge`, `differ`, `accept_suggestions` and `undo`
    require `recording`.
    """
    arguments: dict[str, object] = {"role": role, "merge": merge, "differ": differ, "detach": detach}
    arguments |= {"checked": checked or None, "speakers": speakers, "reassign": reassign, "edges": edges}
    arguments |= {"assign": assign, "accept_suggestions": accept_suggestions or None}
    arguments |= {"split": split, "exclude": exclude, "drop": drop or None, "annotation": annotation, "undo": undo}
    given_arguments = [(name, value) for name, value in arguments.items() if value is not None]
    if len(given_arguments) != 1:
        raise UsageError(f"Make one correction at a time, by one of: {', '.join(arguments)}.")
    [(name, value)] = given_arguments
    if allow_overlap and name not in ("assign", "edges"):
        raise UsageError("--allow-overlap applies only to --assign and --edges.")
    with (
        WorkerPool(jobs, progress=progress) as worker_pool,
        open_updated_study(to_absolute_path(study), worker_pool) as repository,
    ):
        if undo is not None:
            commands.revoke_correction(
                repository, commands.find_correction(repository, None if undo == "last" else undo)
            )
        else:
            parser = _RequestParser(repository, recording, allow_overlap, encoding, tier)
            requests = getattr(parser, f"parse_{name}")(value)
            commands.store_correction(repository, commands.plan_correction(repository, requests, worker_pool))
        return commands.update_outputs(repository, worker_pool)


@dataclass(frozen=True)
class _RequestParser:
    """Each `parse_<name>` method converts the argument `<name>` of `fix` to requests."""

    study: StudyRepository
    recording_name: str | None
    allow_overlap: bool
    encoding: str | None
    tiers: str | Sequence[str] | None

    def _find_recording(self) -> Recording:
        if self.recording_name is None:
            raise UsageError("This correction applies to one recording. Name it with --recording.")
        return find_recording(self.study, self.recording_name)

    def _find_speaker(self, person: PersonReference) -> SpeakerKey:
        return find_speakers(self.study, person, self._find_recording())[0]

    def _find_target(self, person: PersonReference) -> str:
        return NEW_SPEAKER if person == NEW_SPEAKER else self._find_speaker(person).speaker

    def parse_role(self, argument: tuple[PersonReference, Role]) -> list[Request]:
        person, role = argument
        recording = None if self.recording_name is None else self._find_recording()
        return [SetRole(speaker_key, role) for speaker_key in find_speakers(self.study, person, recording)]

    def parse_merge(self, persons: tuple[PersonReference, PersonReference]) -> list[Request]:
        return [Merge(*(find_speakers(self.study, person)[0] for person in persons))]

    def parse_differ(self, persons: tuple[PersonReference, PersonReference]) -> list[Request]:
        return [Differ(*(find_speakers(self.study, person)[0] for person in persons))]

    def parse_detach(self, person: PersonReference) -> list[Request]:
        return [Detach(self._find_speaker(person))]

    def parse_checked(self, _: bool) -> list[Request]:
        return [Check(self._find_recording().key, {})]

    def parse_accept_suggestions(self, _: bool) -> list[Request]:
        recording_key = None if self.recording_name is None else self._find_recording().key
        requests: list[Request] = [
            AcceptRole(speaker_key, record.suggested_role)
            for speaker_key, record in self.study.get_speakers().items()
            if record.suggested_role and recording_key in (None, speaker_key.recording)
        ]
        if not requests:
            raise UsageError("That changes nothing: no voice has a suggested role.")
        return requests

    def parse_speakers(self, speaker_count: int) -> list[Request]:
        return [SetSpeakerCount(self._find_recording().key, speaker_count)]

    def parse_reassign(self, argument: tuple[float, float, PersonReference]) -> list[Request]:
        start, end, person = argument
        return [ReassignSpeech(self._find_recording().key, start, end, self._find_target(person))]

    def parse_assign(self, argument: tuple[float, float, PersonReference]) -> list[Request]:
        start, end, person = argument
        return [
            AssignInterval(
                self._find_recording().key, start, end, self._find_target(person), allow_overlap=self.allow_overlap
            )
        ]

    def parse_edges(self, argument: tuple[PersonReference, float, float, float]) -> list[Request]:
        person, time, start, end = argument
        speaker_key = self._find_speaker(person)
        for turn in self._find_recording().diarization.turns:
            if turn.speaker == speaker_key.speaker and turn.start <= time <= turn.end:
                return [
                    MoveTurnEdges(
                        speaker_key.recording, turn.start, turn.end, turn.speaker, start, end, self.allow_overlap
                    )
                ]
        raise UsageError(f"{person} has no turn at {time:g} s in {self.recording_name}.")

    def parse_split(self, argument: tuple[PersonReference, float]) -> list[Request]:
        person, time = argument
        return [Split(*self._find_speaker(person), time)]

    def parse_exclude(self, interval: tuple[float, float]) -> list[Request]:
        return [Exclude(self._find_recording().key, *interval)]

    def parse_drop(self, _: bool) -> list[Request]:
        return self.parse_exclude((0.0, self._find_recording().seconds))

    def parse_annotation(self, annotation: StrPath | Sequence[Turn]) -> list[Request]:
        recording = self._find_recording()
        if isinstance(annotation, str | PathLike):
            annotation = read_annotation(self.study, recording, to_absolute_path(annotation), self.encoding, self.tiers)
        return [ImportAnnotation(recording.key, tuple(annotation))]


def corrections(study: StrPath) -> dict[int, str]:
    """Return a description of each of the study's corrections, by the number that `undo` takes."""

    with WorkerPool() as worker_pool:
        finish_pending_work(to_absolute_path(study), worker_pool)
    with open_for_reading(to_absolute_path(study)) as repository:
        return commands.describe_corrections(repository)


def review(study: StrPath, *, wordless: bool = False, port: int = 0, jobs: int | None = None) -> "ReviewServer":
    """Start the review server in the background. Open the result's `address` in a browser, and `close` it when done.

    With `wordless`, the page receives synthesised prosody instead of speech. `port` 0 selects any free port.
    """
    with open_for_reading(to_absolute_path(study)) as repository:
        directory = repository.directory
    if not all(map(find_spec, _REVIEW_PACKAGES)):
        raise UsageError('review requires an extra. In the clone, run: pip install ".[review]"')
    from tellapart.review_app.server import ReviewServer

    with WorkerPool(jobs) as worker_pool:
        finish_pending_work(directory, worker_pool)
    return ReviewServer(directory, wordless=wordless, port=port, jobs=jobs)

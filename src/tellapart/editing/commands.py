"""Store and revoke corrections. `fix` and the review page both use these, and then update the outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from tellapart.editing.annotations import plan_annotation
from tellapart.editing.constraints import get_labels, plan_constraints
from tellapart.editing.requests import CorrectionPlan, ImportAnnotation, RecordingRequest, Request, get_new_speaker
from tellapart.editing.speaker_count import plan_speaker_count
from tellapart.editing.turn_edits import TurnEditPlanner
from tellapart.errors import TellapartError, UsageError
from tellapart.parallel import WorkerPool
from tellapart.study.corrections import Correction, Edit, Exclude, SetSpeakerCount, get_recording_keys
from tellapart.study.database import describe_write_error
from tellapart.study.pipeline import update_study
from tellapart.study.records import Recording, Summary
from tellapart.study.repository import StudyRepository

_MAX_LISTED_RECORDINGS = 3


def plan_correction(study: StudyRepository, requests: Sequence[Request], worker_pool: WorkerPool) -> CorrectionPlan:
    """Return the plan for `requests`, or raise `UsageError`. A request that changes turns must be the only one."""
    constraints = [request for request in requests if not isinstance(request, RecordingRequest)]
    if constraints and len(constraints) == len(requests):
        return plan_constraints(study, constraints)
    if len(requests) != 1 or not isinstance(request := requests[0], RecordingRequest):
        raise UsageError("A correction is either one edit of turns, or one or more statements about identity.")
    recording = _get_editable_recording(study, request)
    if isinstance(request, ImportAnnotation):
        return plan_annotation(study, recording, request)
    if isinstance(request, SetSpeakerCount):
        return plan_speaker_count(study, recording, request.speaker_count, worker_pool)
    return TurnEditPlanner(recording, get_labels(study.get_speakers()), get_new_speaker(study)).plan_request(request)


def store_correction(study: StudyRepository, plan: CorrectionPlan) -> int:
    """Append `plan` to the decision log, and return its number."""
    with study.transaction():
        number = study.append_correction(plan.actions, plan.description)
        if plan.analysis:
            [key] = get_recording_keys(plan.actions[0])
            study.save_recording(replace(study.get_recording(key), analysis=plan.analysis))
    return number


def find_correction(study: StudyRepository, number: int | None) -> Correction:
    """Return the correction in force with this `number`, or the latest if it is None."""
    corrections = {correction.number: correction for correction in study.list_corrections()}
    number = max(corrections, default=0) if number is None else number
    if number not in corrections:
        raise UsageError(f"There is no correction {number}." if corrections else "There is no correction to undo.")
    return corrections[number]


def revoke_correction(study: StudyRepository, correction: Correction) -> None:
    for action in correction.actions:
        if isinstance(action, Edit | SetSpeakerCount):
            _get_editable_recording(study, action)
    with study.transaction():
        study.revoke_correction(correction.number)


def update_outputs(study: StudyRepository, worker_pool: WorkerPool) -> Summary:
    """Bring the audio, tables and measures in line with the decision log."""
    try:
        return update_study(study, worker_pool)
    except OSError as error:
        raise TellapartError(
            f"{describe_write_error(error, study.directory)}. The change is stored, so do not repeat it. "
            f"Finish with: tellapart run --out {study.directory}"
        ) from error


def _get_editable_recording(study: StudyRepository, edit: RecordingRequest | Edit) -> Recording:
    """Return the recording of `edit`. Its source must be available, unless the edit excludes all of it."""
    recording = study.get_recording(edit.recording)
    is_dropped = isinstance(edit, Exclude) and edit.start == 0 and edit.end >= recording.seconds
    if not recording.get_tracks() and not (is_dropped and recording.analysis and not recording.withheld):
        raise UsageError(
            f"The turns of {recording.name} cannot be changed, as its audio could not be cut again: "
            f"its status is {recording.get_status()}."
        )
    return recording


def format_location(correction: Correction, recording_names: Mapping[str, str]) -> str:
    """Return the names of the recordings that `correction` concerns, or their number if there are many."""
    keys = {key for action in correction.actions for key in get_recording_keys(action)}
    names = sorted(recording_names[key] for key in keys)
    return ", ".join(names) if len(names) <= _MAX_LISTED_RECORDINGS else f"{len(names)} recordings"


def describe_corrections(study: StudyRepository) -> dict[int, str]:
    """Return where, what, who and when for each correction in force, by number, oldest first."""
    recording_names = {recording.key: recording.name for recording in study.list_recordings()}
    descriptions = {}
    for correction in study.list_corrections():
        text = f"{format_location(correction, recording_names)}: {correction.description}"
        if correction.created_at:
            text += f" ({correction.author}, {datetime.fromisoformat(correction.created_at):%Y-%m-%d %H:%M} UTC)"
        descriptions[correction.number] = text
    return descriptions

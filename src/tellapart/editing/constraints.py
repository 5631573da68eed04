"""Validate the requests about roles, links, checks and review items."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import get_args

from msgspec.structs import replace

from tellapart.editing.requests import CorrectionPlan
from tellapart.errors import UsageError
from tellapart.identity.records import Check, Constraint, Detach, Differ, Merge, SetRole, SpeakerKey
from tellapart.records import Role
from tellapart.study.corrections import Dismiss, describe_actions, get_speaker_keys, remove_dismissed
from tellapart.study.records import SpeakerRecord
from tellapart.study.repository import StudyRepository

Speakers = Mapping[SpeakerKey, SpeakerRecord]


def get_labels(speakers: Speakers) -> dict[SpeakerKey, str]:
    return {speaker_key: record.label for speaker_key, record in speakers.items()}


def plan_constraints(study: StudyRepository, requests: Sequence[Constraint | Dismiss]) -> CorrectionPlan:
    """Return the plan that stores `requests` as one correction, or raise `UsageError`."""
    speakers = study.get_speakers()
    actions = [_validate_request(study, speakers, request) for request in requests]
    description = describe_actions(actions, get_labels(speakers))
    return CorrectionPlan([*actions, *_derive_cannot_links(speakers, actions)], description)


def _validate_request(
    study: StudyRepository, speakers: Speakers, request: Constraint | Dismiss
) -> Constraint | Dismiss:
    if any(speaker_key not in speakers for speaker_key in get_speaker_keys(request)):
        raise UsageError("The study has no such voice.")
    match request:
        case Check():
            roles = {key.speaker: record.role for key, record in speakers.items() if key.recording == request.recording}
            return replace(request, roles=roles, analysis_key=_get_analysis_key(study, request.recording))
        case Dismiss():
            review_items = study.list_review_items()
            if len(remove_dismissed(review_items, [request])) == len(review_items):
                raise UsageError("That changes nothing: the question is no longer on the review list.")
            return replace(request, analysis_key=_get_analysis_key(study, request.recording))
        case SetRole() if request.role not in get_args(Role):
            raise UsageError(f"A role is one of {', '.join(get_args(Role))}, not {request.role!r}.")
        case Merge():
            _validate_merge(study, speakers, request)
        case Differ() if speakers[request.first].person_id == speakers[request.second].person_id:
            raise UsageError("These voices are linked as one person. Detach one of them instead.")
        case Detach(speaker_key) if len(_list_linked_speakers(speakers, speaker_key)) == 1:
            raise UsageError(f"{speakers[speaker_key].label} is in one recording only, so there is nothing to detach.")
    return request


def _get_analysis_key(study: StudyRepository, recording_key: str) -> str:
    recording = study.get_recording(recording_key)
    if not recording.analysis:
        raise UsageError(f"{recording.name} has no analysis to check: its status is {recording.get_status()}.")
    return recording.analysis.cache_key


def _list_linked_speakers(speakers: Speakers, speaker_key: SpeakerKey) -> list[SpeakerKey]:
    return [key for key, record in speakers.items() if record.person_id == speakers[speaker_key].person_id]


def _derive_cannot_links(speakers: Speakers, actions: Sequence[Constraint | Dismiss]) -> Iterator[Differ]:
    """Yield a `Differ` from its former person for each detached speaker, so that the manifest does not relink them."""
    detached = [action.speaker_key for action in actions if isinstance(action, Detach)]
    for speaker_key in detached:
        remaining = (key for key in _list_linked_speakers(speakers, speaker_key) if key not in detached)
        yield from (Differ(speaker_key, key) for key in islice(remaining, 1))


def _validate_merge(study: StudyRepository, speakers: Speakers, merge: Merge) -> None:
    first, second = speakers[merge.first], speakers[merge.second]
    patient_ids = {person.person_id: person.patient for person in study.list_persons()}
    first_id, second_id = patient_ids[first.person_id], patient_ids[second.person_id]
    if first_id and second_id and first_id != second_id:
        raise UsageError(
            f"{first.label} is patient {first_id} and {second.label} is patient {second_id} in the manifest. "
            "If they are one person, correct the manifest and run the study again."
        )
    shared_keys = set.intersection(
        *({key.recording for key in _list_linked_speakers(speakers, side)} for side in (merge.first, merge.second))
    )
    if first.person_id != second.person_id and shared_keys:
        raise UsageError(
            f"{first.label} and {second.label} both speak in {study.get_recording(min(shared_keys)).name}. "
            "If they are one person there, reassign the speech of one to the other."
        )

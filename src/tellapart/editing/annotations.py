"""Import a user's annotation of a recording as a correction."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tellapart.editing.constraints import get_labels
from tellapart.editing.requests import CorrectionPlan, ImportAnnotation, get_new_speaker
from tellapart.editing.turn_edits import validate_interval
from tellapart.errors import UsageError
from tellapart.formats import annotations
from tellapart.identity.records import SetRole, SpeakerKey
from tellapart.records import Diarization, Role, Turn
from tellapart.study.corrections import Action, ReplaceTurns, describe_actions
from tellapart.study.records import Recording, SpeakerRecord
from tellapart.study.repository import StudyRepository
from tellapart.study.stages import match_speakers_by_time

_logger = logging.getLogger(__name__)

_KNOWN_ROLES: tuple[Role, ...] = ("doctor", "patient", "other")
_LABEL_PATTERN = re.compile(r"(?:doctor|patient|other|unknown)_(\d{3,9})", re.IGNORECASE)


def read_annotation(
    study: StudyRepository, recording: Recording, path: Path, encoding: str | None, tiers: str | Sequence[str] | None
) -> tuple[Turn, ...]:
    """Return the turns of `recording` in the file at `path`. Refuse a file that is named after another recording."""
    media = recording.files[0].path
    names = list(annotations.read_annotations(path, encoding=encoding, tiers=tiers, media=media))
    normalized_names = {annotations.normalize_recording_name(name) for name in (*names, path.stem)}
    matches = [other for other in study.list_recordings() if normalized_names & _get_normalized_names(other)]
    if len(names) == 1 and matches and all(other.key != recording.key for other in matches):
        raise UsageError(f"{path} is an annotation of {matches[0].name}, not of {recording.name}. If not, rename it.")
    return annotations.read_annotation(path, recording.name, encoding=encoding, tiers=tiers, media=media)


def _get_normalized_names(recording: Recording) -> set[str]:
    stems = (file.path.stem for file in recording.files if file.path)
    return {annotations.normalize_recording_name(name) for name in (recording.name, *stems)}


def plan_annotation(study: StudyRepository, recording: Recording, request: ImportAnnotation) -> CorrectionPlan:
    """Return the plan that gives `recording` the annotated turns.

    An annotated speaker is matched by the person id in its label, or else by time. A speaker that is named by a role,
    or whose label has a new role, gets that role.
    """
    if not request.turns:
        raise UsageError(f"The annotation has no turns for {recording.name}.")
    for turn in request.turns:
        validate_interval(recording, turn.start, turn.end)
    annotated, current = Diarization(request.turns, 0.0), recording.diarization
    records = study.get_speakers_by_recording()[recording.key]
    mapping = dict(_match_by_person_id(annotated.speakers, records, recording))
    mapping |= match_speakers_by_time(
        {name: annotated.spans(name) for name in annotated.speakers if name not in mapping},
        {speaker: current.spans(speaker) for speaker in current.speakers if speaker not in mapping.values()},
    )
    for number, name in enumerate(annotated.speakers, 1):
        mapping.setdefault(name, get_new_speaker(study, number))
    labels = get_labels(records)
    role_actions = [
        SetRole(SpeakerKey(recording.key, speaker), role)
        for name, speaker in mapping.items()
        for role in _KNOWN_ROLES
        if name not in labels.values() and re.fullmatch(rf"{role}(_\d+)?", name, re.IGNORECASE)
    ]
    turns = tuple(replace(turn, speaker=mapping[turn.speaker]) for turn in request.turns)
    actions: list[Action] = [ReplaceTurns(recording.key, turns), *role_actions]
    new_labels = {SpeakerKey(recording.key, speaker): "a new voice" for speaker in mapping.values()}
    return CorrectionPlan(actions, describe_actions(actions, new_labels | labels))


def _match_by_person_id(
    names: Sequence[str], records: Mapping[SpeakerKey, SpeakerRecord], recording: Recording
) -> Iterator[tuple[str, str]]:
    speakers = {record.person_id: key.speaker for key, record in records.items()}
    for name in names:
        if (match := _LABEL_PATTERN.fullmatch(name)) and int(match[1]) in speakers:
            yield name, speakers[int(match[1])]
        elif match:
            _logger.warning("%s is not in %s, and an annotation links nobody: use fix --merge.", name, recording.name)

"""Determine which speakers, recordings and names an erasure removes, and which files it cannot reach."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tellapart import timeline
from tellapart.identity.records import Detach, Merge, SpeakerKey
from tellapart.records import Role
from tellapart.study import identity_stage
from tellapart.study.corrections import get_speaker_keys
from tellapart.study.database import INTERNAL_FILENAMES
from tellapart.study.erasure_candidates import MatchCandidate, Speakers, find_candidates
from tellapart.study.lookup import PersonMatch, has_patient_id
from tellapart.study.records import (
    ExportRecord,
    Recording,
    SpeakerRecord,
    Summary,
)
from tellapart.study.repository import WORK_DIRECTORY_NAME, StudyRepository
from tellapart.study.shared_audio import CopyFinder, map_to_copy
from tellapart.study.source_matching import holds_recording
from tellapart.study.sources import contains_name

_DERIVED_NAMES = {"measures.csv", "turns.csv", "pauses.csv", "dictionary.csv", "pseudonyms.csv"}
"""The files and directories outside the output cache that `update_study` rewrites."""
REPORT_FILENAME = "report.html"


@dataclass(frozen=True)
class ErasurePlan:
    """What an erasure removes, and what it cannot reach."""

    speakers: Speakers
    recordings: Sequence[Recording]
    """The recordings to withhold, as they were before the erasure."""
    patients: Collection[str]
    doctors: Collection[str]
    candidates: Sequence[MatchCandidate]
    """Those who may be the same person, and are kept."""
    sources: Sequence[Path]
    """The sources, known copies and enrollment files that hold the person's voice. They are never modified."""
    exports: Sequence[ExportRecord]
    foreign_files: Sequence[Path]
    """Files inside the study that tellapart did not write, and so does not delete."""
    pseudonyms: Sequence[str]
    """The erased persons' pseudonyms, which the study loses. Recipients of an export need them to delete the rows."""
    summary: Summary | None = None
    """The study after the erasure; None if nothing has been erased."""


def plan_erasure(
    study: StudyRepository, matches: Sequence[PersonMatch], presumed_keys: Collection[SpeakerKey]
) -> ErasurePlan:
    all_speakers, speakers_by_recording = study.get_speakers(), study.get_speakers_by_recording()
    person_ids = {person_id for match in matches for person_id in match.person_ids}
    speakers = {key: speaker for key, speaker in all_speakers.items() if speaker.person_id in person_ids}
    patients, doctors = _collect_names(study, matches, speakers)
    absent_keys = _find_absent_speakers(study, speakers)
    dropped_keys = {key.recording for key in absent_keys if not speakers_by_recording[key.recording]}
    recording_keys, recordings = {key.recording for key in speakers} | dropped_keys, []
    for recording in study.list_recordings():
        if recording.key in recording_keys:
            recordings.append(recording)
        elif role := _get_listed_role(recording, patients, doctors):
            recordings.append(recording)
            speakers |= _select_by_role(speakers_by_recording[recording.key], role)
    _add_copies(study, recordings, speakers, patients, doctors)
    candidates = {item.person_id: item for item in reversed(list(find_candidates(study, speakers, recordings)))}
    for key in presumed_keys:
        speakers[key] = all_speakers[key]
        candidates.pop(all_speakers[key].person_id, None)
    if presumed_keys:
        _add_copies(study, recordings, speakers, patients, doctors)
    enrollment_paths = [
        item.file.path for item in study.list_enrollments() if is_named(item.name, item.role, patients, doctors)
    ]
    keys = {recording.key for recording in recordings}
    return ErasurePlan(
        speakers,
        recordings,
        patients,
        doctors,
        [candidates[person_id] for person_id in sorted(candidates)],
        list(dict.fromkeys(filter(None, (*_find_sources(study, recordings), *enrollment_paths)))),
        [export for export in study.list_exports() if export.recording_keys & keys],
        _find_foreign_files(study),
        _find_pseudonyms(study, speakers),
    )


def _find_pseudonyms(study: StudyRepository, speakers: Speakers) -> list[str]:
    """Return the pseudonyms of the persons who have no speaker but `speakers`, also those from before a merge."""
    kept_keys = study.get_speakers().keys() - speakers.keys()
    kept_ids = {speaker.person_id for key, speaker in study.get_speakers().items() if key in kept_keys}
    erased_keys = {*speakers, *_find_absent_speakers(study, speakers)}
    person_ids = {speaker.person_id for speaker in speakers.values()} | {
        person_id
        for person_id, keys in study.get_link_state().speakers_by_person_id.items()
        if keys and erased_keys.issuperset(keys)
    }
    pseudonyms = study.get_pseudonyms("person")
    return [pseudonyms[str(person_id)] for person_id in sorted(person_ids - kept_ids) if str(person_id) in pseudonyms]


def _add_copies(
    study: StudyRepository,
    recordings: list[Recording],
    speakers: dict[SpeakerKey, SpeakerRecord],
    patients: Collection[str],
    doctors: Collection[str],
) -> None:
    """Extend `recordings` and `speakers` to the other recordings that hold the same speech, however it is linked."""
    finder, speakers_by_recording = CopyFinder(study), study.get_speakers_by_recording()
    with study.transaction():
        copies = [(original, *item) for original in recordings for item in finder.find_copies(original).items()]
    for original, key, intervals in copies:
        copy, copy_speakers = study.get_recording(key), speakers_by_recording[key]
        if original_speakers := speakers_by_recording[original.key]:
            spans = [original.diarization.spans(item.speaker) for item in original_speakers if item in speakers]
            matches = _select_by_time(copy, copy_speakers, map_to_copy(timeline.union(*spans), intervals))
        else:  # a dropped recording has no turns
            role = _get_listed_role(original, patients, doctors)
            matches = _select_by_role(copy_speakers, role) if role else {}
        speakers |= matches
        depends_on_original = copy.inherited_exclusions or not copy_speakers
        if (matches or depends_on_original) and all(recording.key != key for recording in recordings):
            recordings.append(copy)


def _select_by_time(recording: Recording, speakers: Speakers, spans: timeline.Spans) -> dict[SpeakerKey, SpeakerRecord]:
    """Return the speakers whose speech is mostly within `spans`, or covers most of them."""
    seconds = timeline.sum_durations(spans)
    return {
        key: speaker
        for key, speaker in speakers.items()
        if 2 * timeline.sum_durations(timeline.intersect(recording.diarization.spans(key.speaker), spans))
        > min(seconds, speaker.seconds)
    }


def _find_absent_speakers(study: StudyRepository, speakers: Speakers) -> set[SpeakerKey]:
    """Return the speakers that an edit removed, and that an undo would add to the persons of `speakers`."""
    actions, link_state = study.list_actions(), study.get_link_state()
    clusters = defaultdict(list)
    for key, cluster_id in link_state.links.items():
        clusters[cluster_id].append(key)
    merges = [get_speaker_keys(action) for action in actions if isinstance(action, Merge)]
    detached_keys = {action.speaker_key for action in actions if isinstance(action, Detach)}
    groups = [set(keys) - detached_keys for keys in (*clusters.values(), *link_state.speakers_by_person_id.values())]
    groups, present_keys, keys = [*groups, *map(set, merges)], study.get_speakers().keys(), set(speakers)
    while added_keys := {key for group in groups if group & keys for key in group} - keys - present_keys:
        keys |= added_keys
    return keys - present_keys


def is_named(name: str, role: Role, patients: Collection[str], doctors: Collection[str]) -> bool:
    return name in patients if role == "patient" else contains_name(name, doctors)


def _collect_names(
    study: StudyRepository, matches: Sequence[PersonMatch], speakers: Speakers
) -> tuple[set[str], set[str]]:
    """Return the patient ids and the doctor's names of `speakers`. An enrollment may use another spelling."""
    persons = [person for person in study.list_persons() if person.speaker_keys[0] in speakers]
    doctors = {person.doctor for person in persons if person.doctor}
    listed_doctors = {*doctors, *(entry.doctor for entry in study.list_manifest_entries())}
    typed_names = {match.name for match in matches if match.name}
    doctors |= {name for name in typed_names if contains_name(name, listed_doctors)}
    enrolled_names = identity_stage.find_matching_enrollments(study, speakers)
    doctors |= {name for name in enrolled_names if not contains_name(name, listed_doctors)}
    return {person.patient for person in persons if person.patient} | (typed_names - doctors), doctors


def _get_listed_role(recording: Recording, patients: Collection[str], doctors: Collection[str]) -> Role | None:
    if any(has_patient_id(recording, patient) for patient in patients):
        return "patient"
    return "doctor" if recording.entry and contains_name(recording.entry.doctor, doctors) else None


def _select_by_role(speakers: Speakers, role: Role) -> dict[SpeakerKey, SpeakerRecord]:
    """Return the speakers that have `role` or, if there are none, those whose role is unknown."""
    selected = {key: speaker for key, speaker in speakers.items() if speaker.role == role}
    return selected or {key: speaker for key, speaker in speakers.items() if speaker.role == "unknown"}


def _find_sources(study: StudyRepository, recordings: Sequence[Recording]) -> Iterator[Path]:
    """Yield the sources and known copies of `recordings`, except paths that now hold other audio.

    A source that is not found is included, because its drive may only be disconnected.
    """
    keys, copies = {recording.key for recording in recordings}, study.list_source_copies()
    other_paths = {file.path for other in study.list_recordings() if other.key not in keys for file in other.files}
    for recording in recordings:
        for file in (*recording.files, *(copy for key, copy in copies if key == recording.key)):
            if file.path and file.path.exists():
                if holds_recording(study, recording, file):
                    yield file.path
            elif file.path and file in recording.files and file.path not in other_paths:
                yield file.path


def _find_foreign_files(study: StudyRepository) -> list[Path]:
    output_paths = set(study.get_output_paths().values())
    own_names = {*_DERIVED_NAMES, REPORT_FILENAME, WORK_DIRECTORY_NAME}
    paths = (path.relative_to(study.directory) for path in sorted(study.directory.rglob("*")) if path.is_file())
    return [
        study.directory / path
        for path in paths
        if path.as_posix() not in output_paths
        and path.parts[0] not in own_names
        and path.name not in INTERNAL_FILENAMES
    ]

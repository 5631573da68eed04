"""Apply an erasure plan to a study's database."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from tellapart import timeline
from tellapart.formats.manifest import ManifestEntry, resolve_column
from tellapart.identity.records import SpeakerKey
from tellapart.records import Role
from tellapart.study import identity_stage
from tellapart.study.corrections import Action, Edit, get_speaker_keys
from tellapart.study.erasure_candidates import Speakers
from tellapart.study.erasure_plan import ErasurePlan, is_named
from tellapart.study.lookup import is_distinctive_id
from tellapart.study.measure_stage import erase_measures
from tellapart.study.records import (
    Analysis,
    Recording,
    Withheld,
    hash_inputs,
    retain_roles,
)
from tellapart.study.repository import StudyRepository
from tellapart.study.source_matching import save_missing_fingerprints, try_compute_fingerprint
from tellapart.study.sources import SourceFile, assign_recording_names, contains_name, is_same_name, normalize_name


def apply_plan(study: StudyRepository, plan: ErasurePlan) -> None:
    """Change the database only. The pending work that this records removes the files, now or after an interruption."""
    speakers_by_recording = study.get_speakers_by_recording()
    remaining_ids = {speaker.person_id for key, speaker in study.get_speakers().items() if key not in plan.speakers}
    erased_ids = {speaker.person_id for speaker in plan.speakers.values()} - remaining_ids
    released_keys = {key for key, speaker in plan.speakers.items() if speaker.person_id in erased_ids}
    study.append_erasure(len(plan.recordings))
    keys = [recording.key for recording in plan.recordings if not recording.withheld]
    used_names = [recording.name for recording in study.list_recordings()]
    names = assign_recording_names([(Path(), f"withheld_{int(key):03}") for key in keys], used_names)
    names_by_key = dict(zip(keys, names, strict=True))
    for recording in plan.recordings:
        name = names_by_key.get(recording.key, recording.name)
        _withhold_recording(study, recording, name, plan, speakers_by_recording[recording.key])
    _redact_log(study, plan, released_keys, erased_ids)
    identity_stage.release_speakers(
        study,
        lambda key: (
            key in released_keys or (key.recording in names_by_key and key not in speakers_by_recording[key.recording])
        ),
    )
    _erase_names(study, plan)


def _redact_log(
    study: StudyRepository, plan: ErasurePlan, keys: Collection[SpeakerKey], person_ids: Collection[int]
) -> None:
    """Delete the actions about `keys`. Turn edits go too, as the remaining turns are stored with them applied."""
    recording_keys = {recording.key for recording in plan.recordings}

    def is_erased(action: Action) -> bool:
        if isinstance(action, Edit):
            return action.recording in recording_keys
        return any(key in keys for key in get_speaker_keys(action))

    def redact_label(match: re.Match[str]) -> str:
        return "a forgotten person" if int(match[1]) in person_ids else match[0]

    study.redact_decisions(is_erased, lambda text: re.sub(r"\b[a-z]+_(\d{3,})\b", redact_label, text))


def _erase_names(study: StudyRepository, plan: ErasurePlan) -> None:
    for patient_id in plan.patients:
        study.erase_identifier("patient", patient_id)
        if is_distinctive_id(patient_id):
            study.erase_identifier("word", normalize_name(patient_id))
    for name in plan.doctors:
        study.erase_identifier("doctor", normalize_name(name))
    for enrollment in study.list_enrollments():
        if is_named(enrollment.name, enrollment.role, plan.patients, plan.doctors):
            study.erase_enrollment(enrollment.file.digest, try_compute_fingerprint(enrollment.file))
    entries = (entry for entry in study.list_pending_entries() if entry.patient not in plan.patients)
    study.save_pending_entries(entry for entry in entries if not contains_name(entry.doctor, plan.doctors))


def _withhold_recording(
    study: StudyRepository, recording: Recording, name: str, plan: ErasurePlan, speakers: Speakers
) -> None:
    erased = {key.speaker: speaker for key, speaker in speakers.items() if key in plan.speakers}
    remaining = {key: speaker for key, speaker in speakers.items() if key not in plan.speakers}
    previous_spans = recording.withheld.spans if recording.withheld else ()
    spans = timeline.union(previous_spans, *map(recording.diarization.spans, erased))
    erased_roles: list[Role] = [speaker.role for speaker in erased.values()] if speakers else ["unknown"]
    save_missing_fingerprints(study, recording)
    erase_measures(study, recording.key, erased)
    study.erase_results(recording.key, [key.speaker for key in remaining])
    study.save_recording(
        Recording(
            recording.key,
            name,
            tuple(SourceFile(None, file.digest, part=file.part, offset=file.offset) for file in recording.files),
            entry=recording.entry and _redact_entry(recording.entry, plan, erased_roles),
            withheld=Withheld(timeline.to_tuples(spans)),
            analysis=recording.analysis and _remove_speakers(recording, recording.analysis, erased, spans),
            retained_roles=retain_roles(remaining),
        )
    )


def _remove_speakers(
    recording: Recording, analysis: Analysis, speakers: Collection[str], spans: timeline.Spans
) -> Analysis:
    """Return `analysis` with the edits applied and without `speakers`, whose speech is `spans`."""
    diarization = recording.diarization
    diarization = replace(
        diarization,
        turns=tuple(turn for turn in diarization.turns if turn.speaker not in speakers),
        unsure=timeline.to_tuples(timeline.union(diarization.unsure, spans)),
        channels={speaker: channel for speaker, channel in diarization.channels.items() if speaker not in speakers},
        doubts=(),
    )
    return replace(
        analysis,
        variant_hash=hash_inputs(recording.diarization_hash, sorted(speakers)),
        damaged_spans=timeline.to_tuples(recording.excluded_spans),
        former_speaker_spans={},
        diarization_json=Analysis.encode_diarization(diarization),
    )


def _redact_entry(entry: ManifestEntry, plan: ErasurePlan, erased_roles: Collection[Role]) -> ManifestEntry:
    """Clear the erased person's cells. All cells count as the patient's, except those of the doctor's columns."""
    sections = tuple(replace(item, name=item.name and str(number)) for number, item in enumerate(entry.sections, 1))
    entry, doctor = replace(entry, files=(), name=None, sections=sections), entry.doctor
    is_patient_erased = entry.patient in plan.patients or "patient" in erased_roles or "unknown" in erased_roles
    if contains_name(doctor, plan.doctors) or "doctor" in erased_roles:
        entry = replace(entry, doctor=None)
        entry = _filter_cells(entry, lambda field, cell: field != "doctor" if field else not is_same_name(cell, doctor))
    if is_patient_erased:
        entry = _filter_cells(replace(entry, patient=None, visit=None, date=None), lambda field, _: field == "doctor")
    return entry


def _filter_cells(entry: ManifestEntry, is_kept: Callable[[str | None, str], bool]) -> ManifestEntry:
    """Empty each cell unless `is_kept(field, cell)`, where `field` is what its column means, if anything."""

    def filter_values(values: Mapping[str, str]) -> dict[str, str]:
        return {name: cell if is_kept(resolve_column(name), cell) else "" for name, cell in values.items()}

    sections = tuple(replace(section, values=filter_values(section.values)) for section in entry.sections)
    return replace(entry, values=filter_values(entry.values), sections=sections)

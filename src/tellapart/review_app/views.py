"""The JSON responses that describe a study. static/api.js declares their types."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, get_args

import msgspec

from tellapart import timeline
from tellapart.editing.commands import format_location
from tellapart.editing.constraints import Speakers
from tellapart.errors import UsageError
from tellapart.export.visits import sort_visits
from tellapart.identity.records import ReviewItem, SpeakerKey
from tellapart.measures.dictionary import MEASURE_COLUMNS
from tellapart.records import Diarization, Role
from tellapart.review_app.answers import Answer, build_prompt, list_role_answers, list_speaker_count_answers
from tellapart.study.measure_stage import MeasurePlan, load_measures
from tellapart.study.records import Person, Recording, SpeakerRecord
from tellapart.study.repository import StudyRepository
from tellapart.timeline import Spans

Json = dict[str, Any]

_ROLE_ORDER = get_args(Role)
_MAX_CLIP_SECONDS = 2.5
_MIN_TOTAL_CLIP_SECONDS = 6.25


def build_overview(study: StudyRepository) -> Json:
    """Return everything but the turns, which are many."""
    recordings, review_items = study.list_recordings(), study.list_review_items()
    speakers = {key: _sort_speakers(records) for key, records in study.get_speakers_by_recording().items()}
    item_indices = _index_review_items(review_items)
    names = {recording.key: recording.name for recording in recordings}
    seconds = {recording.key: recording.seconds for recording in recordings}
    return {
        "name": study.directory.name,
        "revision": study.get_revision(),
        "recordings": [
            _build_recording(item, speakers.get(item.key, {}), item_indices[item.key]) for item in recordings
        ],
        "persons": [_build_person(person) for person in study.list_persons()],
        "reviewItems": [
            _build_review_item(item, speakers.get(item.recording, {}), seconds[item.recording]) for item in review_items
        ],
        "corrections": [
            {
                "number": correction.number,
                "location": format_location(correction, names),
                "description": correction.description,
                "author": correction.author,
                "createdAt": correction.created_at,
            }
            for correction in study.list_corrections()
        ],
    }


def _sort_speakers(speakers: Speakers) -> Speakers:
    return dict(sorted(speakers.items(), key=lambda entry: _ROLE_ORDER.index(entry[1].role)))


def _index_review_items(review_items: Iterable[ReviewItem]) -> defaultdict[str, list[int]]:
    indices = defaultdict(list)
    for index, item in enumerate(review_items):
        for key in item.recordings:
            indices[key].append(index)
    return indices


def _build_recording(recording: Recording, speakers: Speakers, review_item_indices: Sequence[int]) -> Json:
    total_seconds = sum(record.seconds for record in speakers.values())
    return {
        "key": recording.key,
        "name": recording.name,
        "filenames": [file.path.name for file in recording.files if file.path],
        "status": recording.get_status(),
        "failure": recording.failure,
        "seconds": recording.seconds,
        "impurity": recording.impurity,
        "isChecked": recording.is_checked,
        "manifestValues": recording.manifest_values,
        "speakers": [_build_speaker(key, record, total_seconds) for key, record in speakers.items()],
        "reviewItemIndices": review_item_indices,
    }


def _build_speaker(key: SpeakerKey, record: SpeakerRecord, total_seconds: float) -> Json:
    return {
        "recording": key.recording,
        "speaker": key.speaker,
        "personId": record.person_id,
        "label": record.label,
        "role": record.role,
        "confidence": record.confidence,
        "evidence": record.evidence,
        "seconds": record.seconds,
        "talkShare": total_seconds and record.seconds / total_seconds,
        "suggestedRole": record.suggested_role,
        "suggestedProbability": record.suggested_probability,
        "isRoleConfirmed": record.is_verified,
    }


def _build_person(person: Person) -> Json:
    return {
        "personId": person.person_id,
        "labels": person.labels,
        "name": person.doctor or person.patient,
        "speakerKeys": person.speaker_keys,
        "partnerIds": person.partner_ids,
        "seconds": person.seconds,
    }


def _build_review_item(item: ReviewItem, speakers: Speakers, seconds: float) -> Json:
    prompt = build_prompt(item, speakers, seconds)
    return {
        "kind": item.kind,
        "recording": item.recording,
        "speakerKeys": item.speaker_keys,
        "question": prompt.question,
        "reason": item.reason,
        "suggestion": item.suggestion,
        "answers": _build_answers(prompt.answers),
        "hint": prompt.hint,
    }


def _build_answers(answers: Iterable[Answer]) -> list[Json]:
    return [{"key": key, "text": text, "request": msgspec.to_builtins(request)} for key, text, request in answers]


def build_spans(study: StudyRepository, keys: Sequence[str]) -> Json:
    """Return each speaker's spans in the recordings `keys`."""
    diarizations = {key: study.get_recording(key).diarization for key in keys}
    return {
        key: {speaker: diarization.spans(speaker).tolist() for speaker in diarization.speakers}
        for key, diarization in diarizations.items()
    }


def build_recording_detail(study: StudyRepository, key: str) -> Json:
    """Return all that the editor shows. Durations come from the turns, as the stored ones lag behind an edit."""
    recording, review_items = study.get_recording(key), study.list_review_items()
    diarization, excluded = recording.diarization, recording.excluded_spans
    spans = {speaker: diarization.spans(speaker) for speaker in diarization.speakers}
    speakers = {
        speaker_key: replace(record, seconds=timeline.sum_durations(spans[speaker_key.speaker]))
        for speaker_key, record in _sort_speakers(study.get_speakers_by_recording()[key]).items()
        if speaker_key.speaker in spans
    }
    uncertain = timeline.intersect(timeline.subtract(diarization.unsure, excluded), timeline.union(*spans.values()))
    return {
        "recording": _build_recording(recording, speakers, _index_review_items(review_items)[key]),
        "turns": [vars(turn) for turn in diarization.turns],
        "excludedSpans": excluded.tolist(),
        "uncertainSpans": uncertain.tolist(),
        "overlapSpans": diarization.overlap().tolist(),
        "isOverlapDropped": study.get_options().overlap == "drop",
        "warnings": [
            item.reason for item in review_items if item.recording == key and item.kind in ("quality", "blend")
        ],
        "speakerDetails": {
            speaker_key.speaker: _build_speaker_audio(diarization, speaker_key.speaker)
            | {"answers": _build_answers(list_role_answers(speaker_key, speakers))}
            for speaker_key in speakers
        },
        "speakerCountAnswers": _build_answers(list_speaker_count_answers(key, len(speakers))),
    }


def _build_speaker_audio(diarization: Diarization, speaker: str) -> Json:
    """A speaker who never talks alone is played with the overlap."""
    solo_spans = diarization.alone(speaker)
    playable_spans = solo_spans if len(solo_spans) else diarization.spans(speaker)
    return {"soloSpans": playable_spans.tolist(), "clips": _select_clips(playable_spans).tolist()}


def _select_clips(spans: Spans) -> Spans:
    """Return the centres of the longest of `spans`, until they reach `_MIN_TOTAL_CLIP_SECONDS`."""
    clips: list[tuple[float, float]] = []
    for start, end in sorted(spans.tolist(), key=lambda span: span[0] - span[1]):
        margin = max(0, end - start - _MAX_CLIP_SECONDS) / 2
        clips.append((start + margin, end - margin))
        if sum(end - start for start, end in clips) > _MIN_TOTAL_CLIP_SECONDS:
            break
    return timeline.union(clips)


def build_visits(study: StudyRepository, person_id: int) -> Json:
    """Return a person's visits in order, each with its measures by section if the study has any."""
    own_speakers = {
        key.recording: key.speaker for key, record in study.get_speakers().items() if record.person_id == person_id
    }
    if not own_speakers:
        raise UsageError(f"The study has no person {person_id}.")
    recordings, ordered_by = sort_visits([item for item in study.list_recordings() if item.key in own_speakers])
    speakers, plan = study.get_speakers_by_recording(), MeasurePlan.load(study)
    visits = []
    for recording in recordings:
        speaker, sections = own_speakers[recording.key], (plan and load_measures(study, recording, plan)) or []
        visits.append(
            {
                "recording": _build_recording(recording, _sort_speakers(speakers[recording.key]), []),
                "speaker": speaker,
                "date": recording.entry and recording.entry.date,
                "sections": {
                    section.display_name: section.speakers.get(speaker, {})
                    for section in sections
                    if section.speakers.get(speaker) or not section.is_embedded
                },
            }
        )
    return {"orderedBy": ordered_by, "columns": [vars(column) for column in MEASURE_COLUMNS], "visits": visits}

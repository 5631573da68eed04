"""Find the other persons in a study who may be the one to erase."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tellapart.identity.records import SpeakerKey
from tellapart.study import identity_stage
from tellapart.study.records import (
    Recording,
    SpeakerRecord,
)
from tellapart.study.repository import StudyRepository

Speakers = Mapping[SpeakerKey, SpeakerRecord]


@dataclass(frozen=True)
class MatchCandidate:
    """Another person in the study who may be the one to erase."""

    person_id: int
    label: str
    reason: str
    presumed_keys: tuple[SpeakerKey, ...] = ()
    """Their speakers that an unchecked role may have confused with the patient. These are erased unless declined."""


def find_candidates(
    study: StudyRepository, erased: Speakers, recordings: Sequence[Recording]
) -> Iterator[MatchCandidate]:
    """Yield the persons who may be the erased one, strongest reasons first."""
    remaining = {key: speaker for key, speaker in study.get_speakers().items() if key not in erased}
    yield from _find_presumed_speakers(study, erased, remaining)
    for item in study.list_review_items():
        if item.kind == "duplicate" and any(key in erased for key in item.speaker_keys):
            others = (remaining[key] for key in item.speaker_keys if key in remaining)
            yield from (MatchCandidate(other.person_id, other.label, item.reason) for other in others)
    for _, *pair in identity_stage.find_similar_speakers(study):
        for key, other in (pair, pair[::-1]):
            if key in erased and other in remaining:
                reason = f"{remaining[other].label} sounds like {erased[key].label}"
                yield MatchCandidate(remaining[other].person_id, remaining[other].label, reason)
    erased_ids, recording_keys = {speaker.person_id for speaker in erased.values()}, {item.key for item in recordings}
    patient_ids = {item.key: item.entry.patient for item in study.list_recordings() if item.entry}
    possible_ids = {patient_ids.get(key.recording) for key, speaker in erased.items() if speaker.role == "unknown"} - {
        None
    }
    for key, speaker in remaining.items():
        has_same_id = patient_ids.get(key.recording) in possible_ids and key.recording not in recording_keys
        if speaker.person_id in erased_ids:
            reason = "is linked to a voice that is erased"
        elif speaker.role in ("patient", "unknown") and has_same_id:
            reason = "is in a recording with the same patient id as one of theirs"
        elif speaker.role == "unknown" and key.recording in recording_keys:
            reason = "is an unknown voice in one of their recordings"
        elif speaker.role == "unknown" and key.speaker not in study.get_embeddings(key.recording):
            reason = "is an unknown voice that speaks too little to be compared"
        else:
            continue
        yield MatchCandidate(speaker.person_id, speaker.label, reason)


def _find_presumed_speakers(study: StudyRepository, erased: Speakers, remaining: Speakers) -> Iterator[MatchCandidate]:
    """Yield the other voices of each recording in which the patient's role is only inferred.

    A voice is passed over if its identity is known: a user confirmed its role, it matches an enrollment, or its
    person has a name and is linked by voice to a recording without the patient. A name alone would not do, because
    the manifest gives the doctor's name to whichever voice has that role.
    """
    unchecked = {
        key.recording for key, speaker in erased.items() if speaker.role == "patient" and not speaker.is_verified
    }
    patient_recordings, links = {key.recording for key in erased}, study.get_link_state().links
    for person in study.list_persons():
        keys = tuple(key for key in person.speaker_keys if key in remaining and key.recording in unchecked)
        keys = tuple(key for key in keys if not remaining[key].is_verified)
        other_clusters = {links.get(key) for key in person.speaker_keys if key.recording not in patient_recordings}
        if person.doctor or person.patient:
            keys = tuple(key for key in keys if links.get(key) not in other_clusters)
        if keys and not identity_stage.find_matching_enrollments(study, keys):
            reason = "shares a recording with the patient, whose role was inferred and not checked"
            yield MatchCandidate(person.person_id, remaining[keys[0]].label, reason, keys)

"""Roles and names from the manifest and from enrollments."""

from dataclasses import replace

import pytest

from tellapart.diarization import WarningCode
from tellapart.identity import identify_speakers
from tellapart.identity.records import SetRole, SpeakerKey, UserConstraints
from tellapart.records import Diarization, Turn
from tests.identity.synthetic import (
    create_embedding,
    create_recording,
    create_study,
    get_person_id,
    infer_roles,
    list_persons,
    list_review_speakers,
    list_visits,
)


def create_named_study(*speaker_lists, timing="none"):
    """Return recordings whose manifest names the first speaker as the doctor and the second as the patient."""
    return [
        replace(recording, doctor=speakers.split()[0], patient=speakers.split()[1])
        for recording, speakers in zip(create_study(*speaker_lists, timing=timing), speaker_lists, strict=True)
    ]


def test_doctor_enrollment_names_single_recording():
    enrollments = [("Dr A", create_embedding("ann", "enrollment"))]
    assert infer_roles(create_study("pat ann"), enrollments=enrollments) == ["pd"]
    assert identify_speakers(create_study("pat ann"), None, UserConstraints(enrollments)).doctor_names == {2: "Dr A"}


def test_patient_enrollment_distinguishes_patient_from_companion():
    constraints = UserConstraints(patient_enrollments=[("P7", create_embedding("pat", "enrollment"))])
    assert identify_speakers(create_study("pat ann"), None, constraints).patient_ids == {1: "P7"}
    assert infer_roles(create_study("pat ann"), patient_enrollments=constraints.patient_enrollments) == ["pd"]
    recordings = create_study(*list_visits("ann"), "ann carer pat", timing="usual")
    assert infer_roles(recordings, patient_enrollments=constraints.patient_enrollments)[-1] == "dop"


def test_patient_ids_that_differ_in_case_are_different_patients():
    enrollments = [("aB3x", create_embedding("one", "enrollment")), ("Ab3X", create_embedding("two", "enrollment"))]
    result = identify_speakers(
        create_study("ann one", "ann two"), None, UserConstraints(patient_enrollments=enrollments)
    )
    assert result.patient_ids == {2: "aB3x", 3: "Ab3X"}


def test_enrollment_of_absent_person_matches_no_speaker():
    assert infer_roles(create_study("ann pat"), enrollments=[("Dr B", create_embedding("bob", "enrollment"))]) == ["??"]


def test_enrolled_doctor_with_timing_of_patient_is_not_doctor():
    enrollments = [("Dr B", create_embedding("bob", "enrollment"))]
    assert infer_roles(create_study("ann bob", timing="usual"), enrollments=enrollments) == ["??"]


@pytest.mark.parametrize(("role", "expected"), [("doctor", "dp"), ("patient", "pd")])
def test_first_speaker_column_names_single_recording(role, expected):
    assert infer_roles([create_recording("0", "one two", first_speaker_role=role)]) == [expected]


def test_first_speaker_column_ignores_short_first_segment():
    recording = create_recording("0", "ann pat", first_speaker_role="doctor")
    turns = (Turn(0, 0.5, "pat"), Turn(1, 60, "ann"), Turn(61, 120, "pat"))
    assert infer_roles([replace(recording, diarization=Diarization(turns, 120))]) == ["??"]


def test_first_speaker_column_is_not_applied_to_voices_that_may_be_one():
    recording = create_recording("odd", "ann-0+new+hoarse ann-0", first_speaker_role="doctor")
    warned = replace(
        recording.diarization,
        doubts=(WarningCode.SPLIT_SPEAKER.message,),
        turns=(Turn(0, 9, "ann-0+new+hoarse"), Turn(10, 60, "ann-0")),
    )
    assert infer_roles([replace(recording, diarization=warned), create_recording("other", "bob ann-0")])[0] == "??"


@pytest.mark.parametrize("role", ["doctor", "patient", "other"])
def test_role_column_names_monologue(role):
    result = identify_speakers([create_recording("0", "one", role=role)])
    assert [(assignment.role, assignment.basis) for assignment in result.assignments.values()] == [(role, "manifest")]
    assert not result.review_items


def test_patient_id_links_monologues_without_embeddings():
    recordings = [replace(create_recording(key, "pat", role="patient", patient="P7"), embeddings={}) for key in "ab"]
    assert [assignment.label for assignment in identify_speakers(recordings).assignments.values()] == [
        "patient_001"
    ] * 2


def test_speaker_shared_by_different_patient_ids_is_doctor():
    assert infer_roles(create_named_study("ann one", "ann two")) == ["dp"] * 2


def test_speaker_shared_by_different_doctors_is_patient():
    assert infer_roles(create_named_study("ann pat", "bob pat", "cyd pat")) == ["dp"] * 3


@pytest.mark.parametrize("timing", ["usual", "none"])
@pytest.mark.parametrize("patient_ids", [("P1", "P2"), ("P1", "P1", "P2"), ("P1", "P2", "P3", "P4", "P5", "P6")])
def test_multiple_patient_ids_do_not_override_timing_evidence(patient_ids, timing):
    recordings = [
        create_recording(str(index), f"rater{index} pat", timing, patient=patient_id)
        for index, patient_id in enumerate(patient_ids)
    ]
    is_indistinguishable_from_clinic = timing == "none" and len(patient_ids) == 6
    assert set(infer_roles(recordings)) <= ({"pd"} if is_indistinguishable_from_clinic else {"dp", "??"})


def test_one_id_mistyped_as_another_does_not_invert_person_who_changes_role():
    recordings = [create_recording("0", "ann one", patient="P1"), create_recording("1", "bob ann", patient="P1")]
    assert infer_roles(recordings, SetRole(SpeakerKey("1", "ann"), "patient"))[0] in ("dp", "??")


def test_names_without_evidence_do_not_assign_roles():
    assert infer_roles(create_named_study(*["ann pat"] * 4)) == ["??"] * 4


def test_manifest_resolves_doctor_as_patient():
    recordings = create_named_study(*list_visits("ann", 3), *list_visits("bob", 3), "ann bob")
    assert infer_roles(recordings) == ["dp"] * 7
    assert ["bob"] * 4 in list_persons(identify_speakers(recordings))


def test_different_patient_ids_never_share_person():
    similar = create_recording("similar", "ann ann-0", doctor="ann", patient="similar")
    result = identify_speakers([*create_named_study(*list_visits("ann")), similar])
    assert get_person_id(result, 0, "ann-0") != get_person_id(result, "similar", "ann-0")
    assert list_review_speakers(result, "clash") == [{"ann-0"}]


def test_different_patient_ids_separate_speakers_without_roles():
    result = identify_speakers([create_recording(key, "ann pat", patient=key) for key in ("one", "two")])
    assert get_person_id(result, "one", "pat") != get_person_id(result, "two", "pat")
    assert list_review_speakers(result, "clash")


def test_patient_id_overrides_embeddings_and_conflict_is_listed():
    recording = create_recording("odd", "ann new", doctor="ann", patient="ann-0")
    result = identify_speakers([*create_named_study(*list_visits("ann")), recording])
    assert get_person_id(result, 0, "ann-0") == get_person_id(result, "odd", "new")
    assert list_review_speakers(result, "clash") == [{"ann-0", "new"}]
    assert result.patient_ids[get_person_id(result, "odd", "new")] == "ann-0"


def test_wrong_doctor_name_is_listed_and_inverts_nothing():
    mistyped = create_recording("mistyped", "ann new", doctor="bob", patient="new")
    recordings = [*create_named_study(*list_visits("ann"), *list_visits("bob")), mistyped]
    assert infer_roles(recordings)[-1] in ("dp", "??")
    assert any("mistyped" in item.recordings for item in identify_speakers(recordings).review_items)


def test_doctor_and_patient_with_same_number_are_different_persons():
    recordings = [create_recording(str(index), f"ann new{index}", doctor="1", patient=str(index)) for index in range(3)]
    assert len(list_persons(identify_speakers(recordings))) == 4


def test_review_items_and_evidence_contain_no_name_or_id():
    result = identify_speakers(
        [
            create_recording(f"secret{index}", f"ann new{index // 2}", doctor="Dr Secret", patient=f"secret{index}")
            for index in range(6)
        ]
    )
    texts = [
        *(item.reason for item in result.review_items),
        *(assignment.evidence for assignment in result.assignments.values()),
    ]
    assert result.review_items
    assert not any("secret" in text.lower() for text in texts)

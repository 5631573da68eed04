"""Role assignment from timing, co-occurrence and the user's answers."""

import random
from dataclasses import replace

import pytest

from tellapart.diarization import WarningCode
from tellapart.formats.annotations import read_annotation
from tellapart.identity import identify_speakers
from tellapart.identity.records import (
    AcceptRole,
    Check,
    Differ,
    RecordingInput,
    RetainedRole,
    SetRole,
    SpeakerKey,
    UserConstraints,
)
from tellapart.records import Diarization, Turn
from tests.identity.synthetic import (
    create_embedding,
    create_embedding_pair,
    create_recording,
    create_study,
    infer_roles,
    list_review_speakers,
    list_visits,
    replace_embedding,
)

CLINIC = [*list_visits("ann"), *list_visits("bob")]


def infer_in_clinic(*speaker_lists, timing="none"):
    return infer_roles(create_study(*CLINIC, *speaker_lists, timing=timing))[len(CLINIC) :]


def replace_diarization(recording, **fields):
    return replace(recording, diarization=replace(recording.diarization, **fields))


def test_doctor_is_found_from_partners_and_timing():
    result = identify_speakers(create_study(*list_visits("ann"), timing="usual"))
    doctor, patient = (result.assignments[SpeakerKey("0", name)] for name in ("ann", "ann-0"))
    assert (doctor.label, patient.label) == ("doctor_001", "patient_002")
    assert "turn timing" in doctor.evidence and "who meets whom" in doctor.evidence
    assert 0.97 <= doctor.confidence < 1
    assert doctor.suggested_role is None and not doctor.is_verified
    assert not result.review_items


def test_single_recording_gets_suggestion_only():
    result = identify_speakers(create_study("ann pat", timing="usual"))
    assignments = result.assignments.values()
    assert [(assignment.role, assignment.suggested_role) for assignment in assignments] == [
        ("unknown", "doctor"),
        ("unknown", "patient"),
    ]
    assert all(0.8 < assignment.suggested_probability < 0.97 for assignment in assignments)
    assert [(item.speaker_keys[0].speaker, item.suggestion, item.resolved_count) for item in result.review_items] == [
        ("ann", "doctor", 2)
    ]


def test_timing_assigns_roles_among_unrelated_pairs():
    assert infer_roles(create_study("ann one", "bob two", "cyd three", "dan four", timing="usual")) == ["dp"] * 4


def test_counselling_timing_alone_assigns_no_wrong_role(data_directory):
    recordings = []
    for path in sorted((data_directory / "turn-taking-counselling").glob("*.rttm")):
        turns = read_annotation(path)
        embeddings = {role: create_embedding(f"{role} {path.stem}", 0) for role in ("doctor", "patient")}
        recordings.append(RecordingInput(path.stem, Diarization(turns, max(turn.end for turn in turns)), embeddings))
    for seed in range(30):
        assert set(infer_roles(random.Random(seed).sample(recordings, 6))) <= {"dp", "??"}


@pytest.mark.parametrize(("timing", "expected"), [("usual", "dp"), ("reversed", "pd"), ("none", "??")])
def test_trusted_timing_assigns_roles_in_single_recording(timing, expected):
    assert infer_roles(create_study("ann pat", timing=timing), trust_timing=True) == [expected]


@pytest.mark.parametrize("timing", ["usual", "none", "reversed"])
def test_one_pair_in_every_recording_stays_unknown(timing):
    assert infer_roles(create_study(*["ann pat"] * 8, timing=timing)) == ["??"] * 8


def test_missed_links_do_not_make_patient_a_doctor():
    recordings = [
        replace_embedding(recording, "ann", create_embedding(f"ann+day{recording.key}", 0))
        for recording in create_study(*["ann pat"] * 8, timing="reversed")
    ]
    assert infer_roles(recordings) == ["??"] * 8


@pytest.mark.parametrize("timing", ["usual", "none"])
@pytest.mark.parametrize("rater_count", [3, 6, 30])
def test_patient_seen_by_many_raters_is_never_doctor(rater_count, timing):
    recordings = create_study(*(f"rater{index} pat" for index in range(rater_count)), timing=timing)
    assert set(infer_roles(recordings)) <= {"??", "dp"}


@pytest.mark.xfail(strict=True, reason="With the labels swapped, the input is that of one doctor with six patients.")
def test_patient_seen_by_many_raters_with_reversed_timing_is_never_doctor():
    recordings = create_study(*(f"rater{index} pat" for index in range(6)), timing="reversed")
    assert set(infer_roles(recordings)) <= {"??", "dp"}


@pytest.mark.parametrize(
    ("speaker_lists", "timing"), [([f"rater{index} pat" for index in range(6)], "usual"), (CLINIC, "reversed")]
)
def test_one_answer_resolves_conflict_between_timing_and_partners(speaker_lists, timing):
    recordings = create_study(*speaker_lists, timing=timing)
    assert set(infer_roles(recordings)) == {"??"}
    [item] = identify_speakers(recordings).review_items
    assert item.resolved_count == 2 * len(recordings)
    answer = SetRole(SpeakerKey("0", speaker_lists[0].split()[0]), "doctor")
    assert set(infer_roles(recordings, answer)) == {"dp"}


@pytest.mark.parametrize("timing", ["usual", "none"])
@pytest.mark.parametrize("answer", [("0", "ann", "doctor"), ("0", "one", "patient"), ("1", "ann", "patient")])
def test_answer_does_not_invert_recording_in_which_person_changes_role(answer, timing):
    key, speaker, role = answer
    roles = infer_roles(create_study("ann one", "bob ann", timing=timing), SetRole(SpeakerKey(key, speaker), role))
    assert roles[int(key)] == "dp"
    assert roles[1 - int(key)] in ("dp", "??")


def test_roles_follow_timing_where_everyone_changes_role():
    names = ["ann", "bob", "cyd", "dan", "eve"]
    recordings = create_study(*(f"{a} {b}" for a in names for b in names if a != b), timing="usual")
    assert set(infer_roles(recordings)) == {"dp"}


def test_differ_withdraws_evidence_of_similar_voice():
    doctor, similar_embedding = create_embedding_pair("ann", 4)
    recordings = [
        replace_embedding(recording, "ann", doctor)
        for recording in create_study(*list_visits("ann", 3), timing="usual")
    ]
    recordings.append(replace_embedding(create_recording("3", "twin new"), "twin", similar_embedding))
    key = SpeakerKey("3", "twin")
    before = identify_speakers(recordings).assignments[key]
    after = identify_speakers(recordings, None, UserConstraints(constraints=[Differ(key, SpeakerKey("0", "ann"))]))
    assert before.suggested_role == "doctor" and before.suggested_probability > 0.8
    assert after.assignments[key].suggested_probability == 0.5


def test_opposing_timing_blocks_role_and_is_reported():
    recordings = [*create_study(*CLINIC, timing="usual"), create_recording("odd", "ann new", "reversed")]
    result = identify_speakers(recordings)
    assignment = result.assignments[SpeakerKey("odd", "ann")]
    assert assignment.role == "unknown"
    assert "against" in assignment.evidence and "turn timing" in assignment.evidence
    assert [item.recording for item in result.review_items] == ["odd"]


def test_patient_may_return_to_any_doctor():
    assert infer_in_clinic("ann ann-0", "bob ann-0", "bob ann-1", "locum ann-0", timing="usual") == ["dp"] * 4


def test_doctor_as_patient_of_colleague():
    assert infer_in_clinic("ann bob") == ["??"]
    assert infer_in_clinic("ann bob", timing="usual") == ["dp"]
    assert infer_in_clinic("locum bob", timing="usual")[0] in ("??", "dp")


def test_companion_is_identified_by_visit_alone_and_not_by_talk():
    assert infer_in_clinic("ann new carer", timing="usual") == ["d??"]
    assert infer_in_clinic("ann carer ann-0", timing="usual") == ["dop"]


def test_recurring_interpreter_is_other():
    assert infer_in_clinic("ann one voice", "bob two voice", "ann three voice", timing="usual") == ["dpo"] * 3
    visits = [f"{'ann' if index % 2 else 'bob'} new{index} voice" for index in range(8)]
    assert infer_in_clinic(*visits, timing="usual") == ["dpo"] * 8


def test_monologue_has_its_persons_usual_role():
    assert infer_in_clinic("ann", "ann-0", "stranger", timing="usual") == ["d", "p", "?"]


@pytest.mark.parametrize(
    ("speakers", "fields", "expected"),
    [
        ("ann", {"impurity": 15}, "?"),
        ("ann-0", {"doubts": (WarningCode.SINGLE_SPEAKER.message,)}, "?"),
        ("ann new", {"impurity": 15}, "d?"),
        ("ann ann-0", {"impurity": 15}, "dp"),
    ],
)
def test_speaker_that_may_hide_another_is_unknown(speakers, fields, expected):
    recording = replace_diarization(create_recording("merged", speakers, "usual"), **fields)
    assert infer_roles([*create_study(*CLINIC, timing="usual"), recording])[-1] == expected


def test_split_speaker_does_not_become_patient():
    recording = replace_embedding(
        create_recording("split", "ann twin", "usual"), "twin", create_embedding("ann", "twin")
    )
    assert "p" not in infer_roles([*create_study(*CLINIC, timing="usual"), recording])[-1]


def test_split_warning_requires_patient_to_differ_clearly_from_doctor():
    recording = create_recording("0", "ann similar", "usual")
    for speaker, embedding in zip(("ann", "similar"), create_embedding_pair("ann", 5), strict=True):
        recording = replace_embedding(recording, speaker, embedding)
    warned = replace_diarization(recording, doubts=(WarningCode.SPLIT_SPEAKER.message,))
    clinic, answer = create_study(*CLINIC, timing="usual")[1:], SetRole(SpeakerKey("0", "ann"), "doctor")
    assert [infer_roles([*clinic, variant], answer)[-1] for variant in (recording, warned)] == ["dp", "d?"]


def test_duplicate_recordings_add_no_evidence_and_are_listed():
    [original] = create_study("ann pat", timing="usual")
    copies = [replace(create_recording(key, "ann pat"), diarization=original.diarization) for key in ("mp3", "m4a")]
    assert infer_roles([original, *copies]) == ["??"] * 3
    assert len(list_review_speakers(identify_speakers([original, *copies]), "duplicate")) == 2


@pytest.mark.parametrize("timing", ["usual", "none", "reversed"])
def test_one_answer_names_pair_in_many_recordings(timing):
    recordings = create_study(*["ann pat"] * 8, timing=timing)
    assert infer_roles(recordings, SetRole(SpeakerKey("0", "ann"), "doctor")) == ["dp"] * 8


def test_check_fixes_known_roles_only():
    recordings = create_study(*list_visits("ann"), timing="usual")
    assert infer_roles(recordings, Check("0", {"ann": "patient", "ann-0": "doctor"}))[0] == "pd"
    assert infer_roles(recordings, Check("0", {"ann": "unknown", "ann-0": "unknown"}))[0] == "dp"


@pytest.mark.parametrize("roles", ["dd", "pp", "oo", "d?", "ddp", "ppd", "opp", "???"])
def test_any_combination_of_roles_can_be_set(roles):
    names = {"d": "doctor", "p": "patient", "o": "other", "?": "unknown"}
    recordings = create_study(" ".join("abc"[: len(roles)]), "a new", timing="usual")
    constraints = [SetRole(SpeakerKey("0", speaker), names[role]) for speaker, role in zip("abc", roles, strict=False)]
    assert infer_roles(recordings, *constraints)[0] == roles


def test_accepted_suggestion_is_not_verified_and_is_no_evidence():
    recordings, key = create_study(*list_visits("ann")), SpeakerKey("0", "ann")
    before = identify_speakers(recordings).assignments
    after = identify_speakers(recordings, None, UserConstraints(constraints=[AcceptRole(key, "doctor")])).assignments
    accepted = after.pop(key)
    assert (accepted.role, accepted.basis, accepted.is_verified) == ("doctor", "accepted", False)
    assert accepted.confidence == before[key].suggested_probability
    assert after.items() <= before.items()


def test_accepted_suggestion_is_revoked_by_conflicting_answer():
    recordings = create_study(*["ann pat"] * 8, timing="reversed")
    accepted = [AcceptRole(SpeakerKey(str(index), "pat"), "doctor") for index in range(8)]
    assert infer_roles(recordings, *accepted) == ["?d"] * 8
    assert infer_roles(recordings, *accepted, SetRole(SpeakerKey("0", "ann"), "doctor")) == ["dp"] * 8


def test_retained_role_is_kept_unverified_until_it_is_set():
    recording = create_recording("0", "ann", retained_roles={"ann": RetainedRole("doctor", 0.98, "as before")})
    result = identify_speakers([recording])
    [assignment] = result.assignments.values()
    assert (assignment.role, assignment.confidence, assignment.basis) == ("doctor", 0.98, "retained")
    assert not result.review_items
    assert infer_roles([recording], SetRole(SpeakerKey("0", "ann"), "other")) == ["o"]


def test_transcript_counts_name_single_recording():
    assert infer_roles([create_recording("0", "pat ann", text_llrs={"ann": 5, "pat": -5})]) == ["pd"]


def test_result_is_idempotent():
    recordings = create_study(*CLINIC, "ann bob", "bob new carer", timing="usual")
    first = identify_speakers(recordings)
    assert identify_speakers(recordings, first.link_state) == first


def test_silent_recording_and_speakers_without_embeddings():
    silent = RecordingInput("silent", Diarization((), 5.0), {})
    assert infer_roles([silent, replace(create_recording("short", "ann pat"), embeddings={})]) == ["", "??"]
    assert infer_roles([silent]) == [""]
    assert identify_speakers([]).assignments == {}


def test_companion_who_resembles_patient_is_not_patient():
    recording = create_recording("pair", "ann carer new", "usual")
    for speaker, embedding in zip(("carer", "new"), create_embedding_pair("family", 5), strict=True):
        recording = replace_embedding(recording, speaker, embedding)
    assert infer_roles([*create_study(*CLINIC, timing="usual"), recording])[-1] == "d??"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(20))
def test_random_study_has_consistent_assignments(seed):
    rng, roles = random.Random(seed), ("doctor", "patient", "other", "unknown")
    recordings = [
        create_recording(
            str(index),
            " ".join(rng.sample(["ann", "bob", "cyd", "dan", "eve", "ann+bob"], rng.choice([1, 2, 2, 2, 3, 4]))),
            rng.choice(["usual", "none"]),
            doctor=rng.choice([None, "Lee", "Kim"]),
            patient=rng.choice([None, "P1", "P2"]),
            role=rng.choice([None, None, *roles[:3]]),
            first_speaker_role=rng.choice([None, None, *roles[:3]]),
        )
        for index in range(rng.randint(1, 8))
    ]
    recordings[0] = replace(recordings[0], embeddings={}) if seed % 2 else recordings[0]
    keys = [key for recording in recordings for key in recording.speaker_keys]
    fixed_roles = {key: rng.choice(roles) for key in keys if rng.random() < 0.2}
    constraints = UserConstraints(constraints=[SetRole(*item) for item in fixed_roles.items()])
    result = identify_speakers(recordings, None, constraints)
    for key, assignment in result.assignments.items():
        if key in fixed_roles:
            assert (assignment.role, assignment.is_verified) == (fixed_roles[key], True)
        elif assignment.role == "unknown":
            assert assignment.suggested_role in roles[:3] and 0 < assignment.suggested_probability < 1
        else:
            assert 0.97 <= assignment.confidence < 1
    open_count = sum(assignment.suggested_role is not None for assignment in result.assignments.values())
    assert sum(item.resolved_count for item in result.review_items) == open_count


def test_speaker_resembling_recurring_doctor_is_not_patient():
    doctor, part = create_embedding_pair("ann", 5.5)
    recordings = create_study(*list_visits("ann"), "ann part", timing="usual")
    recordings = [replace_embedding(recording, "ann", doctor) for recording in recordings]
    recordings[-1] = replace_embedding(recordings[-1], "part", part)
    assert infer_roles(recordings)[-2:] == ["dp", "d?"]


def test_very_impure_recording_has_no_roles():
    recording = replace_diarization(create_recording("impure", "ann ann-0", "usual"), impurity=25)
    assert infer_roles([*create_study(*CLINIC, timing="usual"), recording])[-1] == "??"


def test_suggestion_for_fragment_is_not_accepted():
    recording, key = create_recording("0", "ann pat", "usual"), SpeakerKey("0", "brief")
    recording = replace_diarization(recording, turns=(*recording.diarization.turns, Turn(10, 12, "brief")))
    suggestion = identify_speakers([recording]).assignments[key].suggested_role
    assert infer_roles([recording], AcceptRole(key, suggestion)) == ["???"]


def test_companion_is_not_patient_when_patient_resembles_doctor():
    recording = create_recording("visit", "ann carer similar", "usual")
    for speaker, embedding in zip(("ann", "similar"), create_embedding_pair("ann", 5), strict=True):
        recording = replace_embedding(recording, speaker, embedding)
    assert infer_roles([*create_study(*CLINIC, timing="usual"), recording])[-1] == "d??"

"""`fix`: what a correction changes, what it leaves alone, and when it persists."""

import getpass

import pytest
import soundfile

import tellapart
from tellapart import timeline
from tellapart.formats import annotations
from tellapart.records import SAMPLE_RATE, Turn
from tests.study.study_files import (
    get_modification_times,
    hash_outputs,
    read_column,
    read_labels,
    read_source_spans,
    read_speech_spans,
    read_table,
)


def test_role_change_only_renames_files_and_can_be_undone(corrected_study):
    patient = read_labels(corrected_study, "ZQ4712")[1]
    other = patient.replace("patient", "other")
    original_hashes, original_times = hash_outputs(corrected_study), get_modification_times(corrected_study)

    summary = tellapart.fix(corrected_study, role=(patient, "other"))

    times = get_modification_times(corrected_study)
    assert summary.changed == [(patient, other, ("ZQ4712",))]
    assert times[f"audio/{other}.wav"] == original_times[f"audio/{patient}.wav"]
    rewritten = {name for name, time in times.items() if time != original_times.get(name) and other not in name}
    assert rewritten <= {"rttm/ZQ4712.rttm", "voices.csv", "people.csv", "recordings.csv"}
    assert not (corrected_study / "audio" / patient).exists()
    tellapart.fix(corrected_study, undo="last")
    assert hash_outputs(corrected_study) == original_hashes


def test_detach_and_merge_move_a_visit_between_joined_files(corrected_study):
    doctor = read_labels(corrected_study, "ZQ4713")[0]
    joined_hash = hash_outputs(corrected_study)[f"audio/{doctor}.wav"]

    tellapart.fix(corrected_study, recording="ZQ4713", detach=doctor)
    detached = read_labels(corrected_study, "ZQ4713")[0]
    assert detached != doctor
    assert set(read_column(corrected_study / "audio" / f"{doctor}.csv", "recording")) == {"ZQ4711", "ZQ4712"}

    tellapart.fix(corrected_study, merge=(detached, doctor))
    assert hash_outputs(corrected_study)[f"audio/{doctor}.wav"] == joined_hash
    assert not (corrected_study / "audio" / f"{detached}.wav").exists()


def test_dropped_recording_stays_dropped_when_its_source_is_encoded_again(corrected_study, source_directory):
    tellapart.run(source_directory, corrected_study, jobs=1)
    tellapart.fix(corrected_study, recording="ZQ4711", drop=True, jobs=1)
    soundfile.write(source_directory / "ZQ4711.wav", *soundfile.read(source_directory / "ZQ4711.wav"), "PCM_24")
    tellapart.run(source_directory, corrected_study, jobs=1)
    assert read_column(corrected_study / "recordings.csv", "voices") == ["0", "2", "2"]


def test_annotation_of_another_recording_is_refused(corrected_study, tmp_path):
    for name in ("corrected.rttm", "ZQ4712.eaf"):
        annotations.write_annotation(tmp_path / name, [Turn(1, 2, "doctor")], media=tmp_path / "ZQ4712.wav")
        with pytest.raises(tellapart.UsageError, match="of ZQ4712, not of ZQ4711"):
            tellapart.fix(corrected_study, recording="ZQ4711", annotation=tmp_path / name)


def drop_recording(study, _):
    tellapart.fix(study, recording="ZQ4711", drop=True, jobs=1)


def overwrite_source(study, source_directory):
    soundfile.write(source_directory / "ZQ4711.wav", [0.0] * SAMPLE_RATE, SAMPLE_RATE)
    tellapart.run(source_directory, study, jobs=1)


def attempt_to_regroup_source(study, source_directory):
    soundfile.write(source_directory / "end.wav", [0.0] * SAMPLE_RATE, SAMPLE_RATE)
    tellapart.run(source_directory, study, jobs=1)
    (source_directory / "parts.csv").write_text("recording,file,part\nwhole,ZQ4711.wav,1\nwhole,end.wav,2\n")
    with pytest.raises(tellapart.UsageError, match="its corrections would not apply"):
        tellapart.run(source_directory, study, manifest=source_directory / "parts.csv", jobs=1)


def reassign_to_new_speaker(study, _):
    tellapart.fix(study, recording="ZQ4711", reassign=(0, 30, "new"), jobs=1)


@pytest.mark.parametrize(
    ("identity", "remove_speaker"),
    [
        ("paper", drop_recording),
        ("evidence", drop_recording),
        ("evidence", overwrite_source),
        ("evidence", attempt_to_regroup_source),
        ("evidence", reassign_to_new_speaker),
    ],
)
def test_merge_persists_after_speaker_removal(source_directory, tmp_path, identity, remove_speaker):
    study = tmp_path / "study"
    soundfile.write(source_directory / "whisper.wav", [0.0] * 3 * SAMPLE_RATE, SAMPLE_RATE)
    tellapart.run(source_directory, study, speakers=2, voiceprint="builtin", identity=identity, audio="none", jobs=1)
    tellapart.fix(study, recording="whisper", annotation=[Turn(1, 2, "someone")], jobs=1)
    tellapart.fix(study, merge=(read_labels(study, "ZQ4711")[0], *read_labels(study, "whisper")), jobs=1)
    remove_speaker(study, source_directory)
    tellapart.fix(study, recording="ZQ4712", checked=True, jobs=1)
    assert len({read_labels(study, name)[0].partition("_")[2] for name in ("ZQ4712", "ZQ4713", "whisper")}) == 1
    assert "merged" in tellapart.corrections(study)[2]


def test_edits_reach_the_turns_and_audio_of_their_recording_only(corrected_study, run_cli):
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    original_times = get_modification_times(corrected_study)

    result = run_cli("fix", corrected_study, "--recording", "ZQ4711.wav", "--reassign", "0:03.2", "5,2", patient)
    tellapart.fix(corrected_study, recording="ZQ4711", exclude=(9, 10))

    assert result.returncode == 0, result.stderr
    expected = [[3.41, 5.01], [5.46, 7.56], [7.94, 8.4], [8.82, 9], [10, 12.96]]
    assert read_speech_spans(corrected_study, "ZQ4711", patient)[:5].tolist() == expected
    assert read_source_spans(corrected_study / "audio" / patient / "ZQ4711.csv")[:5].tolist() == expected
    assert not len(timeline.intersect(read_source_spans(corrected_study / "audio" / doctor / "ZQ4711.csv"), expected))
    times = get_modification_times(corrected_study)
    assert all(time == original_times[name] for name, time in times.items() if "ZQ4712" in name)
    assert f"3.20 to 5.20 s given to {patient} ({getpass.getuser()}, 20" in run_cli("fix", corrected_study).stdout


def test_assign_adds_missed_speech_and_edges_overlap_only_on_request(corrected_study, run_cli):
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    tellapart.fix(corrected_study, recording="ZQ4711", assign=(0.5, 1, patient), jobs=1)
    arguments = ["--recording", "ZQ4711", "--edges", doctor, 4, 3.41, 6, "--allow-overlap", "--jobs", 1]
    assert run_cli("fix", corrected_study, *arguments).returncode == 0
    assert read_speech_spans(corrected_study, "ZQ4711", doctor)[:2].tolist() == [[1, 3.1], [3.41, 6]]
    assert read_speech_spans(corrected_study, "ZQ4711", patient)[:2].tolist() == [[0.5, 1], [5.46, 7.56]]


def test_undo_restores_person_id_of_removed_speaker(corrected_study):
    doctor, _ = read_labels(corrected_study, "ZQ4711")
    original_hashes = hash_outputs(corrected_study)
    tellapart.fix(corrected_study, recording="ZQ4711", reassign=(0, 30, doctor))
    assert len(read_labels(corrected_study, "ZQ4711")) == 1
    tellapart.fix(corrected_study, undo="last")
    assert hash_outputs(corrected_study) == original_hashes


def test_corrections_persist_after_reanalysis_and_check_is_per_analysis(analyzed_study, clip_directory):
    tellapart.fix(analyzed_study, recording="ZQ4711", role=(read_labels(analyzed_study, "ZQ4711")[1], "other"))
    tellapart.fix(analyzed_study, recording="ZQ4711", exclude=(14, 16))
    tellapart.fix(analyzed_study, recording="ZQ4711", checked=True)
    labels = read_labels(analyzed_study, "ZQ4711")

    tellapart.run(clip_directory / "ZQ4711.wav", analyzed_study, speakers=1)
    assert len(read_labels(analyzed_study, "ZQ4711")) == 1
    assert read_column(analyzed_study / "recordings.csv", "checked") == ["0", "0", "0"]
    tellapart.run(clip_directory / "ZQ4711.wav", analyzed_study, speakers=2)

    assert read_labels(analyzed_study, "ZQ4711") == labels and labels[1].startswith("other")
    assert not len(timeline.intersect(read_speech_spans(analyzed_study, "ZQ4711", labels[0]), [(14, 16)]))
    assert read_column(analyzed_study / "recordings.csv", "checked") == ["1", "0", "0"]
    assert read_column(analyzed_study / "recordings.csv", "voices") == ["2", "2", "2"]


def test_accepted_suggestions_become_roles_and_are_not_checked(clip_directory, tmp_path):
    study = tmp_path / "study"
    tellapart.run(clip_directory / "ZQ4711.wav", study, speakers=2, voiceprint="builtin", audio="none", jobs=1)
    suggested_roles = read_column(study / "voices.csv", "suggested_role")
    tellapart.fix(study, accept_suggestions=True, jobs=1)
    assert sorted(suggested_roles) == ["doctor", "patient"]
    assert [row["role"] for row in read_table(study / "voices.csv")] == suggested_roles
    assert read_column(study / "recordings.csv", "checked") == ["0"]


def test_annotation_matches_speakers_by_label_time_or_role(corrected_study, tmp_path):
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    turns = [Turn(start, end, "Speaker B") for start, end in read_speech_spans(corrected_study, "ZQ4711", patient)]
    annotations.write_annotation(tmp_path / "turns.TextGrid", [Turn(1, 2, doctor), Turn(3.5, 5, "Other"), *turns])

    tellapart.fix(corrected_study, recording="ZQ4711", annotation=tmp_path / "turns.TextGrid")

    first, added, last = read_labels(corrected_study, "ZQ4711")
    assert (first, added.partition("_")[0], last) == (doctor, "other", patient)
    assert read_source_spans(corrected_study / "audio" / added / "ZQ4711.csv").tolist() == [[3.5, 5]]
    tellapart.fix(corrected_study, recording="ZQ4711", annotation=tmp_path / "turns.TextGrid", tier="Speaker B")
    assert read_labels(corrected_study, "ZQ4711") == [patient]


def test_label_edited_in_output_rttm_sets_role(corrected_study):
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    rttm_path = corrected_study / "rttm" / "ZQ4711.rttm"
    rttm_path.write_text(rttm_path.read_text().replace("patient_", "other_"))
    tellapart.fix(corrected_study, recording="ZQ4711", annotation=rttm_path, jobs=1)
    assert read_labels(corrected_study, "ZQ4711") == [doctor, patient.replace("patient", "other")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"role": ("patient_001", "other")}, "Nobody"),
        ({"role": (99, "doctor")}, "Nobody"),
        ({"role": ("ZQ4711", "nurse")}, "A role is"),
        ({"merge": ("Okafor", "ZQ4711")}, "both speak in ZQ4711"),
        ({"merge": ("ZQ4711", "ZQ4712")}, "is patient ZQ4711 and .* is patient ZQ4712"),
        ({"detach": "Okafor"}, "--recording"),
        ({"accept_suggestions": True}, "no voice has a suggested role"),
        ({"recording": "ZQ4711", "detach": "ZQ4711"}, "nothing to detach"),
        ({"recording": "ZQ4711", "reassign": (0, 5, "ZQ4712")}, "no voice in ZQ4711"),
        ({"recording": "ZQ4711", "reassign": (0, 0.5, "ZQ4711")}, "changes nothing"),
        ({"recording": "ZQ4711", "reassign": (5.1, 9, "ZQ4711")}, "changes nothing"),
        ({"recording": "ZQ4711", "assign": (6, 7, "ZQ4711")}, "already belongs to patient"),
        ({"recording": "ZQ4711", "exclude": (40, 50)}, "lasts 30.0 s"),
        ({"recording": "ZQ4711", "exclude": (float("nan"), 5)}, "no interval"),
        ({"recording": "ZQ4711", "exclude": (1, 5), "allow_overlap": True}, "applies only to"),
        ({"recording": "ZQ4711", "edges": ("ZQ4711", 1, 0, 2)}, "no turn at 1 s"),
        ({"recording": "ZQ4711", "edges": ("ZQ4711", 6, 5.46, 7.56)}, "already runs"),
        ({"recording": "ZQ4711", "speakers": 3}, "come from an annotation"),
        ({"recording": "ZQ4711", "annotation": []}, "no turns"),
        ({"recording": "ZQ9", "checked": True}, "ZQ9"),
        ({"undo": 99}, "no correction 99"),
        ({}, "one correction at a time"),
    ],
)
def test_invalid_correction_is_refused_and_not_stored(corrected_study, arguments, message):
    with pytest.raises(tellapart.UsageError, match=message):
        tellapart.fix(corrected_study, **arguments)
    assert len(tellapart.corrections(corrected_study)) == 3

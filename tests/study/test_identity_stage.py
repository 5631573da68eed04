"""Role suggestions, the recommended action and user constraints in a stored study."""

import re
import shutil

import pytest

import tellapart
from tellapart.identity.records import SetRole
from tellapart.study import identity_stage, records
from tellapart.study.repository import open_for_writing
from tests.study.study_files import read_column, read_labels, read_table


@pytest.fixture(scope="module")
def single_study_template(clip_directory, tmp_path_factory):
    study = tmp_path_factory.mktemp("single") / "study"
    tellapart.run(clip_directory / "ZQ4711.wav", study, speakers=2, voiceprint="builtin", audio="none", jobs=1)
    return study


@pytest.fixture
def single_study(single_study_template, tmp_path):
    return shutil.copytree(single_study_template, tmp_path / "single")


def test_unknown_voices_have_suggestions_and_summary_names_next_step(single_study, run_cli):
    rows = read_table(single_study / "voices.csv")
    assert [(row["role"], row["suggested_role"]) for row in rows] == [("unknown", "doctor"), ("unknown", "patient")]
    assert all(0.5 < float(row["suggested_probability"]) < 0.97 for row in rows)
    last_line = run_cli("run", "--out", single_study, "--jobs", 1).stdout.splitlines()[-1]
    assert last_line.startswith("Next: confirm who is who in ZQ4711") and "both unknown voices" in last_line


def test_next_step_gives_a_fix_command_that_writes_the_patient_audio(single_study, run_cli):
    next_step = tellapart.run([], single_study, audio="joined", roles="patient", jobs=1).next_step
    assert "--roles writes no audio" in next_step
    *arguments, label = re.search(r"`tellapart fix STUDY (.*) ROLE`", next_step)[1].split()
    [role] = [row["suggested_role"] for row in read_table(single_study / "voices.csv") if row["label"] == label]
    assert run_cli("fix", single_study, *arguments, label, role).returncode == 0
    assert [path.name for path in single_study.glob("audio/*.wav")] == ["patient_002.wav"]


def test_first_speaker_column_assigns_roles(single_study, tmp_path):
    (tmp_path / "manifest.csv").write_text("recording,first speaker\nZQ4711,doctor\n")
    summary = tellapart.run([], single_study, manifest=tmp_path / "manifest.csv", jobs=1)
    assert read_column(single_study / "voices.csv", "role") == ["doctor", "patient"]
    assert read_column(single_study / "voices.csv", "suggested_role") == ["", ""]
    assert summary.next_step is None


def test_patient_enrollment_names_patient_until_removed(single_study, corrected_study, run_cli):
    sample = corrected_study / "audio" / f"{read_labels(corrected_study, 'ZQ4711')[1]}.wav"
    assert run_cli("run", "--out", single_study, "--patient", f"P7={sample}", "--jobs", 1).returncode == 0
    assert read_column(single_study / "voices.csv", "role") == ["doctor", "patient"]
    assert read_column(single_study / "people.csv", "patient") == ["", "P7"]
    tellapart.run([], single_study, doctors={"P7": []}, jobs=1)
    assert read_column(single_study / "voices.csv", "role") == ["doctor", "patient"]
    tellapart.run([], single_study, patients={"P7": []}, jobs=1)
    assert read_column(single_study / "voices.csv", "role") == ["unknown", "unknown"]


@pytest.mark.parametrize("columns", [("role", "patient"), ("task", "monologue")])
def test_manifest_makes_only_speaker_the_patient(corrected_study, tmp_path, columns):
    monologue = corrected_study / "audio" / f"{read_labels(corrected_study, 'ZQ4711')[1]}.wav"
    source, study = shutil.copy(monologue, tmp_path / "alone.wav"), tmp_path / "new"
    (tmp_path / "manifest.csv").write_text("recording,patient id,{}\nalone,P7,{}\n".format(*columns))
    summary = tellapart.run(source, study, manifest=tmp_path / "manifest.csv", voiceprint="builtin", jobs=1)
    assert (list(summary.labels), summary.review) == (["patient_001"], [])


def test_role_correction_decodes_no_diarization(single_study, monkeypatch):
    monkeypatch.delattr(records.Analysis, "decode_diarization")
    with open_for_writing(single_study) as study:
        with study.transaction():
            study.append_correction([SetRole(next(iter(study.get_speakers())), "patient")])
        identity_stage.update_identities(study, study.list_recordings())
        assert [speaker.role for speaker in study.get_speakers().values()] == ["patient", "doctor"]

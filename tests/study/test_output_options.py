"""`run --roles`, `--participants` and `--audio none`."""

import pandas as pd
import pytest

import tellapart
from tellapart import UsageError
from tellapart.study.output_cache import OutputCache
from tests.study.study_files import hash_outputs, list_files, read_labels, read_table


def list_audio_labels(study):
    return {name.split("/")[1].removesuffix(".wav") for name in list_files(study) if name.endswith(".wav")}


def test_roles_option_never_writes_other_speakers_audio(clip_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(OutputCache, "remove_stale_files", lambda *_: None)  # every file that was written stays
    (manifest := tmp_path / "manifest.csv").write_text("recording,first speaker\nZQ4711,doctor\n")
    study, options = tmp_path / "study", {"speakers": 2, "voiceprint": "builtin", "manifest": manifest, "jobs": 1}
    tellapart.run(clip_directory / "ZQ4711.wav", study, roles="patient", audio="joined,visits,timeline", **options)
    audio_names = {name for name, path in list_files(study).items() if path.read_bytes().startswith(b"RIFF")}
    assert audio_names == {"audio/patient_002.wav", "audio/patient_002/ZQ4711.wav", "timeline/patient_002/ZQ4711.wav"}
    assert read_labels(study, "ZQ4711") == ["doctor_001", "patient_002"]


def test_roles_option_follows_corrections_and_can_be_reset(corrected_study):
    all_labels, hashes = list_audio_labels(corrected_study), hash_outputs(corrected_study)
    summary = tellapart.run([], corrected_study, roles=["patient"], jobs=1)
    assert list_audio_labels(corrected_study) == all_labels - {"doctor_001"}
    assert any("Removed 4 audio files" in notice for notice in summary.notices)
    tellapart.fix(corrected_study, role=(2, "other"), jobs=1)
    assert list_audio_labels(corrected_study) == all_labels - {"doctor_001", "patient_002"}
    tellapart.fix(corrected_study, undo="last", jobs=1)
    assert not tellapart.run([], corrected_study, roles="all", jobs=1).notices
    assert hash_outputs(corrected_study) == hashes


def test_audio_none_reports_what_it_removed_and_kept(corrected_study, source_directory):
    tellapart.run(source_directory, corrected_study, jobs=1)
    (source_directory / "ZQ4711.wav").unlink()
    notices = " ".join(tellapart.run([], corrected_study, audio="none", jobs=1).notices)
    assert sum(name.endswith(".wav") for name in list_files(corrected_study)) == 2
    assert "Removed 8 audio files" in notices
    assert "sources are missing" in notices


def test_invalid_role_is_rejected(corrected_study):
    with pytest.raises(UsageError, match="roles must be"):
        tellapart.run([], corrected_study, roles="patients")


def test_participants_are_joined_by_patient_id_and_erased_by_forget(corrected_study, tmp_path):
    participants = pd.DataFrame({"patient_id": ["ZQ4711", "ZQ4712", "ZQ9999"], "diagnosis": ["aphasia", "none", "ALS"]})
    summary = tellapart.run([], corrected_study, participants=participants, jobs=1)
    assert any("ZQ4713" in notice for notice in summary.notices)
    diagnoses = {row["recording"]: row["diagnosis"] for row in read_table(corrected_study / "recordings.csv")}
    assert diagnoses == {"ZQ4711": "aphasia", "ZQ4712": "none", "ZQ4713": ""}
    persons = {row["patient_id"]: row["diagnosis"] for row in read_table(corrected_study / "people.csv")}
    assert persons == diagnoses | {"": ""}
    tellapart.dataset(corrected_study, tmp_path / "out", roles="all", splits="100,0,0", columns=["diagnosis"], jobs=1)
    labels = {(row["role"], row["diagnosis"]) for row in read_table(tmp_path / "out/train/metadata.csv")}
    assert labels == {("doctor", "unknown"), *(("patient", text) for text in ("aphasia", "none", "unknown"))}
    tellapart.forget(corrected_study, "ZQ4711", jobs=1)
    tellapart.run([], corrected_study, participants=participants, jobs=1)
    assert not [name for name, path in list_files(corrected_study).items() if b"aphasia" in path.read_bytes()]


@pytest.mark.parametrize("earlier_file", ["intact", "hard link", "truncated", "not audio"])
def test_new_visit_is_appended_only_to_an_intact_joined_file(earlier_file, corrected_study, tmp_path):
    expected_content = (path := corrected_study / "audio/doctor_001.wav").read_bytes()
    tellapart.fix(corrected_study, recording="ZQ4713", drop=True, jobs=1)
    earlier_content = path.read_bytes()
    if earlier_file == "hard link":
        (tmp_path / "backup.wav").hardlink_to(path)
    elif earlier_file != "intact":
        path.write_bytes(earlier_content[:-1000] if earlier_file == "truncated" else b"text")
    with path.open("rb") as earlier_handle:
        tellapart.fix(corrected_study, undo="last", jobs=1)
        assert path.read_bytes() == expected_content != earlier_content
        assert earlier_file != "intact" or earlier_handle.read() == expected_content
        assert earlier_file != "hard link" or earlier_handle.read() == earlier_content

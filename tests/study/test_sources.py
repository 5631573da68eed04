"""Discovering and naming source files, and tracking them when they move or change."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tellapart
from tellapart.study.sources import assign_recording_names, find_recordings
from tests.study.study_files import (
    get_modification_times,
    hash_outputs,
    list_files,
    read_column,
    read_labels,
    read_table,
)

pytestmark = pytest.mark.usefixtures("shared_worker")


def test_discovery_skips_hidden_files_and_studies(tmp_path):
    expected_names = ["A B.WAV", "clinic/José.m4a", "clinic/门诊.Mp3"]
    ignored_names = [
        "notes.txt",
        "._A B.WAV",
        ".Trash/old.wav",
        "__MACOSX/x.wav",
        "out/study.db",
        "out/audio/doctor_001.wav",
    ]
    for name in expected_names + ignored_names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    discovered = find_recordings([tmp_path, tmp_path / "clinic/../A B.WAV", tmp_path / "typo"])
    assert discovered.paths == [tmp_path / name for name in expected_names]
    assert len(discovered.failures) == 1 and "typo" in discovered.failures[0]


@pytest.mark.parametrize(
    ("paths", "used_names", "names"),
    [
        (["a/José 1.WAV", "a/门诊.m4a", "a/v1.2.wav"], [], ["José 1", "门诊", "v1.2"]),
        (["a/visit.wav", "b/Visit.wav"], [], ["a_visit", "b_Visit"]),
        (["x/a/visit.wav", "y/a/visit.wav"], [], ["x_a_visit", "y_a_visit"]),
        (["a/visit.wav", "a/visit.mp3"], [], ["visit_wav", "visit_mp3"]),
        (["b/visit.wav"], ["VISIT"], ["b_visit"]),
        (["a/v.wav", "b/v.wav", "c/a_v.wav"], [], ["_a_v", "b_v", "a_v"]),
        (["a/CON.wav", "a/nul.1.wav", "a/com1.wav", "a/console.wav"], [], ["CON_", "nul_.1", "com1_", "console"]),
        (["a/why?.wav", "a/end. .wav", "a/" + "é" * 120 + ".wav"], [], ["why_", "end._", "é" * 80]),
        (["a/caf\u00e9.wav", "b/cafe\u0301.wav"], [], ["a_caf\u00e9", "b_cafe\u0301"]),
    ],
)
def test_recording_names_are_unique_and_portable(paths, used_names, names):
    assert assign_recording_names([(Path(path), None) for path in paths], used_names) == names


def get_audio_mtimes(study):
    return {name: time for name, time in get_modification_times(study).items() if name.endswith(".wav")}


def test_moved_and_swapped_sources_are_matched_by_content(corrected_study, source_directory):
    tellapart.run(source_directory, corrected_study)
    before = get_audio_mtimes(corrected_study)
    (source_directory / "ZQ4711.wav").rename(source_directory / "first.wav")
    (source_directory / "ZQ4712.wav").rename(source_directory / "ZQ4711.wav")

    assert tellapart.run(source_directory, corrected_study).statuses == {"done": 3}

    moved_paths = [str(source_directory / name) for name in ("first.wav", "ZQ4711.wav", "ZQ4713.wav")]
    assert read_column(corrected_study / "recordings.csv", "source") == moved_paths
    assert read_column(corrected_study / "recordings.csv", "patient_id") == ["ZQ4711", "ZQ4712", "ZQ4713"]
    assert set(read_column(next(corrected_study.glob("audio/doctor_*.csv")), "source")) == set(moved_paths)
    assert get_audio_mtimes(corrected_study) == before


def test_missing_source_keeps_its_outputs(corrected_study, source_directory):
    tellapart.run(source_directory, corrected_study)
    patient = read_labels(corrected_study, "ZQ4711")[1]
    audio_digest = hash_outputs(corrected_study)[f"audio/{patient}/ZQ4711.wav"]
    (source_directory / "ZQ4711.wav").unlink()

    tellapart.fix(corrected_study, role=(patient, "other"))
    summary = tellapart.run(source_directory, corrected_study, audio="none", speakers=2, jobs=1)

    assert (summary.statuses, summary.failures) == ({"done": 2, "missing": 1}, [])
    assert hash_outputs(corrected_study)[f"audio/{patient.replace('patient', 'other')}/ZQ4711.wav"] == audio_digest
    assert {path.name for path in corrected_study.rglob("*.wav")} == {"ZQ4711.wav"}
    with pytest.raises(tellapart.UsageError, match="missing"):
        tellapart.fix(corrected_study, recording="ZQ4711", exclude=(1, 2))


def test_joined_audio_keeps_visit_without_file_or_source(corrected_study, source_directory):
    tellapart.run(source_directory, corrected_study)
    doctor = read_labels(corrected_study, "ZQ4711")[0]
    visit, _ = soundfile.read(corrected_study / "audio" / doctor / "ZQ4712.wav")
    shutil.rmtree(corrected_study / "audio" / doctor)
    shutil.rmtree(source_directory)

    tellapart.fix(corrected_study, recording="ZQ4711", detach=doctor)

    joined, _ = soundfile.read(corrected_study / "audio" / f"{doctor}.wav")
    assert np.array_equal(joined[100 : len(visit) - 100], visit[100:-100])
    assert set(read_column(corrected_study / "audio" / f"{doctor}.csv", "recording")) == {"ZQ4712", "ZQ4713"}


def test_undo_restores_dropped_recording_without_source(corrected_study, source_directory):
    tellapart.run(source_directory, corrected_study)
    (source_directory / "ZQ4712.wav").unlink()
    tellapart.run(source_directory, corrected_study)
    before = hash_outputs(corrected_study)

    tellapart.fix(corrected_study, recording="ZQ4712", drop=True)
    assert not read_labels(corrected_study, "ZQ4712") and not list(corrected_study.glob("audio/*/ZQ4712.*"))
    tellapart.fix(corrected_study, undo="last")
    assert hash_outputs(corrected_study) == before


def test_manifest_cannot_regroup_missing_files(corrected_study, source_directory, tmp_path):
    tellapart.run(source_directory, corrected_study)
    (source_directory / "ZQ4712.wav").unlink()
    (tmp_path / "parts.csv").write_text("recording,file,part\nA,ZQ4711.wav,1\nA,ZQ4712.wav,2\n")
    before = hash_outputs(corrected_study)
    with pytest.raises(tellapart.UsageError, match="ZQ4712"):
        tellapart.run(source_directory, corrected_study, manifest=tmp_path / "parts.csv")
    assert hash_outputs(corrected_study) == before and len(tellapart.corrections(corrected_study)) == 3


def test_corrupted_source_keeps_its_results(corrected_study, source_directory):
    tellapart.run(source_directory, corrected_study)
    before = get_audio_mtimes(corrected_study)
    (source_directory / "ZQ4711.wav").write_bytes(b"RIFF")
    summary = tellapart.run(source_directory, corrected_study)
    assert summary.statuses == {"failed": 1, "done": 2} and "ZQ4711.wav" in summary.failures[0]
    assert get_audio_mtimes(corrected_study) == before


def test_manifest_groups_tracks_and_parts(clip_directory, tmp_path):
    clip, rate = soundfile.read(clip_directory / "ZQ4711.wav", frames=17 * 16_000)
    is_patient = (np.arange(len(clip)) > 5.2 * rate) & (np.arange(len(clip)) < 13.2 * rate)
    files = {"a1": clip[: 7 * rate], "a2": clip[7 * rate :], "b1": clip * ~is_patient, "b2": clip * is_patient}
    for name, samples in files.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, rate)
    rows = ["recording,file,part,track", "A,a2.wav,2,", "A,a1.wav,1,", "B,b1.wav,,1", "B,b2.wav,,2", "C,c1.wav,1,"]
    (tmp_path / "manifest.csv").write_text("\n".join([*rows, "C,c2.wav,2,"]))
    shutil.copy(clip_directory / "ZQ4712.wav", tmp_path / "c1.wav")
    study = tmp_path / "study"

    summary = tellapart.run(tmp_path, study, manifest=tmp_path / "manifest.csv", speakers=2, audio="visits", jobs=1)

    statuses = [(row["recording"], row["status"], row["seconds"]) for row in read_table(study / "recordings.csv")]
    assert statuses == [("A", "done", "17.0"), ("B", "done", "17.0"), ("C", "failed", "")]
    assert "c2.wav" in summary.failures[0]
    time_maps = {
        name: read_table(path) for name, path in list_files(study).items() if name.endswith(("/A.csv", "/B.csv"))
    }
    source_stems = {name: {Path(row["source"]).stem for row in rows} for name, rows in time_maps.items()}
    assert [source_stems[f"audio/{label}/A.csv"] for label in read_labels(study, "A")] == [{"a1", "a2"}] * 2
    assert [source_stems[f"audio/{label}/B.csv"] for label in read_labels(study, "B")] == [{"b1"}, {"b2"}]

    soundfile.write(tmp_path / "c2.wav", clip[: 2 * rate], rate)
    assert tellapart.run(tmp_path / "c2.wav", study, jobs=1).statuses == {"done": 3}
    assert read_column(study / "recordings.csv", "seconds")[2] == "32.0"


def test_recording_without_manifest_row_is_reported(clip_directory, tmp_path, caplog):
    (manifest := tmp_path / "ids.csv").write_text("file,patient\nZQ4711,P1\nZQ4713,P3\n")
    tellapart.run(clip_directory, tmp_path / "study", manifest=manifest, method="classic", voiceprint="builtin", jobs=1)
    assert "1 recording(s) have no row in the manifest, such as ZQ4712." in caplog.text


def test_manifest_renames_recording_without_recomputing(corrected_study, tmp_path):
    doctor, corrections = read_labels(corrected_study, "ZQ4711")[0], len(tellapart.corrections(corrected_study))
    mtime = get_modification_times(corrected_study)[f"audio/{doctor}/ZQ4711.wav"]
    (tmp_path / "names.csv").write_text("recording,file\nfirst,ZQ4711\nZQ4712,ZQ4712\n")
    tellapart.run([], corrected_study, manifest=tmp_path / "names.csv", jobs=1)
    assert read_column(corrected_study / "recordings.csv", "recording") == ["first", "ZQ4712", "ZQ4713"]
    assert get_modification_times(corrected_study)[f"audio/{doctor}/first.wav"] == mtime
    assert not list(corrected_study.rglob("ZQ4711*")) and len(tellapart.corrections(corrected_study)) == corrections


def test_file_name_may_start_with_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~visit.mp3").touch()
    assert [path.name for path in find_recordings(["~visit.mp3"]).paths] == ["~visit.mp3"]

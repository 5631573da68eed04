"""`run`: from source files to the study directory."""

import os
import stat
import sys

import numpy as np
import pytest
import soundfile

import tellapart
from tellapart import timeline
from tests.study.study_files import (
    get_modification_times,
    hash_outputs,
    list_files,
    read_column,
    read_labels,
    read_source_spans,
    read_speech_spans,
    read_table,
)

FADE_SAMPLES = 80  # samples


def test_run_writes_documented_layout(corrected_study):
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    assert {f"audio/{doctor}.wav", f"audio/{doctor}.csv", f"audio/{patient}/ZQ4711.wav"} < set(
        list_files(corrected_study)
    )
    assert len(list(corrected_study.glob("audio/doctor_*.wav"))) == 1
    assert len(list(corrected_study.glob("audio/patient_*.wav"))) == 3
    assert ",".join(read_table(corrected_study / "recordings.csv")[0]) == (
        "recording,source,status,seconds,voices,quality,review,checked,doctor,patient_id,site"
    )
    assert read_column(corrected_study / "voices.csv", "patient_id") == ["ZQ4711"] * 2 + ["ZQ4712"] * 2 + ["ZQ4713"] * 2
    person_rows = [
        (row["recordings"], row["partners"], row["doctor"], row["patient_id"])
        for row in read_table(corrected_study / "people.csv")
    ]
    assert {("3", "3", "Okafor", ""), ("1", "1", "", "ZQ4712")} < set(person_rows)


def test_time_maps_point_to_identical_source_samples(corrected_study):
    time_maps = list(corrected_study.glob("audio/**/*.csv"))
    assert len(time_maps) == 10
    for time_map in time_maps:
        audio, rate = soundfile.read(time_map.with_suffix(".wav"))
        for row in read_table(time_map):
            output_start, start, end = (
                round(float(row[column_name]) * rate) for column_name in ("start", "source_start", "source_end")
            )
            source, _ = soundfile.read(row["source"], start=start + FADE_SAMPLES, stop=end - FADE_SAMPLES)
            assert np.allclose(
                audio[output_start + FADE_SAMPLES : output_start + end - start - FADE_SAMPLES], source, atol=2e-3
            )
        assert output_start + end - start == len(audio)


def test_overlap_is_dropped_unless_requested(corrected_study):
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    overlap_spans = timeline.intersect(
        read_speech_spans(corrected_study, "ZQ4711", doctor), read_speech_spans(corrected_study, "ZQ4711", patient)
    )
    assert timeline.sum_durations(overlap_spans) == pytest.approx(0.4)
    assert not len(
        timeline.intersect(read_source_spans(corrected_study / "audio" / patient / "ZQ4711.csv"), overlap_spans)
    )

    tellapart.run([], corrected_study, overlap="keep", audio="visits,timeline", jobs=1)

    assert read_source_spans(corrected_study / "audio" / patient / "ZQ4711.csv") == pytest.approx(
        read_speech_spans(corrected_study, "ZQ4711", patient)
    )
    assert not list(corrected_study.glob("audio/*.wav"))
    audio, rate = soundfile.read(corrected_study / "timeline" / patient / "ZQ4711.wav")
    speech_mask = timeline.spans_to_mask(read_speech_spans(corrected_study, "ZQ4711", patient), len(audio), rate)
    assert len(audio) == 30 * rate and audio[speech_mask].any() and not audio[~speech_mask].any()


def test_outputs_are_identical_for_any_job_count(analyzed_study, clip_directory, tmp_path):
    second_study = tmp_path / "again"
    tellapart.run(
        clip_directory,
        second_study,
        speakers=2,
        voiceprint="builtin",
        manifest=clip_directory.parent / "manifest.csv",
        jobs=3,
    )
    assert hash_outputs(second_study) == hash_outputs(analyzed_study)
    assert (second_study / "study.db").read_bytes() == (analyzed_study / "study.db").read_bytes()


def test_rerun_without_changes_does_no_work(analyzed_study, clip_directory):
    before, steps = get_modification_times(analyzed_study), []
    summary = tellapart.run(clip_directory, analyzed_study, progress=lambda step, *_: steps.append(step))
    assert (get_modification_times(analyzed_study), steps, summary.changed, summary.statuses) == (
        before,
        [],
        [],
        {"done": 3},
    )


def test_new_visit_is_appended_and_other_outputs_are_not_rewritten(clip_directory, tmp_path):
    first, second, third = sorted(clip_directory.iterdir())
    study, manifest = tmp_path / "study", clip_directory.parent / "manifest.csv"
    tellapart.run([first, second], study, speakers=2, voiceprint="builtin", manifest=manifest, jobs=1)
    doctor = read_labels(study, first.stem)[0]
    joined_path, previous_times = study / f"audio/{doctor}.wav", get_modification_times(study)
    previous_inode = joined_path.stat().st_ino

    tellapart.run(third, study, jobs=1)

    times = get_modification_times(study)
    rewritten = {name for name, time in previous_times.items() if times[name] != time}
    assert rewritten == {"recordings.csv", "voices.csv", "people.csv", f"audio/{doctor}.wav", f"audio/{doctor}.csv"}
    assert joined_path.stat().st_ino == previous_inode
    visits = [soundfile.read(study / "audio" / doctor / path.name)[0] for path in (first, second, third)]
    assert np.array_equal(soundfile.read(joined_path)[0], np.concatenate(visits))


def test_rerun_restores_deleted_outputs(analyzed_study):
    before = hash_outputs(analyzed_study)
    for path in [
        *analyzed_study.glob("audio/*/ZQ4711.*"),
        *analyzed_study.glob("audio/*.wav"),
        analyzed_study / "people.csv",
    ]:
        path.unlink()
    tellapart.run([], analyzed_study, jobs=1)
    assert hash_outputs(analyzed_study) == before


def test_later_run_uses_stored_options_and_manifest(clip_directory, tmp_path):
    study, manifest = tmp_path / "study", clip_directory.parent / "manifest.csv"
    tellapart.run(clip_directory / "ZQ4713.wav", study, speakers=2, audio="none", manifest=manifest)
    serials, turns = (
        read_column(study / "voices.csv", "person"),
        read_speech_spans(study, "ZQ4713", read_labels(study, "ZQ4713")[0]),
    )

    (tmp_path / "other.csv").write_text("recording,patient_id\nZQ4712.wav,revised\n")
    tellapart.run([], study, manifest=tmp_path / "other.csv")

    tellapart.run([clip_directory / "ZQ4711.wav", clip_directory / "ZQ4712.wav"], study, jobs=1)
    tellapart.run([], study)

    assert read_column(study / "recordings.csv", "patient_id") == ["ZQ4713", "ZQ4711", "revised"]
    assert read_column(study / "voices.csv", "person")[:2] == serials
    assert np.array_equal(read_speech_spans(study, "ZQ4713", read_labels(study, "ZQ4713")[0]), turns)
    assert not [name for name, path in list_files(study).items() if path.read_bytes().startswith(b"RIFF")]


def test_enrollment_persists_until_removed(clip_directory, corrected_study, tmp_path):
    sample, study = corrected_study / "audio" / f"{read_labels(corrected_study, 'ZQ4711')[0]}.wav", tmp_path / "new"
    tellapart.run(clip_directory / "ZQ4711.wav", study, speakers=2, audio="none", doctors={"Lee": sample})
    sample.unlink()
    tellapart.run(clip_directory / "ZQ4712.wav", study)
    assert ("2", "Lee") in [(row["recordings"], row["doctor"]) for row in read_table(study / "people.csv")]
    assert read_column(study / "voices.csv", "role") == ["doctor", "patient"] * 2
    tellapart.run([], study, doctors={"Lee": []})
    assert b"Lee" not in (study / "people.csv").read_bytes() + (study / "voices.csv").read_bytes()


def test_relink_keeps_serials_and_corrections(corrected_study, campplus_path):
    before, corrections = read_column(corrected_study / "voices.csv", "label"), tellapart.corrections(corrected_study)
    with pytest.raises(tellapart.UsageError, match="relink"):
        tellapart.run([], corrected_study, voiceprint=campplus_path)
    steps = set()
    tellapart.relink(corrected_study, campplus_path, jobs=1, progress=lambda step, *_: steps.add(step))
    assert steps == {"Updating"}
    assert (read_column(corrected_study / "voices.csv", "label"), tellapart.corrections(corrected_study)) == (
        before,
        corrections,
    )
    assert not tellapart.run([], corrected_study, voiceprint=campplus_path).changed


def test_classic_method_needs_no_download(clip_directory, run_cli, tmp_path):
    offline_environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    neural_result = run_cli("run", clip_directory, "--out", tmp_path / "study", env=offline_environment)
    assert neural_result.returncode == 1 and "--method classic" in neural_result.stderr
    assert not (tmp_path / "study").exists()

    result = run_cli(
        "run",
        clip_directory,
        "--out",
        tmp_path / "study",
        "--method",
        "classic",
        "--identity",
        "paper",
        env=offline_environment,
    )
    assert result.returncode == 0, result.stderr
    assert len(list(tmp_path.glob("study/audio/doctor_*.wav"))) == 1


def test_decode_failure_is_isolated_and_reported(analyzed_study, source_directory, run_cli):
    (source_directory / "broken.mp3").write_bytes(b"not audio at all")
    result = run_cli("run", source_directory, "--out", analyzed_study)
    assert result.returncode == 1 and "broken.mp3" in result.stderr and "Traceback" not in result.stderr
    assert read_column(analyzed_study / "recordings.csv", "status") == ["done", "done", "done", "failed"]
    assert "broken.mp3" in read_column(analyzed_study / "recordings.csv", "review")[3]

    (source_directory / "broken.mp3").unlink()
    assert tellapart.run(source_directory, analyzed_study).statuses == {"done": 3}


@pytest.mark.parametrize(
    "options",
    [{"audio": "none,joined"}, {"speakers": "4-2"}, {"method": "best"}, {"jobs": 0}, {"doctors": {"Lee": "gone.wav"}}],
)
def test_invalid_options_create_no_study(clip_directory, tmp_path, options):
    with pytest.raises(tellapart.UsageError):
        tellapart.run(clip_directory, tmp_path / "study", **options)
    assert not (tmp_path / "study").exists()


def test_run_refuses_nonempty_directory(clip_directory, run_cli, tmp_path):
    (tmp_path / "thesis.docx").touch()
    result = run_cli("run", clip_directory, "--out", tmp_path)
    assert result.returncode == 2 and "not a study" in result.stderr
    assert list(list_files(tmp_path)) == ["thesis.docx"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_study_is_readable_by_owner_only(analyzed_study_template):
    modes = {
        stat.S_IMODE(path.stat().st_mode) for path in (analyzed_study_template, *analyzed_study_template.rglob("*"))
    }
    assert modes == {0o600, 0o700}


AUDIT_HOOK_SOURCE = """
import os, sys
def log_event(event):
    with open(os.environ["EVENT_LOG"], "a") as file:
        print(event, file=file)
log_event("started")
NETWORK_EVENTS = ("socket.connect", "socket.getaddrinfo", "socket.sendto")
sys.addaudithook(lambda event, _: event in NETWORK_EVENTS and log_event(event))
"""


def test_run_opens_no_connection_and_writes_only_to_study(analyzed_study_template, clip_directory, run_cli, tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    (home := tmp_path / "home").mkdir()
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK_SOURCE)
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("CI", "ORT_", "XDG_", "HF_"))
    }
    home_variables = dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA", "TMPDIR", "TEMP"), str(home))
    audit_variables = {"PYTHONPATH": str(tmp_path), "EVENT_LOG": str(tmp_path / "events"), "HF_HUB_CACHE": HF_HUB_CACHE}

    result = run_cli(
        "run",
        clip_directory / "ZQ4711.wav",
        "--out",
        tmp_path / "new",
        "--jobs",
        1,
        env=environment | home_variables | audit_variables,
        cwd=home,
    )

    assert result.returncode == 0, result.stderr
    assert (tmp_path / "events").read_text().split() == ["started", "started"]
    assert not list(home.iterdir())

"""`forget` removes all data about a person, and no later run restores it."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
import soundfile

import tellapart
from tellapart import timeline
from tellapart.audio.mixdown import read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.records import SAMPLE_RATE, Track
from tellapart.study.repository import open_for_reading, open_for_writing
from tests.study.study_files import (
    find_files_containing,
    hash_outputs,
    list_files,
    read_column,
    read_labels,
    read_source_spans,
    read_speech_spans,
    read_table,
)

pytestmark = pytest.mark.usefixtures("shared_worker")


def read_embedding_bytes(study, label):
    with open_for_reading(study) as repository:
        speaker_keys = [key for key, record in repository.get_speakers().items() if record.label == label]
        return [repository.get_embeddings(key)[speaker].vector.tobytes()[:32] for key, speaker in speaker_keys]


def test_erased_patient_stays_absent_after_rerun(corrected_study, source_directory, clip_directory):
    manifest = clip_directory.parent / "manifest.csv"
    tellapart.run(source_directory, corrected_study, overlap="keep", audio="joined,visits,timeline", jobs=1)
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    patient_spans, doctor_spans = (
        read_speech_spans(corrected_study, "ZQ4711", patient),
        read_speech_spans(corrected_study, "ZQ4711", doctor),
    )
    identifiers = b"ZQ4711", patient.encode(), *read_embedding_bytes(corrected_study, patient)
    assert all("study.db" in find_files_containing(corrected_study, secret) for secret in identifiers[::2])

    plan = tellapart.forget(corrected_study, "zq4711", jobs=1)

    assert plan.sources == [source_directory / "ZQ4711.wav", clip_directory / "ZQ4711.wav"] and plan.sources[0].exists()
    assert find_files_containing(corrected_study, *identifiers) == []
    assert read_labels(corrected_study, "withheld_001") == [doctor]
    time_map = corrected_study / "audio" / doctor / "withheld_001.csv"
    assert read_source_spans(time_map) == pytest.approx(timeline.subtract(doctor_spans, patient_spans))
    assert soundfile.info(time_map.with_suffix(".wav")).duration == pytest.approx(
        timeline.sum_durations(read_source_spans(time_map))
    )
    audio, rate = soundfile.read(corrected_study / "timeline" / doctor / "withheld_001.wav")
    assert audio.any() and not audio[timeline.spans_to_mask(patient_spans, len(audio), rate)].any()

    after = hash_outputs(corrected_study)
    tellapart.run(source_directory, corrected_study, manifest=manifest)
    assert (find_files_containing(corrected_study, *identifiers), hash_outputs(corrected_study)) == ([], after)
    plan.sources[0].unlink()
    tellapart.run(source_directory, corrected_study, manifest=manifest)
    assert (find_files_containing(corrected_study, *identifiers), hash_outputs(corrected_study)) == ([], after)


def test_erasing_doctor_removes_enrollment_and_keeps_patients(corrected_study, clip_directory, tmp_path):
    doctor = read_labels(corrected_study, "ZQ4711")[0]
    sample = (corrected_study / "audio" / f"{doctor}.wav").rename(tmp_path / "Okafor.wav")
    tellapart.run([], corrected_study, doctors={"Okafor": sample}, jobs=1)
    identifiers = b"Okafor", *read_embedding_bytes(corrected_study, doctor)
    patient_digests = {
        name: digest
        for name, digest in hash_outputs(corrected_study).items()
        if name.count("/") == 1 and "patient" in name
    }

    assert sample in tellapart.forget(corrected_study, doctor).sources
    tellapart.run(
        clip_directory, corrected_study, doctors={"Okafor": sample}, manifest=clip_directory.parent / "manifest.csv"
    )

    assert find_files_containing(corrected_study, *identifiers) == []
    assert read_column(corrected_study / "voices.csv", "patient_id") == ["ZQ4711", "ZQ4712", "ZQ4713"]
    assert [
        hash_outputs(corrected_study)[name] == digest for name, digest in patient_digests.items() if "wav" in name
    ] == [True] * 3


def test_enrollment_file_never_becomes_recording(corrected_study, source_directory, tmp_path):
    doctor = read_labels(corrected_study, "ZQ4711")[0]
    sample = (corrected_study / "audio" / f"{doctor}.wav").rename(source_directory / "Okafor.wav")
    assert tellapart.run(source_directory, corrected_study, doctors={"Okafor": sample}, jobs=1).statuses == {"done": 3}
    moved = source_directory.rename(tmp_path / "moved")
    assert tellapart.run(moved, corrected_study, jobs=1).statuses == {"done": 3}
    tellapart.forget(corrected_study, doctor, jobs=1)
    assert tellapart.run(moved, corrected_study, jobs=1).statuses == {"withheld": 3}
    assert find_files_containing(corrected_study, b"Okafor") == []


def test_enrollment_is_erased_under_any_name(corrected_study, tmp_path):
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    sample = (corrected_study / "audio" / f"{doctor}.wav").rename(tmp_path / "sample.wav")
    tellapart.run([], corrected_study, doctors={"Chidinma": sample}, jobs=1)
    assert sample not in tellapart.forget(corrected_study, patient, confirm=lambda _: False).sources
    assert sample in tellapart.forget(corrected_study, "Okafor", jobs=1).sources
    assert find_files_containing(corrected_study, b"Chidinma") == []


def test_forget_previews_and_asks_for_confirmation(corrected_study, run_cli):
    doctor, patient = read_labels(corrected_study, "ZQ4712")
    tellapart.fix(corrected_study, recording="ZQ4712", reassign=(0, 3, "new"))
    tellapart.fix(corrected_study, recording="ZQ4712", role=(read_labels(corrected_study, "ZQ4712")[0], "unknown"))
    unknown_label = read_labels(corrected_study, "ZQ4712")[0]
    before = hash_outputs(corrected_study)

    declined = run_cli("forget", corrected_study, "ZQ4712", input="n\n")
    assert declined.returncode == 1 and hash_outputs(corrected_study) == before
    assert f"ZQ4712: {patient}" in declined.stdout and f"  {unknown_label}: " in declined.stdout

    confirmed = run_cli("forget", corrected_study, "ZQ4712", "--also", unknown_label, input="y\n")
    assert confirmed.returncode == 0 and "ZQ4712.wav" in confirmed.stdout
    assert read_labels(corrected_study, "withheld_002") == [doctor]


def test_one_reference_in_also_is_not_split_into_characters(corrected_study):
    plan = tellapart.forget(corrected_study, "ZQ4711", also="ZQ4712", confirm=lambda _: False, jobs=1)
    assert plan.patients == {"ZQ4711", "ZQ4712"}
    with pytest.raises(tellapart.UsageError, match="'12'"):
        tellapart.forget(corrected_study, "ZQ4711", also="12", jobs=1)


def test_id_erases_failed_recordings_and_pending_rows(corrected_study, tmp_path):
    (tmp_path / "ZQ4713_b.wav").write_bytes(b"RIFF")
    (tmp_path / "more.csv").write_text("recording,patient_id\nZQ4713_b,ZQ4713\nZQ4713_c,ZQ4713\n")
    assert tellapart.run(tmp_path / "ZQ4713_b.wav", corrected_study, manifest=tmp_path / "more.csv").failures
    tellapart.forget(corrected_study, "ZQ4713")
    assert not tellapart.run(tmp_path / "ZQ4713_b.wav", corrected_study).failures
    assert find_files_containing(corrected_study, b"ZQ4713") == []


def test_id_is_matched_in_paths_without_manifest_ids(corrected_study, tmp_path):
    (tmp_path / "no ids.csv").write_text("recording,site\nZQ4711,a\nZQ4712,b\nZQ4713,c\n")
    (tmp_path / "ZQ4712").mkdir()
    (tmp_path / "ZQ4712" / "second.wav").write_bytes(b"RIFF")
    tellapart.run(tmp_path / "ZQ4712", corrected_study, manifest=tmp_path / "no ids.csv", jobs=1)
    with pytest.raises(tellapart.UsageError, match="Nobody"):
        tellapart.forget(corrected_study, "ZQ471")
    with pytest.raises(tellapart.UsageError, match="Give a serial"):
        tellapart.forget(corrected_study, "site77")

    tellapart.forget(corrected_study, "ZQ4712", jobs=1)

    assert read_column(corrected_study / "recordings.csv", "status") == ["done", "withheld", "done", "withheld"]
    assert find_files_containing(corrected_study, b"ZQ4712") == []


def test_ambiguous_serial_or_id_is_refused(corrected_study, tmp_path):
    (tmp_path / "numbers.csv").write_text("recording,patient_id\nZQ4713,001\n")
    tellapart.run([], corrected_study, manifest=tmp_path / "numbers.csv")
    with pytest.raises(tellapart.UsageError, match="serial:1 or id:001"):
        tellapart.forget(corrected_study, "001")
    plan = tellapart.forget(corrected_study, "id:001", confirm=lambda _: False)
    assert ([recording.name for recording in plan.recordings], plan.summary) == (["ZQ4713"], None)
    assert {row["status"] for row in read_table(corrected_study / "recordings.csv")} == {"done"}


def test_id_shared_by_doctor_and_patient_is_refused(corrected_study, tmp_path):
    (tmp_path / "numbers.csv").write_text("recording,rater,participant\nZQ4711,12,11\nZQ4712,12,12\nZQ4713,12,13\n")
    tellapart.run([], corrected_study, manifest=tmp_path / "numbers.csv", jobs=1)
    with pytest.raises(tellapart.UsageError, match=", ".join(read_labels(corrected_study, "ZQ4712"))):
        tellapart.forget(corrected_study, "id:12", jobs=1)


def test_manifest_cells_are_erased_by_column(corrected_study, tmp_path):
    rows = [f"ZQ471{number},1,1,Okafor,{number}" for number in (1, 2, 3)]
    (tmp_path / "numbers.csv").write_text("\n".join(["recording,visit,doctor id,doctor name,patient_id", *rows]))
    tellapart.run([], corrected_study, manifest=tmp_path / "numbers.csv", jobs=1)
    doctor, patient = read_labels(corrected_study, "ZQ4711")
    assert list(read_table(corrected_study / "people.csv")[0])[-2:] == ["doctor id", "patient_id"]

    def read_manifest_cells():
        return [",".join(list(row.values())[-4:]) for row in read_table(corrected_study / "recordings.csv")]

    tellapart.forget(corrected_study, patient, jobs=1)
    assert read_manifest_cells() == [",1,Okafor,", "1,1,Okafor,2", "1,1,Okafor,3"]
    tellapart.forget(corrected_study, doctor, jobs=1)
    assert read_manifest_cells() == [",,,", "1,,,2", "1,,,3"]
    assert find_files_containing(corrected_study, b"Okafor") == []


def test_dropped_recording_without_source_is_erased(corrected_study, source_directory, tmp_path):
    (tmp_path / "no ids.csv").write_text("recording,site\nZQ4711,a\nZQ4712,b\nZQ4713,c\n")
    tellapart.run(source_directory, corrected_study, manifest=tmp_path / "no ids.csv", jobs=1)
    tellapart.fix(
        corrected_study,
        merge=(read_labels(corrected_study, "ZQ4711")[1], read_labels(corrected_study, "ZQ4712")[1]),
        jobs=1,
    )
    patient = read_labels(corrected_study, "ZQ4711")[1]
    identifiers = b"ZQ4712", *read_embedding_bytes(corrected_study, patient)
    (source_directory / "ZQ4712.wav").unlink()
    tellapart.fix(corrected_study, recording="ZQ4712", drop=True, jobs=1)
    assert any(name.startswith(".work") for name in list_files(corrected_study))

    plan = tellapart.forget(corrected_study, patient, jobs=1)

    assert [path.name for path in plan.sources if path.parent == source_directory] == ["ZQ4711.wav", "ZQ4712.wav"]
    assert read_column(corrected_study / "recordings.csv", "status") == ["withheld", "withheld", "done"]
    assert read_column(corrected_study / "recordings.csv", "site") == ["", "", "c"]
    assert find_files_containing(corrected_study, *identifiers) == [] and not (corrected_study / ".work").exists()


def test_modified_and_reencoded_copies_stay_withheld(corrected_study, source_directory, caplog):
    tellapart.run(source_directory, corrected_study, jobs=1)
    path = source_directory / "ZQ4711.wav"
    samples, rate = soundfile.read(path)
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        file.title = "a tag"
        file.write(samples)
    assert tellapart.forget(corrected_study, "ZQ4711", jobs=1).sources[0] == path
    outputs = hash_outputs(corrected_study)
    path.rename(source_directory / "tagged.wav")
    soundfile.write(source_directory / "trimmed.ogg", samples[3 * rate :], rate)

    assert tellapart.run(source_directory, corrected_study, jobs=1).statuses == {"done": 2, "withheld": 1}

    assert hash_outputs(corrected_study) == outputs and "2 file(s) are withheld" in caplog.text


def test_copy_with_passages_cut_out_is_withheld(example_directory, tmp_path):
    source, study = example_directory / "audio/visit1.opus", tmp_path / "study"
    tellapart.run(source, study, speakers=2, voiceprint="builtin", audio="none", jobs=1)
    tellapart.forget(study, 2, jobs=1)
    samples = read_mono([Track(source)])
    is_cut = timeline.spans_to_mask([(20, 22), (42, 45)], len(samples), SAMPLE_RATE)
    soundfile.write(copy_path := tmp_path / "redacted.wav", samples[~is_cut], SAMPLE_RATE)

    assert tellapart.run(copy_path, study, jobs=1).statuses == {"withheld": 1}


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_erasure_of_format_1_withholds_a_trimmed_copy(corrected_study, clip_directory, tmp_path, suffix):
    tellapart.forget(corrected_study, "ZQ4711", jobs=1)
    with closing(sqlite3.connect(corrected_study / "study.db")) as connection, connection:
        connection.execute("DELETE FROM fingerprints WHERE recording = 1")  # format 1 stored none
    samples, rate = soundfile.read(clip_directory / "ZQ4711.wav", dtype="int16")
    soundfile.write(trimmed_path := tmp_path / "trimmed.wav", samples[4 * rate :], rate)
    soundfile.write(complete_path := tmp_path / f"complete{suffix}", samples, rate)

    for paths in ([trimmed_path, complete_path], [trimmed_path]):
        assert tellapart.run(paths, corrected_study, jobs=1).statuses == {"done": 2, "withheld": 1}


def test_unmatched_enrollment_is_erased_and_its_copy_withheld(corrected_study, example_directory, tmp_path, caplog):
    samples, rate = read_mono([Track(example_directory / "audio/visit1.opus")]), SAMPLE_RATE
    turns = read_annotation(example_directory / "reference/visit1.rttm")
    spans = [(turn.start, turn.end) for turn in turns if turn.speaker.startswith("patient") and turn.start > 30]
    samples = samples[timeline.spans_to_mask(spans, len(samples), rate)]
    tellapart.fix(corrected_study, recording="ZQ4711", drop=True, jobs=1)
    soundfile.write(sample_path := tmp_path / "sample.wav", samples, rate)
    tellapart.run([], corrected_study, patients={"XK9001": sample_path}, jobs=1)
    assert find_files_containing(corrected_study, b"XK9001") == ["study.db"]

    plan = tellapart.forget(corrected_study, "XK9001", jobs=1)

    assert plan.sources == [sample_path] and find_files_containing(corrected_study, b"XK9001") == []
    soundfile.write(copy_path := tmp_path / "copy.ogg", samples[rate:], rate)
    assert tellapart.run(copy_path, corrected_study, jobs=1).statuses == {"done": 3}
    assert "1 file(s) are withheld" in caplog.text


def test_new_recording_with_erased_id_is_withheld(corrected_study, clip_directory, tmp_path, caplog):
    tellapart.forget(corrected_study, "ZQ4711", jobs=1)
    samples, rate = soundfile.read(clip_directory / "ZQ4711.wav")
    (directory := tmp_path / "later").mkdir()
    soundfile.write(directory / "listed.wav", samples[::-1], rate)
    soundfile.write(directory / "2025_zq4711_b.wav", samples[::-2], rate)
    (manifest := tmp_path / "later.csv").write_text("recording,patient_id\nlisted,ZQ4711\n")

    for options in ({"manifest": manifest}, {}):
        assert tellapart.run(directory, corrected_study, **options, jobs=1).statuses == {"done": 2, "withheld": 1}

    assert caplog.text.count("2 file(s) are withheld") == 2 and find_files_containing(corrected_study, b"ZQ4711") == []


def test_sources_are_listed_by_content(corrected_study, source_directory, clip_directory):
    shutil.copy(source_directory / "ZQ4711.wav", source_directory / "backup.wav")
    tellapart.run(source_directory, corrected_study, jobs=1)
    shutil.copy(source_directory / "ZQ4712.wav", source_directory / "ZQ4711.wav")

    plan = tellapart.forget(corrected_study, "ZQ4711", confirm=lambda _: False, jobs=1)

    assert set(plan.sources) == {clip_directory / "ZQ4711.wav", source_directory / "backup.wav"}


def test_foreign_files_are_listed_with_exit_status_1(corrected_study, run_cli):
    patient = read_labels(corrected_study, "ZQ4711")[1]
    shutil.copy(corrected_study / "audio" / f"{patient}.wav", corrected_study / "audio" / "a2 (1).wav")
    shutil.copy(corrected_study / "study.db", corrected_study / "study (conflicted copy).db")
    (corrected_study / ".work" / "@eaDir" / "thumbnails").mkdir(parents=True)

    result = run_cli("forget", corrected_study, "ZQ4711", "--yes", "--jobs", 1)

    assert result.returncode == 1 and "Forgotten" not in result.stdout
    assert "a2 (1).wav" in result.stderr and "study (conflicted copy).db" in result.stderr
    assert find_files_containing(corrected_study, b"ZQ4711", patient.encode()) == ["study (conflicted copy).db"]


def test_erasure_does_not_mark_speakers_checked(analyzed_study):
    rows = [row for row in read_table(analyzed_study / "voices.csv") if row["role"] == "doctor"]
    tellapart.forget(analyzed_study, "ZQ4711", jobs=1)
    [row] = (row for row in read_table(analyzed_study / "voices.csv") if row["recording"] == "withheld_001")
    assert row["label"] == rows[0]["label"] and float(row["confidence"]) < 1 and "hand" not in row["evidence"]
    assert set(read_column(analyzed_study / "recordings.csv", "checked")) == {"0"}


@pytest.mark.parametrize("is_declined", [False, True])
def test_unchecked_role_takes_unidentified_voices_along(analyzed_study, tmp_path, run_cli, is_declined):
    (manifest := tmp_path / "ids.csv").write_text("recording,patient_id\nZQ4711,P1\nZQ4712,P2\nZQ4713,P3\n")
    tellapart.run([], analyzed_study, manifest=manifest, jobs=1)
    doctor = read_labels(analyzed_study, "ZQ4711")[0]

    if is_declined:
        tellapart.forget(analyzed_study, "P1", is_same=lambda candidate: candidate.label != doctor, jobs=1)
    else:
        assert "role inferred, not checked" in run_cli("forget", analyzed_study, "P1", "--yes", "--jobs", 1).stdout

    assert read_labels(analyzed_study, "withheld_001") == [doctor] * is_declined
    assert read_labels(analyzed_study, "ZQ4712")[0] == read_labels(analyzed_study, "ZQ4713")[0] == doctor


def test_ids_that_differ_in_case_are_two_patients(corrected_study, tmp_path):
    for row in ("ZQ4711,aB3x", "ZQ4712,Ab3X"):
        (manifest := tmp_path / "ids.csv").write_text(f"recording,patient_id\n{row}\n")
        tellapart.run([], corrected_study, manifest=manifest, jobs=1)
    with pytest.raises(tellapart.UsageError, match="Ab3X or aB3x"):
        tellapart.forget(corrected_study, "ab3x", jobs=1)
    assert [recording.name for recording in tellapart.forget(corrected_study, "Ab3X", jobs=1).recordings] == ["ZQ4712"]


@pytest.mark.parametrize("is_linked_by_voice", [False, True])
def test_doctor_name_alone_does_not_identify_a_voice(analyzed_study, is_linked_by_voice):
    doctor, patient = read_labels(analyzed_study, "ZQ4711")
    with open_for_writing(analyzed_study) as study, study.transaction():
        speakers = study.get_speakers()
        links = {key: index for index, key in enumerate(speakers)}
        links |= {key: -1 for key in speakers if is_linked_by_voice and speakers[key].label == doctor}
        study.save_link_state(replace(study.get_link_state(), links=links))

    plan = tellapart.forget(analyzed_study, "ZQ4711", confirm=lambda _: False, jobs=1)

    assert {speaker.label for speaker in plan.speakers.values()} == {patient, patient if is_linked_by_voice else doctor}


def test_forget_prints_the_exported_pseudonyms_also_after_a_merge(corrected_study, tmp_path, run_cli):
    tellapart.dataset(corrected_study, tmp_path / "corpus", jobs=1)
    pseudonyms = {row["person"]: row["pseudonym"] for row in read_table(corrected_study / "pseudonyms.csv")}
    labels = [read_labels(corrected_study, name)[1] for name in ("ZQ4711", "ZQ4712")]
    (tmp_path / "manifest.csv").write_text("recording,doctor,patient id\nZQ4712,Okafor,ZQ4711\n")
    tellapart.run([], corrected_study, manifest=tmp_path / "manifest.csv", jobs=1)
    assert read_labels(corrected_study, "ZQ4712")[1] == labels[0]
    output = run_cli("forget", corrected_study, labels[0], "--yes", "--jobs", 1).stdout
    expected = {str(int(label.partition("_")[2])) for label in labels}
    assert {person_id for person_id, pseudonym in pseudonyms.items() if pseudonym in output} == expected

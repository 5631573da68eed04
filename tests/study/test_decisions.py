"""The decision log, and what is derived from it: serials, pseudonyms and pending work."""

import sqlite3
from contextlib import closing

import pytest

import tellapart
from tellapart.study import pipeline
from tests.study.study_files import hash_outputs, read_labels, read_table

pytestmark = pytest.mark.usefixtures("shared_worker")


def read_patient_labels(study):
    return [read_labels(study, name)[1] for name in ("ZQ4711", "ZQ4712", "ZQ4713")]


def set_patient_ids(study, *patient_ids):
    rows = [f"ZQ471{number},Okafor,{patient_id}" for number, patient_id in enumerate(patient_ids, 1)]
    (manifest := study.parent / "ids.csv").write_text("\n".join(["recording,doctor,patient_id", *rows]))
    tellapart.run([], study, manifest=manifest, jobs=1)


def test_merge_detach_and_undo_pass_no_serial_to_another_person(corrected_study, tmp_path):
    set_patient_ids(corrected_study, "", "", "")
    tellapart.share(corrected_study, tmp_path / "export", jobs=1)
    labels, outputs = read_patient_labels(corrected_study), hash_outputs(corrected_study)

    tellapart.fix(corrected_study, merge=(labels[0], labels[1]), jobs=1)
    merged_outputs = hash_outputs(corrected_study)
    tellapart.fix(corrected_study, recording="ZQ4711", detach=labels[0], jobs=1)
    assert read_patient_labels(corrected_study) == labels

    for expected in (merged_outputs, outputs):
        tellapart.fix(corrected_study, undo="last", jobs=1)
        assert hash_outputs(corrected_study) == expected


def test_detach_keeps_person_id_on_remaining_speakers(corrected_study):
    doctor, outputs = read_labels(corrected_study, "ZQ4711")[0], hash_outputs(corrected_study)
    tellapart.fix(corrected_study, recording="ZQ4711", detach=doctor, jobs=1)
    assert read_labels(corrected_study, "ZQ4711")[0] != doctor == read_labels(corrected_study, "ZQ4712")[0]
    tellapart.fix(corrected_study, undo="last", jobs=1)
    assert hash_outputs(corrected_study) == outputs


def test_undo_of_speaker_count_restores_every_byte(analyzed_study):
    outputs = hash_outputs(analyzed_study)
    tellapart.fix(analyzed_study, recording="ZQ4712", speakers=1, jobs=1)
    assert len(read_labels(analyzed_study, "ZQ4712")) == 1
    tellapart.fix(analyzed_study, undo="last", jobs=1)
    assert hash_outputs(analyzed_study) == outputs


@pytest.mark.parametrize("removed", ["ZQ4711", "ZQ4712"])
def test_merge_persists_after_manifest_linked_speaker_is_removed(corrected_study, removed):
    set_patient_ids(corrected_study, "P1", "P1", "")
    first, _, third = read_patient_labels(corrected_study)
    tellapart.fix(corrected_study, merge=(first, third), jobs=1)

    tellapart.fix(corrected_study, recording=removed, drop=True, jobs=1)

    assert len({row["person"] for row in read_table(corrected_study / "voices.csv") if row["role"] == "patient"}) == 1


@pytest.mark.parametrize("command", ["corrections", "measure", "share", "review"])
def test_next_command_completes_interrupted_correction(corrected_study, tmp_path, monkeypatch, command):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "publish_outputs", interrupt)
        tellapart.fix(corrected_study, role=("ZQ4711", "other"), jobs=1)
    assert not list(corrected_study.glob("audio/other_*.wav"))

    result = getattr(tellapart, command)(corrected_study, *[tmp_path / "export"] * (command == "share"))
    if command == "review":
        result.close()

    assert read_labels(corrected_study, "ZQ4711")[1].startswith("other")
    assert len(list(corrected_study.glob("audio/other_*.wav"))) == 1


def test_log_is_append_only(corrected_study):
    tellapart.fix(corrected_study, undo="last", jobs=1)
    with closing(sqlite3.connect(corrected_study / "study.db")) as connection:
        counts = [
            connection.execute(f"SELECT count(*) FROM {name}").fetchone() for name in ("decisions", "revocations")
        ]
        assert counts == [(3,), (1,)]
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            connection.execute("DELETE FROM decision_actions")

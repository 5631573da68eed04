"""Studies written by earlier versions still open.

format-N.zip has no sources, so model weights have no effect on it. format-1-example.zip is a format 1 study of the
example, made with the models of that version: `run --audio none` with a manifest, 5 to 13 s of visit1 excluded, and
visit2 checked.
"""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import soundfile

import tellapart
from tellapart.study.database import FORMAT_VERSION
from tellapart.study.repository import open_for_reading
from tests.study.study_files import hash_outputs, read_column, read_labels, read_speech_spans

pytestmark = pytest.mark.usefixtures("shared_worker")

EXIT_IN_MIGRATION_SOURCE = """
import os, sqlite3, sys, tellapart
def connect(path, original=sqlite3.connect, **options):
    connection = original(path, **options)
    connection.execute("PRAGMA cache_size = 1")  # changed pages reach the file before the commit
    if path != ":memory:":
        connection.set_trace_callback(lambda statement: sys.argv[2] in statement and os._exit(9))
    return connection
sqlite3.connect = connect
tellapart.run([], sys.argv[1], jobs=1)
"""


def unpack_study(name, directory):
    shutil.unpack_archive(Path(__file__).with_name("stored") / f"{name}.zip", directory)
    return directory


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored_study(request, tmp_path):
    return unpack_study(f"format-{request.param}", tmp_path / "study")


@pytest.fixture
def example_study(tmp_path):
    """The stored embeddings are relabeled, so that they differ from the installed model's in every version."""
    study = unpack_study("format-1-example", tmp_path / "study")
    with closing(sqlite3.connect(study / "study.db")) as connection, connection:
        connection.execute("""UPDATE settings SET value = '"earlier"' WHERE name = 'fingerprint'""")
        connection.execute(
            "UPDATE recordings SET printed = '', analysis = json_set(analysis, '$.key', key || 'earlier')"
        )
        for key, speaker, data in connection.execute("SELECT * FROM prints").fetchall():
            data = data.replace(b'"model": "', b'"model": "earlier', 1)
            connection.execute("UPDATE prints SET print = ? WHERE recording = ? AND speaker = ?", (data, key, speaker))
    return study


def hash_files(study, suffix):
    return {name: digest for name, digest in hash_outputs(study).items() if name.endswith(suffix)}


def read_results(study):
    columns = [read_column(study / "voices.csv", name) for name in ("recording", "label", "speech_seconds", "site")]
    columns += [read_column(study / "pseudonyms.csv", "pseudonym"), read_column(study / "recordings.csv", "checked")]
    columns += [read_column(study / "people.csv", name) for name in ("doctor", "patient_id")]
    return columns, read_speech_spans(study, "visit1", read_labels(study, "visit1")[0]).tolist()


def test_outputs_are_rebuilt_from_database(stored_study):
    results, audio = read_results(stored_study), hash_files(stored_study, ".wav")
    for path in [*stored_study.rglob("*.csv"), *stored_study.rglob("*.rttm")]:
        path.unlink()

    summary = tellapart.run([], stored_study, jobs=1)

    assert (summary.statuses, summary.failures, summary.changed) == ({"missing": 2, "withheld": 1}, [], [])
    assert (read_results(stored_study), hash_files(stored_study, ".wav")) == (results, audio) and len(audio) == 5
    with open_for_reading(stored_study) as study:
        assert [entry.files[0].name for entry in study.list_pending_entries()] == ["visit4"]
        assert [embedding.vector.any() for embedding in study.get_embeddings("2").values()] == [True, True]
        assert [enrollment.name for enrollment in study.list_enrollments()] == ["Dr A"]
        assert all(study.get_measures(key) for key in "123")


def test_stored_study_accepts_corrections_and_erasure(stored_study):
    audio = hash_files(stored_study, ".wav")
    assert len(tellapart.corrections(stored_study)) == 12
    [(_, new_label, _)] = tellapart.fix(stored_study, role=("P2", "other"), jobs=1).changed
    assert hash_files(stored_study, ".wav")[f"audio/{new_label}/visit2.wav"] in audio.values()
    tellapart.forget(stored_study, "P1", jobs=1)
    assert read_column(stored_study / "recordings.csv", "status") == ["withheld", "missing", "withheld"]


@pytest.mark.parametrize("statement", ["INSERT INTO analyses", "DROP TABLE old_settings"])
def test_killed_migration_leaves_format_1(tmp_path, statement):
    study = unpack_study("format-1", tmp_path / "study")
    content, results = (study / "study.db").read_bytes(), read_results(study)

    assert subprocess.run([sys.executable, "-c", EXIT_IN_MIGRATION_SOURCE, study, statement]).returncode == 9

    assert (study / "study.db").read_bytes() != content
    with open_for_reading(study) as repository:
        assert len(repository.list_corrections()) == 12
    assert (study / "study.db").read_bytes()[:24] == content[:24] and (study / "study.db").read_bytes()[
        60:64
    ] == content[60:64]
    tellapart.run([], study, jobs=1)
    assert read_results(study) == results and len(tellapart.corrections(study)) == 12


def test_new_models_keep_serials_and_corrected_turns(example_study, example_directory):
    labels, rttm = read_column(example_study / "voices.csv", "label"), hash_files(example_study, ("1.rttm", "2.rttm"))

    summary = tellapart.run(example_directory / "audio", example_study, jobs=1)

    assert summary.statuses == {"done": 3} and "2 recording(s), such as visit1, keep the turns" in summary.notices[0]
    assert read_column(example_study / "voices.csv", "label") == labels
    assert hash_files(example_study, ("1.rttm", "2.rttm")) == rttm
    assert read_column(example_study / "recordings.csv", "checked") == ["0", "1", "0"]
    with open_for_reading(example_study) as study:
        models = {item.model for embeddings in study.get_all_embeddings().values() for item in embeddings.values()}
        assert models == {study.get_embedding_model()} and len(study.list_fingerprint_keys()) == 3


def test_new_models_keep_results_without_sources(example_study, example_directory):
    labels = read_column(example_study / "voices.csv", "label")

    summary = tellapart.run(example_directory / "audio" / "visit1.opus", example_study, jobs=1)

    assert read_column(example_study / "voices.csv", "label") == labels
    assert "2 recording(s), such as visit2, have no source" in summary.notices[-1]


def test_format_1_recording_is_recognized_after_conversion(example_study, example_directory, tmp_path):
    (directory := tmp_path / "converted").mkdir()
    for path in (example_directory / "audio").iterdir():
        soundfile.write(directory / f"{path.stem}.wav", *soundfile.read(path))
    assert tellapart.run(directory, example_study, jobs=1).statuses == {"done": 3}

"""A run applies the manifest's intervals and row order, and works on a file system without modes."""

import errno
import os

import pandas as pd
import pytest

import tellapart
from tellapart import timeline
from tellapart.cli import main
from tellapart.formats.annotations import read_annotation
from tellapart.study.repository import open_for_reading
from tests.study.conftest import PATIENT_IDS
from tests.study.study_files import read_table

FIRST, SECOND, THIRD = PATIENT_IDS


def test_speech_outside_start_and_end_is_in_no_output(corrected_study):
    manifest = pd.DataFrame({"recording": [FIRST], "patient": [FIRST], "start": [8], "end": [20]})
    tellapart.run([], corrected_study, manifest=manifest, jobs=1)
    turns = read_annotation(corrected_study / "rttm" / f"{FIRST}.rttm")
    rows = [row for path in (corrected_study / "audio").rglob("*.csv") for row in read_table(path)]
    audio_spans = [(float(row["source_start"]), float(row["source_end"])) for row in rows if FIRST in row["source"]]
    for spans in (timeline.union([(turn.start, turn.end) for turn in turns]), timeline.union(audio_spans)):
        assert timeline.sum_durations(spans) > 5 and not len(timeline.subtract(spans, [(8, 20)]))


def test_second_manifest_continues_the_row_order_and_its_columns_are_printed(clip_directory, tmp_path, caplog):
    for names in ([THIRD, SECOND], [FIRST]):
        (path := tmp_path / "manifest.csv").write_bytes("\n".join(["Audio,Größe", *names]).encode("cp1252"))
        arguments = [clip_directory / f"{THIRD}.wav", "--out", tmp_path / "study", "--manifest", path, "--jobs", 1]
        with pytest.raises(SystemExit, match="0"):
            main(["run", *map(str, arguments), "--encoding", "cp1252", "--method", "classic", "--audio", "none"])
    assert "'Audio' as the file. Copied to the tables: 'Größe'." in caplog.text
    with open_for_reading(tmp_path / "study") as study:
        entries = sorted(study.list_manifest_entries(), key=lambda entry: entry.index)
    assert [(entry.index, entry.files[0].name) for entry in entries] == list(enumerate([THIRD, SECOND, FIRST]))


def test_run_succeeds_where_chmod_is_unsupported(clip_directory, tmp_path, monkeypatch):
    def reject_chmod(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "chmod", reject_chmod)
    monkeypatch.setattr(os, "fchmod", reject_chmod)
    summary = tellapart.run(clip_directory / f"{FIRST}.wav", tmp_path / "study", method="classic", jobs=1)
    assert not summary.failures and list((tmp_path / "study/audio").glob("*.wav"))

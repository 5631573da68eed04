"""`measure` and `share` on one study whose paths, audio tags and manifest contain names and birth dates."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import tellapart
from tellapart.export.visits import sort_visits
from tellapart.formats import annotations
from tellapart.formats.manifest import ManifestEntry
from tellapart.study.records import Recording
from tests.study.study_files import read_table

pytest.importorskip("parselmouth")

FIRST, SECOND = "=Ångström 1957-03-09", "Okonkwo 09111948"
MANIFEST = f"""file,doctor,patient,date,group,role,section,start,end
{FIRST},Vasquez,=ZX-Ångström,2024-06-30,+case,Lindqvist,Ångström reads,5,13
{FIRST},Vasquez,=ZX-Ångström,2024-06-30,+case,Lindqvist,free,13,
{SECOND},Vasquez,Okonkwo77,2023-02-17,control,Lindqvist,,,
"""
IDENTIFIERS = [
    *("Ångström", "ngstr", "Okonkwo", "Vasquez", "Lindqvist", "Hargreaves", "Tagore", "ZX-", "control", "+case"),
    *("1957-03", "09111948", "1961-12", "1939-08", "2024-06", "2023-02", ".flac"),
]


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def find_row(rows, recording, role, section=""):
    [row] = [row for row in rows if (row["recording"], row["role"], row["section"]) == (recording, role, section)]
    return row


@pytest.fixture(scope="module")
def measured_study(tmp_path_factory, example_directory, run_ffmpeg):
    """The first 26 s of two example visits, with their reference turns and roles, measured once."""
    root = tmp_path_factory.mktemp("Hargreaves 1961-12-25")
    (root / "in").mkdir()
    (root / "manifest.csv").write_text(MANIFEST, "utf-8")
    for name, visit in ((FIRST, "visit1"), (SECOND, "visit2")):
        tags = "-metadata", "artist=Tagore 1939-08-14"
        run_ffmpeg(
            "-i",
            example_directory / "audio" / f"{visit}.opus",
            "-t",
            26,
            "-ar",
            16000,
            *tags,
            root / "in" / f"{name}.flac",
        )
    tellapart.run(root / "in", root / "study", manifest=root / "manifest.csv", speakers=2, audio="none", jobs=1)
    for name, visit in ((FIRST, "visit1"), (SECOND, "visit2")):
        turns = [
            turn
            for turn in annotations.read_annotation(example_directory / "reference" / f"{visit}.rttm")
            if turn.end < 26
        ]
        roles = [replace(turn, speaker=turn.speaker.partition("-")[0]) for turn in turns]
        tellapart.fix(root / "study", recording=name, annotation=roles, jobs=1)
    return root / "study", tellapart.measure(root / "study", wordless=True, jobs=1)


@pytest.fixture
def study(measured_study, tmp_path):
    return shutil.copytree(measured_study[0], tmp_path / "study")


def test_rows_match_csv_in_pandas(measured_study):
    study, rows = measured_study
    frame, saved = pd.DataFrame(rows), pd.read_csv(study / "measures.csv")
    assert list(frame.columns) == list(saved.columns)
    assert list(frame.section) == ["Ångström reads"] * 2 + ["free"] * 2 + [""] * 2
    assert list(frame.manifest_role) == ["Lindqvist"] * 6
    pd.testing.assert_frame_equal(frame.select_dtypes("number"), saved.select_dtypes("number"))
    assert 90 < find_row(rows, FIRST, "patient", "free")["pitch_median"] < 130
    assert not rows.failures


def test_empty_measure_has_reason(measured_study):
    silent, reader = (find_row(measured_study[1], FIRST, role, "Ångström reads") for role in ("doctor", "patient"))
    assert np.isnan(silent["speech_seconds"])
    assert silent["missing"] == "no speech in the part that was measured"
    assert reader["missing"].startswith("latency_median, latency_mean: never follows another voice; latency_sd")
    empty_columns = {name for name, cell in reader.items() if pd.isna(cell)}
    assert empty_columns == {"latency_median", "latency_mean", "latency_sd", "latency_iqr", "quality"}


def test_turns_sum_to_measures(measured_study):
    turns = pd.read_csv(measured_study[0] / "turns.csv").query("recording == @SECOND and role == 'patient'")
    row = find_row(measured_study[1], SECOND, "patient")
    assert (turns.seconds - turns.pause_seconds).sum() == pytest.approx(row["speech_seconds"])
    pauses = pd.read_csv(measured_study[0] / "pauses.csv").query("recording == @SECOND and role == 'patient'")
    assert (len(pauses), pauses.seconds.mean()) == pytest.approx((row["pause_count"], row["pause_mean"]), abs=1e-4)
    assert turns.latency.median() == pytest.approx(row["latency_median"])


def test_dictionary_defines_every_column(measured_study):
    entries = read_table(measured_study[0] / "dictionary.csv")
    for name in ("measures.csv", "turns.csv", "pauses.csv"):
        assert [entry["column"] for entry in entries if entry["table"] == name] == list(
            read_table(measured_study[0] / name)[0]
        )
    assert all(entry["definition"] and entry["source"] for entry in entries)


def test_tables_keep_accents_and_escape_formulas(study, tmp_path):
    tellapart.share(study, tmp_path / "out", columns=["patient"])
    for path in (study / "measures.csv", study / "turns.csv", study / "pseudonyms.csv", tmp_path / "out/measures.csv"):
        cells = {cell for row in read_table(path) for cell in row.values()}
        assert path.read_bytes().startswith(b"\xef\xbb\xbf")
        assert cells & {f"'{FIRST}", "'=ZX-Ångström"}
        assert not any(cell.startswith(("=", "+")) for cell in cells)


def test_cache_works_without_sources_and_survives_failed_option_change(measured_study, study):
    sources = measured_study[0].parent / "in"
    moved = sources.rename(sources.with_name("away"))
    try:
        assert tellapart.measure(study) == measured_study[1]
        other = tellapart.measure(study, shortest_pause=0.5, jobs=1)
        assert {row["missing"] for row in other} == {"the source file is unavailable"}
        assert len(other.failures) == 2
        assert tellapart.measure(study, shortest_pause=0.25) == measured_study[1]
    finally:
        moved.rename(sources)


def test_measures_of_earlier_version_are_kept_without_sources(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-1.zip", tmp_path)
    before = pd.read_csv(tmp_path / "measures.csv")
    rows = tellapart.measure(tmp_path, jobs=1)
    columns = ["label", "speech_seconds", "pitch_median", "shimmer"]
    pd.testing.assert_frame_equal(pd.DataFrame(rows)[columns], before[columns])
    assert ({row["measures_version"] for row in rows}, rows.failures) == ({3}, ())


def test_missing_praat_writes_timing_and_names_install_command(study, tmp_path, run_cli):
    (tmp_path / "parselmouth.py").write_text("raise ImportError")
    process = run_cli(
        "measure",
        study,
        "--jobs",
        1,
        "--no-wordless",
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"},
    )
    [warning] = process.stderr.splitlines()
    row = find_row(read_table(study / "measures.csv"), SECOND, "patient")
    assert process.returncode == 0
    assert 'pip install ".[praat]"' in warning
    assert float(row["pause_mean"]) > 0.25
    assert row["jitter"] == ""
    assert row["missing"].endswith("needs the praat extra")
    assert not (study / "wordless").exists()


def test_corrections_update_measures_and_prosody_audio(measured_study, study):
    before = find_row(measured_study[1], SECOND, "patient")
    prosody_bytes = (study / "wordless" / before["label"] / f"{SECOND}.wav").read_bytes()
    tellapart.fix(study, role=(before["person"], "other"))
    renamed = find_row(read_table(study / "measures.csv"), SECOND, "other")
    assert float(renamed["cpps"]) == before["cpps"]
    assert (study / "wordless" / renamed["label"] / f"{SECOND}.wav").read_bytes() == prosody_bytes
    assert not (study / "wordless" / before["label"]).exists()

    tellapart.fix(study, recording=SECOND, exclude=(0, 15), jobs=1)
    assert (
        float(find_row(read_table(study / "measures.csv"), SECOND, "other")["speech_seconds"])
        < before["speech_seconds"] - 3
    )
    samples, rate = soundfile.read(study / "wordless" / renamed["label"] / f"{SECOND}.wav")
    assert (len(samples), samples[: 15 * rate].any(), np.abs(samples).max() > 0.01) == (26 * rate, False, True)


def test_export_contains_no_identifiers(study, tmp_path):
    tellapart.share(study, tmp_path / "out")
    exported, private = read_files(tmp_path / "out"), b"".join(read_files(study).values())
    assert exported.keys() == {"measures.csv", "dictionary.csv", "methods.txt", "report.html"}
    for word in IDENTIFIERS:
        assert word.encode() in private or word in ("Tagore", "1939-08")
        for encoding in ("utf-8", "utf-16-le", "latin-1"):
            assert not any(word.lower().encode(encoding) in data.lower() for data in exported.values()), word


def test_methods_name_linking_model(study, tmp_path):
    tellapart.run([], study, identity="paper", jobs=1)
    tellapart.share(study, tmp_path / "out")
    assert "across recordings with the i-vector of 3 s" in " ".join((tmp_path / "out/methods.txt").read_text().split())


def test_pseudonyms_are_stable_and_key_resolves_them(measured_study, study, tmp_path):
    other = shutil.copytree(study, tmp_path / "other")
    tellapart.share(study, tmp_path / "out")
    first, rows = read_files(tmp_path / "out"), read_table(tmp_path / "out" / "measures.csv")
    key = {row["pseudonym"]: row for row in read_table(study / "pseudonyms.csv")}
    [row] = [row for row in rows if key[row["person"]]["patient"] == "Okonkwo77"]
    assert key[row["recording"]]["recording"] == SECOND
    assert float(row["hnr"]) == find_row(measured_study[1], SECOND, "patient")["hnr"]
    visits = [(key[row["recording"]]["recording"], row["visit_order"]) for row in rows if row["role"] == "doctor"]
    assert visits == [(SECOND, "1"), (f"'{FIRST}", "2"), (f"'{FIRST}", "2")]

    (tmp_path / "out" / ".DS_Store").touch()
    tellapart.share(study, tmp_path / "out")
    assert read_files(tmp_path / "out") == first | {".DS_Store": b""}
    tellapart.share(other, tmp_path / "out")
    assert not key.keys() & {row["person"] for row in read_table(tmp_path / "out" / "measures.csv")}


def test_export_adds_only_requested_columns(study, tmp_path, run_cli):
    process = run_cli("share", study, "--out", tmp_path / "out", "--column", "Group", "--column", "section")
    rows = read_table(tmp_path / "out" / "measures.csv")
    assert process.returncode == 0
    assert {row["group"] for row in rows} == {"'+case", "control"}
    assert "free" in {row["section"] for row in rows}
    assert not {"patient", "doctor", "date"} & rows[0].keys()
    with pytest.raises(tellapart.UsageError, match=r"no column 'age'.*group"):
        tellapart.share(study, tmp_path / "out", columns=["age"])


def test_export_refuses_nonempty_directory(study):
    before = read_files(study)
    for output_path in (study, study.parent, study / "measures.csv"):
        with pytest.raises(tellapart.UsageError, match="new or empty"):
            tellapart.share(study, output_path)
    assert read_files(study) == before


def test_forget_erases_measures_prosody_audio_and_pseudonyms(measured_study, study, tmp_path):
    tellapart.share(study, tmp_path / "out")
    key = read_table(study / "pseudonyms.csv")
    erased_pseudonyms = [row["pseudonym"] for row in key if row["patient"] == "Okonkwo77" or row["recording"] == SECOND]
    patient, doctor = (find_row(measured_study[1], SECOND, role) for role in ("patient", "doctor"))
    tellapart.forget(study, "Okonkwo77", jobs=1)
    tellapart.share(study, tmp_path / "out")
    remaining_files = read_files(study) | read_files(tmp_path / "out")
    for trace in (*erased_pseudonyms, "Okonkwo", patient["label"], str(patient["pitch_median"])[:-1]):
        assert not any(trace in name or trace.encode() in data for name, data in remaining_files.items()), trace
    assert read_table(study / "pseudonyms.csv") == [row for row in key if row["pseudonym"] not in erased_pseudonyms]
    assert str(doctor["cpps"]) in {row["cpps"] for row in read_table(study / "measures.csv")}


@pytest.mark.parametrize(
    ("entries", "ordered_by"),
    [
        ([{"date": "2023-12-01", "visit": "2"}, {"date": "2024-01-02", "visit": "1"}], "date"),
        ([{"visit": "V2", "index": 1}, {"visit": "v10", "date": "2020-01-01"}], "visit"),
        ([{"visit": "Day -7", "index": 1}, {"visit": "Day 1"}], "visit"),
        ([{"visit": "\N{MINUS SIGN}2", "index": 1}, {"visit": "-1"}], "visit"),
        ([{"visit": "visit-1", "index": 1}, {"visit": "visit-2"}], "visit"),
        ([{"visit": "visit - 1", "index": 1}, {"visit": "visit - 2"}], "visit"),
        ([{"visit": "pre"}, {"visit": "post", "index": 1}], "manifest row"),
        ([{"visit": "week 6"}, {"visit": "month 3", "index": 1}], "manifest row"),
    ],
)
def test_sort_visits_uses_date_then_visit_then_row(entries, ordered_by):
    earlier, later = (
        Recording(name, name, (), ManifestEntry((), **entry)) for name, entry in zip("ba", entries, strict=True)
    )
    assert sort_visits([later, earlier]) == ([earlier, later], ordered_by)


def test_sort_visits_uses_names_without_manifest():
    earlier, later = Recording("2", "visit9", ()), Recording("1", "visit10", ())
    assert sort_visits([later, earlier]) == ([earlier, later], "recording name")

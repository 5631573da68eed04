"""`report`, and what `share` and `dataset` do about open review items."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import tellapart
from tellapart import Diarization, timeline
from tellapart.export.histogram import build_histogram
from tellapart.formats.annotations import read_annotation
from tests.study.conftest import PATIENT_IDS
from tests.study.study_files import list_files, read_column, read_table

MARKUP = "<img src=x onerror=alert(1)>{{ 7 * 7 }} &amp;"
KILLED_SHARE = """
import os, sys, tellapart
def exit_at_rename(event, arguments):
    if event == "os.rename" and str(arguments[1]) == os.path.join(sys.argv[2], "measures.csv"):
        os._exit(9)
sys.addaudithook(exit_at_rename)
tellapart.share(sys.argv[1], sys.argv[2], jobs=1)
"""


def read_text(path):
    """Return the visible text of a report, with single spaces."""
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", path.read_text("utf-8"), flags=re.DOTALL).split())


def read_row(path, name):
    """Return the numbers in the table row that begins with `name`."""
    [cells] = re.findall(rf'<th scope="row">{re.escape(name)}</th>(.*?)</tr>', path.read_text("utf-8"), re.DOTALL)
    return [float(cell) for cell in re.findall(r"<td>([\d.]+)</td>", cells)]


@pytest.fixture(scope="module")
def study(corrected_study_template, clip_directory, tmp_path_factory):
    """The corrected study with an exclusion, an unknown role, a broken file and a delayed copy of a recording."""
    root = tmp_path_factory.mktemp("report")
    study = shutil.copytree(corrected_study_template, root / MARKUP.replace("*", "+"))
    (root / "more").mkdir()
    (root / "more" / f"{MARKUP}.wav").write_text("not audio")
    samples, rate = soundfile.read(clip_directory / "ZQ4713.wav")
    soundfile.write(root / "more" / "Okonkwo.wav", np.pad(samples, (rate // 8, 0)), rate)
    tellapart.run(root / "more", study, jobs=1)
    tellapart.fix(study, recording="ZQ4711", exclude=(2, 6.5), jobs=1)
    tellapart.fix(study, recording="ZQ4711", checked=True, jobs=1)
    tellapart.fix(study, role=("ZQ4712", "unknown"), jobs=1)
    tellapart.share(study, root / "export", jobs=1)
    tellapart.report(study)
    return study


def test_report_accounts_for_every_recording_and_second(study):
    text = read_text(path := study / "report.html")
    for expected in ("5 found", "could not be analysed 1", "4 analysed", "suspected duplicate 1", "3 included"):
        assert expected in text
    assert "marked 1 of the 3 recordings as checked" in text
    assert read_row(path, "voices") == [3, 2, 0, 1]
    assert read_row(path, "discarded: excluded by a correction") == [4.5, 5, 1]
    diarizations = [Diarization(read_annotation(study / "rttm" / f"{name}.rttm"), 30) for name in PATIENT_IDS]
    overlap_seconds = sum(timeline.sum_durations(diarization.overlap()) for diarization in diarizations)
    solo_seconds = sum(timeline.sum_durations(item.alone(name)) for item in diarizations for name in item.speakers)
    assert read_row(path, "discarded: overlapping speech")[0] == pytest.approx(overlap_seconds, abs=0.06)
    assert read_row(path, "one speaker alone")[0] == pytest.approx(solo_seconds, abs=0.06)
    assert read_row(path, "no speech")[0] == pytest.approx(90 - 4.5 - overlap_seconds - solo_seconds, abs=0.06)


def test_report_plots_the_measures_by_role(study):
    rows = [row for row in read_table(study / "measures.csv") if row["recording"] in PATIENT_IDS]
    median = sorted(float(row["speech_share"]) for row in rows if row["role"] == "doctor")[1]
    assert f"Share of the speech (0 to 1) doctor, n = 3 {median:.3g} (" in read_text(study / "report.html")


def test_report_notes_missing_measures_and_is_deleted_by_forget(corrected_study):
    assert "Recordings without measures: 3." in read_text(path := tellapart.report(corrected_study))
    tellapart.forget(corrected_study, "ZQ4711", jobs=1)
    assert not path.exists()
    assert "a person withdrew consent 1" in read_text(tellapart.report(corrected_study))


def test_report_shows_users_text_as_text_and_loads_nothing(study):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    requests, address = [], (study / "report.html").as_uri()
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.inner_text("h1") == f"Study report: {study.name}"
        assert f"{MARKUP}.wav" in page.inner_text("body")
        assert (page.locator("img, script").count(), len(requests)) == (0, 1)
        assert page.locator("svg rect").first.bounding_box()["height"] > 0


def test_shared_report_has_pseudonyms_only(study):
    content = (study.parent / "export/report.html").read_text("utf-8")
    for text in ("ZQ47", "Okafor", "Okonkwo", "onerror", "site77", "patient_0", "unknown_0", str(study.parent)):
        assert text not in content
    pseudonyms = {row["recording"]: row["pseudonym"] for row in read_table(study / "pseudonyms.csv")}
    assert pseudonyms["Okonkwo"] in content
    assert "suspected duplicate 1" in read_text(study.parent / "export/report.html")


def test_exports_leave_out_a_suspected_duplicate_and_flag_its_original(study, tmp_path):
    names = {row["pseudonym"]: row["recording"] for row in read_table(study / "pseudonyms.csv")}
    flags = {names[row["recording"]]: row["review"] for row in read_table(study.parent / "export/measures.csv")}
    assert (flags.keys(), flags["ZQ4711"], flags["ZQ4713"]) == ({*PATIENT_IDS}, "0", "1")
    notices = tellapart.share(study, tmp_path / "share", jobs=1).notices
    assert {"Recordings left out as suspected duplicates: 1.", "Rows with the role unknown: 1."} <= set(notices)
    assert all(notice in (tmp_path / "share/methods.txt").read_text("utf-8") for notice in notices)
    export = tellapart.dataset(study, tmp_path / "dataset", splits="100,0,0", jobs=1)
    assert export.left_out == {"suspected duplicate": 1, "unsettled role": 1}
    assert {names[key] for key in read_column(tmp_path / "dataset/train/metadata.csv", "recording")} == {
        "ZQ4711",
        "ZQ4713",
    }


def test_killed_share_leaves_no_temporary_file(study, tmp_path):
    process = subprocess.run([sys.executable, "-c", KILLED_SHARE, study, tmp_path])
    assert (process.returncode, list(list_files(tmp_path))) == (9, ["methods.txt"])
    assert sorted(tellapart.share(study, tmp_path, jobs=1).files) == sorted(tmp_path.iterdir())


@pytest.mark.parametrize("values", [[0.0], [0.0, 0.0], [7625.0], [-1.5, 0.3, 0.3, 42.0], [0.1, 0.3, 0.7, 1.0]])
def test_histogram_counts_every_value_and_shows_its_threshold(values):
    histogram = build_histogram("", {"patient": values, "doctor": []}, threshold=20)
    [series] = histogram.series
    assert sum(series.counts) == len(values)
    assert len(histogram.ticks) >= 2
    assert all(0 <= position <= 1 for position in (histogram.threshold_position, *dict(histogram.ticks)))

"""`score` agrees with pyannote.metrics, and pairs files by name."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyannote.core import Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import tellapart
from tellapart import Diarization, InputError, Turn, UsageError
from tellapart.cli import main
from tellapart.formats import annotations

times = st.integers(0, 20_000).map(lambda milliseconds: milliseconds / 1000)
spans_by_speaker = st.dictionaries(st.sampled_from("abcd"), st.lists(st.tuples(times, times).map(sorted), max_size=4))
diarizations = spans_by_speaker.map(lambda spans: Diarization(Diarization.build_turns(spans), 20))


def assert_matches_pyannote(reference, hypothesis, collar):
    actual = tellapart.score(reference, hypothesis, collar=collar).total.errors
    pair = map(tellapart.to_pyannote, (reference, hypothesis))
    expected = DiarizationErrorRate(collar=2 * collar)(*pair, uem=Timeline([Segment(0, 3600)]), detailed=True)
    parts = [expected[name] for name in ("total", "missed detection", "false alarm", "confusion")]
    assert [actual.speech, actual.missed, actual.false_alarm, actual.confusion] == pytest.approx(parts, abs=1e-5)
    assert actual.der == pytest.approx(100 * expected["diarization error rate"], abs=0.01)


@settings(max_examples=80)
@given(diarizations, diarizations, st.sampled_from([0, 0.25]))
def test_score_matches_pyannote_metrics(reference, hypothesis, collar):
    assert_matches_pyannote(reference, hypothesis, collar)


def test_score_matches_pyannote_metrics_on_overlapped_meetings(data_directory):
    meetings = [
        Diarization(annotations.read_annotation(path), 30)
        for path in sorted((data_directory / "ami/reference").glob("*.rttm"))
    ]
    merged = [Diarization(Diarization.build_turns({s: m.spans(s) for s in m.speakers}), 30) for m in meetings]
    for reference, hypothesis in zip(merged, merged[::-1], strict=True):
        assert_matches_pyannote(reference, hypothesis, 0.25)


def test_score_pairs_files_by_name_and_weights_by_duration(tmp_path, capsys):
    for name, turns in {"a.rttm": [Turn(0, 30, "x")], "b.rttm": [Turn(0, 10, "x")]}.items():
        annotations.write_annotation(tmp_path / "reference" / name, turns)
    for name, turns in {"A.TextGrid": [Turn(0, 30, "1")], "b.eaf": [Turn(0, 6, "1"), Turn(6, 10, "2")]}.items():
        annotations.write_annotation(tmp_path / "study/rttm" / name, turns)
    with pytest.raises(SystemExit, match="0"):
        main(["score", str(tmp_path / "reference"), str(tmp_path / "study"), "--collar", "0", "--json"])
    metrics = json.loads(capsys.readouterr().out)
    assert (metrics["der"], metrics["confusion"], metrics["recordings"]["b"]["der"]) == (10, 10, 40)


def test_score_counts_missing_or_invalid_hypothesis_as_missed(example_directory, tmp_path, capsys):
    shutil.copy(example_directory / "reference/visit1.rttm", tmp_path)
    (tmp_path / "visit2.rttm").write_text("SPEAKER visit2 1 soon 1 <NA> <NA> a")
    with pytest.raises(SystemExit, match="1"):
        main(["score", str(example_directory / "reference"), str(tmp_path)])
    out, errors = capsys.readouterr()
    assert [line.split()[1] for line in out.splitlines()[1:4]] == ["0.00", "100.00", "100.00"]
    assert "'soon' is not a time" in errors
    assert "visit3 is not in the hypothesis" in errors


def test_score_selects_reference_for_single_hypothesis(example_directory, tmp_path):
    shutil.copy(example_directory / "reference/visit2.rttm", tmp_path / "output.rttm")
    scores = tellapart.score(example_directory / "reference", tmp_path / "output.rttm")
    assert (list(scores.recordings), scores.der, scores.failures) == (["visit2"], 0, ())


def test_score_rejects_unmatched_names_and_negative_collar(example_directory, tmp_path):
    annotations.write_annotation(tmp_path / "other.rttm", [Turn(0, 1, "x")])
    with pytest.raises(InputError, match="same name"):
        tellapart.score(example_directory / "reference", tmp_path)
    with pytest.raises(UsageError, match="collar"):
        tellapart.score(tmp_path, tmp_path, collar=-1)


def test_score_reports_conflicting_files(tmp_path):
    line = "SPEAKER visit 1 0 {} <NA> <NA> a <NA> <NA>\n"
    (tmp_path / "visit.rttm").write_text(line.format(10))
    (hypothesis_directory := tmp_path / "hypothesis").mkdir()
    for name in ("first", "same"):
        (hypothesis_directory / f"{name}.rttm").write_text(line.format(10))
    assert not tellapart.score(tmp_path / "visit.rttm", hypothesis_directory).failures
    (hypothesis_directory / "second.rttm").write_text(line.format(5))
    scores = tellapart.score(tmp_path / "visit.rttm", hypothesis_directory)
    (failure,) = scores.failures
    assert ("second.rttm" in failure, scores.der) == (True, 0)

"""`measure` on one recording, without a study."""

import io

import numpy as np
import pandas as pd
import pytest
import soundfile
from pytest import approx

import tellapart
from tellapart.formats.annotations import write_annotation
from tellapart.formats.manifest.numbers import convert_numeric_columns
from tellapart.records import SAMPLE_RATE, Audio, Turn
from tests.measures.signals import mix_utterances, synthesize_syllables

pytest.importorskip("parselmouth")

SILENCE = Audio(np.zeros(2 * SAMPLE_RATE, np.float32), SAMPLE_RATE)


@pytest.fixture(scope="module")
def dialogue():
    low, high = (synthesize_syllables(np.arange(8) / 4, f0_hz, 0.22) for f0_hz in (110, 200))
    return mix_utterances((1, "doctor", low), (3.5, "patient", high), (6.3, "patient", high))


def test_audio_with_diarization_gives_all_tables(dialogue):
    rows = tellapart.measure(Audio(dialogue[0], SAMPLE_RATE), dialogue[1], contours=True)
    assert {row["speaker"]: row["pitch_median"] for row in rows} == approx({"doctor": 110, "patient": 200}, rel=0.01)
    assert [turn["pitch_median"] for turn in rows.turns] == approx([110, 200], rel=0.01)
    [pause] = rows.pauses
    assert (pause["start"], pause["seconds"]) == approx((5.49, 0.81), abs=0.03)
    contours = pd.DataFrame(rows.contours).groupby("speaker")
    assert contours.f0.median().to_dict() == approx({"doctor": 110, "patient": 200}, rel=0.01)
    assert contours.time.min().to_dict() == approx({"doctor": 1, "patient": 3.5}, abs=0.02)


def test_command_prints_rows_of_function(dialogue, tmp_path, run_cli):
    soundfile.write(tmp_path / "visit.wav", dialogue[0], SAMPLE_RATE)
    write_annotation(tmp_path / "visit.TextGrid", dialogue[1])
    process = run_cli(
        "measure", tmp_path / "visit.wav", "--annotation", tmp_path / "visit.TextGrid", "--task", "reading"
    )
    expected = pd.DataFrame(tellapart.measure(tmp_path / "visit.wav", tmp_path / "visit.TextGrid", task="reading"))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(process.stdout)), expected)
    assert expected.latency_count.isna().all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["visit.TextGrid", "visit.wav"]


@pytest.mark.parametrize("task", [None, "vowel", "ddk"])
@pytest.mark.parametrize("seconds", [0.005, 2])
def test_recording_without_voice_gets_row_with_reason(task, seconds):
    noise = np.random.default_rng(0).normal(0, 0.05, int(seconds * SAMPLE_RATE))
    [row] = tellapart.measure(Audio(noise, SAMPLE_RATE), task=task, jobs=1)
    assert " was found" in row["missing"]
    assert np.isnan(row["pitch_median"])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([SILENCE.samples], {}, "got ndarray"),
        ([SILENCE], {"task": "singing"}, "task must be one of"),
        ([SILENCE], {"shortest_pause": "0.3"}, "number of seconds"),
        ([SILENCE], {"egemaps": "no"}, "True or False"),
        ([SILENCE], {"wordless": True}, "only when measuring a study"),
        ([SILENCE, 3], {}, "got int"),
        ([SILENCE, [Turn(1500, 1900, "a")]], {}, "audio lasts 2 s"),
        (["study"], {"task": "vowel"}, "only when measuring one recording"),
    ],
)
def test_invalid_argument_raises_usage_error(arguments, options, message):
    with pytest.raises(tellapart.UsageError, match=message):
        tellapart.measure(*arguments, **options)


def test_numeric_converts_scores_and_keeps_identifiers():
    columns = {
        "score": ["9", "10", ""],
        "dose": ["0,5", "\N{MINUS SIGN}1.5", "NA"],
        "patient": ["1", "2", "3"],
        "site_id": ["1", "2", "3"],
        "ward": ["01", "2", "3"],
        "income": ["1,000", "2", "3"],
    }
    rows = pd.DataFrame(columns | {"recording": list("abc")}).to_dict("records")
    convert_numeric_columns(rows, list(columns), True)
    assert pd.DataFrame(rows).select_dtypes("number").min().to_dict() == {"score": 9, "dose": -1.5}
    convert_numeric_columns(rows, list(columns), "ward")
    assert [row["ward"] for row in rows] == [1, 2, 3]
    with pytest.raises(tellapart.UsageError, match="a has '1,000'"):
        convert_numeric_columns(rows, list(columns), ["income"])

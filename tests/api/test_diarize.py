"""`diarize`, as a command and as a function."""

import matplotlib
import numpy as np
import onnxruntime
import pytest
import soundfile

import tellapart
from tellapart import Audio, UsageError
from tellapart.audio.mixdown import read_mono
from tellapart.cli import main
from tellapart.formats import annotations
from tellapart.records import SAMPLE_RATE, Track

CLIP_SECONDS = 25


@pytest.fixture(scope="module")
def clip_path(example_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "first visit.flac"
    soundfile.write(
        path, read_mono([Track(example_directory / "audio/visit1.opus")])[: CLIP_SECONDS * SAMPLE_RATE], SAMPLE_RATE
    )
    return path


@pytest.fixture(scope="module")
def diarization(clip_path):
    return tellapart.diarize(clip_path, jobs=1)


def test_diarize_matches_reference(diarization, example_directory):
    reference = [
        turn
        for turn in annotations.read_annotation(example_directory / "reference/visit1.rttm")
        if turn.start < CLIP_SECONDS
    ]
    reference[-1] = tellapart.Turn(reference[-1].start, min(reference[-1].end, CLIP_SECONDS), reference[-1].speaker)
    assert (diarization.speakers, diarization.seconds) == (("1", "2"), CLIP_SECONDS)
    assert tellapart.score(reference, diarization).der < 10


def test_diarize_array_on_two_cores_gives_same_result_from_cached_models(diarization, clip_path, monkeypatch):
    monkeypatch.delattr(onnxruntime, "InferenceSession")
    assert tellapart.diarize(Audio(*soundfile.read(clip_path)), jobs=2) == diarization


@pytest.mark.parametrize(("options", "name"), [([], "x.rttm"), (["--format", "eaf"], "x.eaf")])
def test_diarize_command_prints_same_text_as_save(options, name, diarization, clip_path, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)  # standard output has the media's path relative to the working directory
    with pytest.raises(SystemExit, match="0"):
        main(["diarize", str(clip_path), *options])
    tellapart.save(diarization, tmp_path / name, audio=clip_path)
    assert capsys.readouterr().out == (tmp_path / name).read_text("utf-8")


def test_diarize_command_selects_format_by_extension(diarization, clip_path, tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["diarize", str(clip_path), "--out", str(tmp_path / "x.TextGrid")])
    assert "ooTextFile" in (tmp_path / "x.TextGrid").read_text("utf-8")
    assert (annotations.read_annotation(tmp_path / "x.TextGrid"), capsys.readouterr().out) == (diarization.turns, "")


@pytest.mark.parametrize("options", [["--out", "x.flac"], ["--out", "x.rttm", "--format", "eaf"]])
def test_diarize_command_rejects_ambiguous_format_before_reading_audio(options):
    with pytest.raises(SystemExit, match="2"):
        main(["diarize", "absent.wav", *options])


def test_functions_expand_home_directory(diarization, clip_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(clip_path.parent))
    tellapart.save(diarization, "~/turns.rttm")
    assert tellapart.score("~/turns.rttm", diarization).der == 0
    assert tellapart.cut(f"~/{clip_path.name}", "~/turns.rttm", "~/voices")["1"] == clip_path.parent / "voices/1.wav"
    with pytest.raises(tellapart.InputError, match="cannot be opened"):
        tellapart.dominant("~nobody's visit.wav")


def test_diarize_accepts_speaker_range_as_list(clip_path):
    assert len(tellapart.diarize(Audio(*soundfile.read(clip_path, 8 * SAMPLE_RATE)), speakers=[1, 1]).speakers) == 1


def test_diarize_reports_damage_and_marks_it_unsure(clip_path, tmp_path):
    content = bytearray(clip_path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 9000] = bytes(9000)
    (tmp_path / "x.flac").write_bytes(content)
    diarization = tellapart.diarize(tmp_path / "x.flac")
    assert "damaged or cut short at 0:00:1" in diarization.doubts[0]
    assert any(end - start > 0.5 for start, end in diarization.unsure if 9 < start < 16)


def test_plot_draws_one_row_per_speaker(diarization):
    matplotlib.use("agg")
    axes = tellapart.plot(diarization)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["1", "2"]
    bars = [[path.get_extents().intervalx for path in row.get_paths()] for row in axes.collections[:2]]
    for speaker, speaker_bars in zip(diarization.speakers, bars, strict=True):
        np.testing.assert_allclose(speaker_bars, diarization.spans(speaker))


def test_to_pyannote_keeps_coinciding_turns():
    turns = (tellapart.Turn(0, 1, "1"), tellapart.Turn(0, 1, "2"), tellapart.Turn(2, 4, "2"))
    annotation = tellapart.to_pyannote(tellapart.Diarization(turns, 5), "visit")
    assert (annotation.uri, annotation.chart()) == ("visit", [("2", 3), ("1", 1)])


@pytest.mark.parametrize(
    ("audio", "options", "expected_message"),
    [
        (np.zeros(SAMPLE_RATE), {}, r"Audio\(array, rate\)"),
        (Audio(np.zeros(SAMPLE_RATE), SAMPLE_RATE), {"method": "best"}, "neural.*classic"),
        (Audio(np.zeros(SAMPLE_RATE), SAMPLE_RATE), {"jobs": -1}, "jobs must be at least 1"),
    ],
)
def test_diarize_usage_error_names_valid_values(audio, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        tellapart.diarize(audio, **options)


def test_diarize_command_names_missing_file_and_exits_with_1(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["diarize", str(tmp_path / "gone.wav")])
    assert "gone.wav cannot be opened" in capsys.readouterr().err

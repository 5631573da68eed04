"""The public functions accept turns as a list, a path or a pyannote Annotation."""

import matplotlib
import numpy as np
import pytest
from scipy.io import wavfile

import tellapart
from tellapart import Audio, Diarization, Turn, UsageError

TURNS = (Turn(0.0, 2.0, "doctor"), Turn(1.5, 4.0, "patient"), Turn(5.0, 6.0, "doctor"))
DIARIZATION = Diarization(TURNS, 6.0)


@pytest.fixture(params=["list", "path", "pyannote"])
def annotation(request, tmp_path):
    tellapart.save(DIARIZATION, tmp_path / "visit.rttm")
    inputs_by_type = {
        "list": list(TURNS[::-1]),
        "path": str(tmp_path / "visit.rttm"),
        "pyannote": tellapart.to_pyannote(DIARIZATION),
    }
    return inputs_by_type[request.param]


def test_plot_accepts_every_input_type(annotation):
    matplotlib.use("agg")
    axes = tellapart.plot(annotation)
    assert ([label.get_text() for label in axes.get_yticklabels()], axes.get_xlim()) == (["doctor", "patient"], (0, 6))


def test_save_accepts_every_input_type(annotation, tmp_path):
    tellapart.save(annotation, tmp_path / "actual.TextGrid")
    tellapart.save(DIARIZATION, tmp_path / "expected.TextGrid")
    assert (tmp_path / "actual.TextGrid").read_bytes() == (tmp_path / "expected.TextGrid").read_bytes()


def test_score_accepts_every_input_type(annotation):
    assert tellapart.score(annotation, TURNS[:2], collar=0).der == pytest.approx(100 / 5.5)


def test_cut_accepts_every_input_type(annotation, tmp_path):
    paths = tellapart.cut(Audio(np.full(48000, 0.1, np.float32), 8000), annotation, tmp_path / "voices")
    assert {speaker: len(wavfile.read(path)[1]) / 8000 for speaker, path in paths.items()} == {
        "doctor": 2.5,
        "patient": 2,
    }


def test_to_pyannote_accepts_every_input_type(annotation):
    assert tellapart.to_pyannote(annotation).chart() == [("doctor", 3), ("patient", 2.5)]


@pytest.mark.parametrize("invalid_input", [None, [(0, 1, "doctor")], Audio(np.zeros(8, np.float32), 8000)])
def test_input_without_turns_is_rejected(invalid_input):
    with pytest.raises(UsageError, match="`diarize` returns"):
        tellapart.to_pyannote(invalid_input)


def test_audio_rejects_swapped_rate_and_samples(tmp_path):
    wavfile.write(tmp_path / "visit.wav", 8000, np.zeros(8000, np.int16))
    with pytest.raises(UsageError, match="samples first"):
        Audio(*wavfile.read(tmp_path / "visit.wav"))

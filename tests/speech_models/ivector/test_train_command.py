"""`train`, and the use of its model."""

import shutil
import sys

import numpy as np
import pytest

import tellapart
from tellapart import Diarization, InputError, UsageError
from tellapart.formats.annotations import read_annotation
from tellapart.speech_models.ivector import BUILTIN_PATH, load_extractor


@pytest.fixture(scope="module")
def training_run(example_directory, tmp_path_factory):
    """The result of `train` on the example, and its progress reports."""
    reports, path = [], tmp_path_factory.mktemp("train") / "clinic.model"
    result = tellapart.train(example_directory / "audio", path, jobs=1, progress=lambda *report: reports.append(report))
    return result, reports


def test_train_uses_all_speech_and_reports_progress(training_run):
    result, reports = training_run
    assert (result.recordings, result.failures) == (3, [])
    assert 140 < result.speech_seconds < 200
    assert len({step for step, completed, total in reports if completed == total}) == 3


def test_model_file_has_plain_arrays_and_owner_only_permissions(training_run):
    path = training_run[0].path
    with np.load(path, allow_pickle=False) as archive:
        assert {array.dtype.kind for array in archive.values()} == {"f"}
    assert sys.platform == "win32" or not path.stat().st_mode & 0o077


def test_run_diarizes_with_the_trained_model(training_run, example_directory, tmp_path):
    model_path, audio_path = training_run[0].path, example_directory / "audio/visit1.opus"
    tellapart.run(audio_path, tmp_path / "study", method="classic", voiceprint=model_path, audio="none", jobs=1)
    trained, builtin = (tellapart.diarize(audio_path, method="classic", voiceprint=path) for path in (model_path, None))
    stored_turns = read_annotation(tmp_path / "study/rttm/visit1.rttm")
    assert trained.turns != builtin.turns
    assert [turn.start for turn in stored_turns] == pytest.approx([turn.start for turn in trained.turns], abs=1e-3)
    reference = Diarization(read_annotation(example_directory / "reference/visit1.rttm"), 0)
    midpoints = [((turn.start + turn.end) / 2, turn.speaker == reference.speakers[0]) for turn in reference.turns]
    spans = trained.spans("1")
    assert (
        np.mean([any(start <= time <= end for start, end in spans) == is_first for time, is_first in midpoints]) > 0.9
    )


def test_cli_reports_and_skips_undecodable_file(training_run, example_directory, run_cli, tmp_path):
    (bad_path := tmp_path / "bad.wav").write_text("not audio")
    process = run_cli("train", example_directory / "audio", bad_path, "--out", tmp_path / "model", "--jobs", 2)
    assert process.returncode == 1 and "bad.wav" in process.stderr and "3 recording" in process.stdout
    assert load_extractor(tmp_path / "model").checksum == load_extractor(training_run[0].path).checksum


def test_train_sets_dimensions_and_replaces_an_existing_model(example_directory, tmp_path):
    shutil.copy(BUILTIN_PATH, path := tmp_path / "model")
    tellapart.train(example_directory / "audio", path, dimensions=12, jobs=1)
    assert load_extractor(path).variability.dimensions == 12


def test_invalid_arguments_modify_no_files(example_directory, tmp_path):
    source = shutil.copy(example_directory / "audio/visit1.opus", tmp_path / "visit1.opus")
    with pytest.raises(UsageError, match="exists and is not"):
        tellapart.train(example_directory / "audio", source)
    with pytest.raises(UsageError, match="dimensions"):
        tellapart.train(source, tmp_path / "model", dimensions=601)
    with pytest.raises(UsageError, match="missing"):
        tellapart.train(tmp_path / "missing", tmp_path / "model")
    assert list(tmp_path.iterdir()) == [source]
    assert source.read_bytes() == (example_directory / "audio/visit1.opus").read_bytes()


def test_too_little_speech_is_rejected(example_directory, run_ffmpeg, tmp_path):
    clip = run_ffmpeg("-i", example_directory / "audio/visit1.opus", "-t", 20, tmp_path / "clip.wav")
    with pytest.raises(InputError, match="minute"):
        tellapart.train(clip, tmp_path / "model", jobs=1)
    assert list(tmp_path.iterdir()) == [clip]

"""Small studies, built once per session from the first seconds of the example's three visits."""

import shutil
from dataclasses import replace

import pytest
import soundfile

import tellapart
from tellapart.audio.mixdown import read_mono
from tellapart.formats.annotations import read_annotation
from tellapart.parallel import WorkerPool
from tellapart.records import SAMPLE_RATE, Track

CLIP_SECONDS = 30
PATIENT_IDS = ("ZQ4711", "ZQ4712", "ZQ4713")


@pytest.fixture(scope="session")
def session_worker_pool():
    with WorkerPool(1) as worker_pool:
        yield worker_pool


@pytest.fixture
def shared_worker(session_worker_pool, monkeypatch):
    """Run every command's tasks in one worker process, whose start would otherwise take most of a test's time."""

    def enter_pool(worker_pool):
        worker_pool._executor = session_worker_pool._executor
        return worker_pool

    monkeypatch.setattr(WorkerPool, "__enter__", enter_pool)
    monkeypatch.setattr(WorkerPool, "__exit__", lambda *_: None)


@pytest.fixture(scope="session")
def clip_directory(example_directory, tmp_path_factory):
    """A read-only directory of three recordings named by patient id. Its parent holds `manifest.csv`."""
    directory = tmp_path_factory.mktemp("clinic") / "site77"
    directory.mkdir()
    for name, source in zip(PATIENT_IDS, sorted((example_directory / "audio").iterdir()), strict=True):
        samples = read_mono([Track(source)])[: CLIP_SECONDS * SAMPLE_RATE]
        soundfile.write(directory / f"{name}.wav", samples, SAMPLE_RATE)
    rows = [f"{name},Okafor,{name},ward of {name}" for name in PATIENT_IDS]
    (directory.parent / "manifest.csv").write_text("\n".join(["recording,doctor,patient_id,site", *rows]))
    return directory


@pytest.fixture(scope="session")
def analyzed_study_template(clip_directory, tmp_path_factory):
    study, manifest = tmp_path_factory.mktemp("analyzed") / "study", clip_directory.parent / "manifest.csv"
    tellapart.run(clip_directory, study, speakers=2, voiceprint="builtin", manifest=manifest, jobs=1)
    return study


@pytest.fixture(scope="session")
def corrected_study_template(analyzed_study_template, example_directory, tmp_path_factory):
    study = shutil.copytree(analyzed_study_template, tmp_path_factory.mktemp("corrected") / "study")
    for name, reference in zip(PATIENT_IDS, sorted((example_directory / "reference").iterdir()), strict=True):
        turns = [turn for turn in read_annotation(reference) if turn.end < CLIP_SECONDS]
        role_turns = [replace(turn, speaker=turn.speaker.partition("-")[0]) for turn in turns]
        tellapart.fix(study, recording=name, annotation=role_turns, jobs=1)
    return study


@pytest.fixture
def analyzed_study(analyzed_study_template, tmp_path):
    """A study of the clips and their manifest, after the first run."""
    return shutil.copytree(analyzed_study_template, tmp_path / "study")


@pytest.fixture
def corrected_study(corrected_study_template, tmp_path):
    """The same study with the reference turns and roles, which makes it independent of the models."""
    return shutil.copytree(corrected_study_template, tmp_path / "study")


@pytest.fixture
def source_directory(clip_directory, tmp_path):
    """A writable copy of the clips. A run on it moves a study's sources there."""
    return shutil.copytree(clip_directory, tmp_path / "sources")

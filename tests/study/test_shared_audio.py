"""An exclusion or an erasure reaches every analyzed copy of a recording."""

import shutil

import pytest
import soundfile

import tellapart
from tellapart import timeline
from tellapart.study import shared_audio
from tests.study.study_files import (
    find_files_containing,
    hash_outputs,
    read_column,
    read_labels,
    read_source_spans,
    read_speech_spans,
)

pytestmark = pytest.mark.usefixtures("shared_worker")

TRIMMED_SECONDS = 3.02
START_BY_NAME = {"original": 0, "copy": 0, "trimmed": TRIMMED_SECONDS}


@pytest.fixture(scope="module")
def study_template(clip_directory, tmp_path_factory):
    """A study whose first run had a recording, two copies of it without a manifest row, and another recording."""
    root = tmp_path_factory.mktemp("copies")
    (sources := root / "sources").mkdir()
    samples, rate = soundfile.read(shutil.copy(clip_directory / "ZQ4711.wav", sources / "original.wav"))
    soundfile.write(sources / "copy.ogg", samples, rate)
    soundfile.write(sources / "trimmed.flac", samples[int(TRIMMED_SECONDS * rate) :], rate)
    shutil.copy(clip_directory / "ZQ4712.wav", sources / "unrelated.wav")
    (manifest := root / "manifest.csv").write_text("recording,patient_id,start\noriginal,ZQ4711,5\nunrelated,ZQ4712,\n")
    tellapart.run(sources, root / "study", speakers=2, voiceprint="builtin", manifest=manifest, jobs=1)
    return root / "study"


@pytest.fixture
def study(study_template, tmp_path):
    return shutil.copytree(study_template, tmp_path / "study")


def measure_written_seconds(study, name, start, end):
    """Return how much audio of recording `name` is written from `start` to `end` of the original."""
    spans = timeline.union(*map(read_source_spans, study.glob(f"audio/*/{name}.csv"))) + START_BY_NAME.get(name, 0)
    return timeline.sum_durations(timeline.intersect(spans, [(start, end)]))


@pytest.mark.parametrize("name", START_BY_NAME)
def test_manifest_start_reaches_copies_without_a_row(study_template, name):
    assert measure_written_seconds(study_template, name, 0, 4.999) == 0
    assert measure_written_seconds(study_template, name, 5, 30) > 15


@pytest.mark.parametrize("is_large_study", [False, True])
def test_exclusion_reaches_copies_until_it_is_undone(study, monkeypatch, is_large_study):
    if is_large_study:
        monkeypatch.setattr(shared_audio, "_MAX_EXHAUSTIVE_RECORDING_COUNT", 0)
    outputs = hash_outputs(study)

    summary = tellapart.fix(study, recording="trimmed", exclude=(10 - TRIMMED_SECONDS, 18 - TRIMMED_SECONDS), jobs=1)

    assert [measure_written_seconds(study, name, 10.001, 17.999) for name in START_BY_NAME] == [0, 0, 0]
    assert measure_written_seconds(study, "unrelated", 10, 18) > 5
    assert any(notice.startswith("2 recording(s)") and "excluded in a copy" in notice for notice in summary.notices)
    tellapart.fix(study, undo="last", jobs=1)
    assert hash_outputs(study) == outputs


def test_dropping_a_copy_keeps_its_exclusions_and_the_original(study):
    tellapart.fix(study, recording="copy", exclude=(10, 18), jobs=1)
    tellapart.fix(study, recording="copy", drop=True, jobs=1)
    assert measure_written_seconds(study, "original", 10, 18) == 0
    assert measure_written_seconds(study, "original", 18, 30) > 5


def test_exclusion_reaches_a_later_copy_with_its_own_row(corrected_study, clip_directory, tmp_path):
    tellapart.fix(corrected_study, recording="ZQ4711", exclude=(5, 13), jobs=1)
    soundfile.write(path := tmp_path / "copy.flac", *soundfile.read(clip_directory / "ZQ4711.wav"))
    (manifest := tmp_path / "manifest.csv").write_text("recording,patient_id\ncopy,ZQ4711\n")

    assert tellapart.run(path, corrected_study, manifest=manifest, jobs=1).statuses == {"done": 4}

    assert measure_written_seconds(corrected_study, "copy", 5, 13) == 0
    assert measure_written_seconds(corrected_study, "copy", 13, 30) > 10


@pytest.mark.parametrize("is_dropped", [False, True])
def test_erasure_reaches_copies_that_are_not_linked(study, is_dropped):
    patient = read_labels(study, "original")[1]
    patient_spans = read_speech_spans(study, "original", patient)
    tellapart.fix(study, recording="original", **({"drop": True} if is_dropped else {"detach": patient}), jobs=1)

    plan = tellapart.forget(study, "ZQ4711", jobs=1)

    assert {path.stem for path in plan.sources} == set(START_BY_NAME)
    assert read_column(study / "recordings.csv", "status") == ["withheld", "withheld", "withheld", "done"]
    for name in ("withheld_001", "withheld_002", "withheld_003"):
        assert len(read_labels(study, name)) <= 1
    assert sum(measure_written_seconds(study, "withheld_001", *span) for span in patient_spans) < 0.5
    assert find_files_containing(study, b"ZQ4711", b"trimmed") == []

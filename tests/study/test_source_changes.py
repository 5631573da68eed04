"""A recording is identified by its content, whatever happens to its file."""

import shutil

import pytest
import soundfile
import soxr

import tellapart
from tellapart import timeline
from tests.study.study_files import (
    hash_outputs,
    read_column,
    read_labels,
    read_source_spans,
    read_speech_spans,
    read_table,
)

pytestmark = pytest.mark.usefixtures("shared_worker")

EXCLUDED_SPAN = (5, 13)


@pytest.fixture
def study(corrected_study, source_directory):
    """The corrected study on writable sources, with `EXCLUDED_SPAN` of ZQ4711 excluded."""
    tellapart.run(source_directory, corrected_study, jobs=1)
    tellapart.fix(corrected_study, recording="ZQ4711", exclude=EXCLUDED_SPAN, jobs=1)
    return corrected_study


def resample_file(source, destination, rate=8000):
    samples, source_rate = soundfile.read(source)
    soundfile.write(destination, soxr.resample(samples, source_rate, rate), rate)


def read_decisions(study):
    turns = [read_speech_spans(study, "ZQ4711", label).tolist() for label in read_labels(study, "ZQ4711")]
    return tellapart.corrections(study), read_column(study / "voices.csv", "label"), turns


def assert_exclusion_holds(study):
    assert len(time_maps := list(study.glob("audio/*/*ZQ4711*.csv"))) == 2
    assert not any(len(timeline.intersect(read_source_spans(path), [EXCLUDED_SPAN])) for path in time_maps)


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_half_copied_source_changes_nothing(study, source_directory, fraction):
    path, outputs = source_directory / "ZQ4711.wav", hash_outputs(study)
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])

    summary = tellapart.run(source_directory, study, jobs=1)
    assert summary.statuses == {"done": 2, "missing" if fraction else "failed": 1}
    assert_exclusion_holds(study)

    path.write_bytes(content)
    assert tellapart.run(source_directory, study, jobs=1).statuses == {"done": 3}
    assert hash_outputs(study) == outputs


@pytest.mark.parametrize("name", ["ZQ4711.wav", "converted.flac"])
def test_decisions_follow_reencoded_source(study, source_directory, clip_directory, name):
    tellapart.fix(study, recording="ZQ4711", checked=True, jobs=1)
    decisions = read_decisions(study)
    (source_directory / "ZQ4711.wav").unlink()
    resample_file(clip_directory / "ZQ4711.wav", source_directory / name)

    assert tellapart.run(source_directory, study, jobs=1).statuses == {"done": 3}

    assert read_decisions(study) == decisions
    row = read_table(study / "recordings.csv")[0]
    assert (row["source"], row["patient_id"], row["checked"]) == (str(source_directory / name), "ZQ4711", "1")
    assert {soundfile.info(path).samplerate for path in study.glob("audio/*/ZQ4711.wav")} == {8000}
    assert_exclusion_holds(study)


def test_copy_is_not_counted_and_takes_over_later(study, source_directory, caplog):
    resample_file(source_directory / "ZQ4711.wav", source_directory / "ZQ4711.flac")
    assert tellapart.run(source_directory, study, jobs=1).statuses == {"done": 3}
    assert "ZQ4711.flac (ZQ4711)" in caplog.text

    (source_directory / "ZQ4711.wav").unlink()
    assert tellapart.run(source_directory, study, jobs=1).statuses == {"done": 3}
    assert_exclusion_holds(study)


def test_trimmed_copy_cannot_restore_excluded_speech(study, source_directory, caplog):
    samples, rate = soundfile.read(source_directory / "ZQ4711.wav")
    soundfile.write(source_directory / "trimmed.wav", samples[int(2.02 * rate) :], rate)
    assert tellapart.run(source_directory, study, jobs=1).statuses == {"done": 3}
    assert "trimmed.wav holds part of ZQ4711" in caplog.text


def test_source_that_was_incomplete_keeps_corrected_turns(clip_directory, tmp_path):
    study, path = tmp_path / "study", tmp_path / "visit.wav"
    samples, rate = soundfile.read(clip_directory / "ZQ4711.wav")
    soundfile.write(path, samples[: 18 * rate], rate)
    tellapart.run(path, study, speakers=2, voiceprint="builtin", jobs=1)
    tellapart.fix(study, recording="visit", exclude=(1, 2), jobs=1)
    serials, spans = (
        read_column(study / "voices.csv", "person"),
        read_speech_spans(study, "visit", read_labels(study, "visit")[0]),
    )
    soundfile.write(path, samples, rate)

    summary = tellapart.run(path, study, jobs=1)

    new_spans = read_speech_spans(study, "visit", read_labels(study, "visit")[0])
    assert timeline.intersect(new_spans, [(0, 18)]) == pytest.approx(spans) and new_spans[-1, 1] > 19
    assert read_column(study / "voices.csv", "person") == serials and "analyzed again" in summary.notices[0]


def test_reused_file_name_is_a_new_recording(clip_directory, tmp_path):
    study, path, manifest = tmp_path / "study", tmp_path / "REC001.wav", tmp_path / "manifest.csv"
    shutil.copy(clip_directory / "ZQ4711.wav", path)
    manifest.write_text("recording,patient_id\nREC001,P1\n")
    tellapart.run(path, study, speakers=2, voiceprint="builtin", audio="visits", manifest=manifest, jobs=1)
    tellapart.fix(study, recording="REC001", exclude=(1, 2), jobs=1)
    audio_digests = {digest for name, digest in hash_outputs(study).items() if name.endswith(".wav")}
    shutil.copy(clip_directory / "ZQ4712.wav", path)

    def read_rows():
        return [(row["status"], row["patient_id"]) for row in read_table(study / "recordings.csv")]

    for _ in range(2):
        tellapart.run(path, study, manifest=manifest, jobs=1)
        assert read_rows() == [("missing", "P1"), ("done", "")]
    assert audio_digests < set(hash_outputs(study).values()) and len(tellapart.corrections(study)) == 1
    assert len(set(read_column(study / "voices.csv", "person"))) >= 3

    manifest.write_text("recording,patient_id\nREC001,P2\n")
    tellapart.run(path, study, manifest=manifest, jobs=1)
    assert read_rows() == [("missing", "P1"), ("done", "P2")]


def test_dropped_recording_does_not_drop_its_successor(study, source_directory):
    tellapart.fix(study, recording="ZQ4712", drop=True, jobs=1)
    samples, rate = soundfile.read(source_directory / "ZQ4713.wav")
    soundfile.write(source_directory / "ZQ4712.wav", [*samples[15 * rate :], *samples[: 15 * rate]], rate)

    tellapart.run(source_directory, study, jobs=1)

    rows = [(row["status"], row["voices"], row["patient_id"]) for row in read_table(study / "recordings.csv")]
    assert (rows[1], rows[3]) == (("missing", "0", "ZQ4712"), ("done", "2", ""))


def test_manifest_cannot_rearrange_corrected_recording(study, source_directory, tmp_path):
    (manifest := tmp_path / "parts.csv").write_text("recording,file,part\nA,ZQ4711.wav,1\nA,ZQ4712.wav,2\n")
    outputs = hash_outputs(study)
    with pytest.raises(tellapart.UsageError, match="Undo them first"):
        tellapart.run(source_directory, study, manifest=manifest, jobs=1)
    assert hash_outputs(study) == outputs and len(tellapart.corrections(study)) == 4


def test_manifest_start_and_end_apply_to_audio_with_or_without_source(study, source_directory, tmp_path):
    (source_directory / "ZQ4713.wav").unlink()
    (manifest := tmp_path / "consent.csv").write_text("recording,start,end\nZQ4712,8,20\nZQ4713,8,20\n")
    tellapart.run([], study, manifest=manifest, jobs=1)
    for name in ("ZQ4712", "ZQ4713"):
        spans = timeline.union(*map(read_source_spans, study.glob(f"audio/*/{name}.csv")))
        assert spans.min() >= 7.999 and spans.max() <= 20.001 and timeline.sum_durations(spans) > 5

"""`cut` writes each speaker's samples and a time map."""

import csv

import numpy as np
import pytest
import soundfile

import tellapart
from tellapart import Audio, Diarization, InputError, Turn, UsageError, timeline
from tellapart.cli import main
from tellapart.formats import annotations

SAMPLE_RATE = 44_100
TURNS = [Turn(1, 4, "doctor"), Turn(3, 6, "patient"), Turn(9, 11.5, "doctor")]
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 12 * SAMPLE_RATE, dtype=np.int16)
FADE_SAMPLES = SAMPLE_RATE // 100


@pytest.fixture
def source_path(tmp_path):
    soundfile.write(tmp_path / "visit.wav", SAMPLES, SAMPLE_RATE)
    return tmp_path / "visit.wav"


def read_time_map(wav_path):
    return list(csv.DictReader(wav_path.with_suffix(".csv").read_text("utf-8-sig").splitlines()))


def read_source_spans(wav_path):
    return [(float(row["source_start"]), float(row["source_end"])) for row in read_time_map(wav_path)]


@pytest.mark.parametrize("suffix", annotations.FORMATS_BY_SUFFIX)
def test_cut_command_reads_every_format_and_drops_overlap(suffix, source_path, tmp_path):
    annotations.write_annotation(annotation_path := source_path.with_suffix(suffix), TURNS)
    with pytest.raises(SystemExit, match="0"):
        main(["cut", str(source_path), str(annotation_path), "--out", str(tmp_path / "out")])
    assert read_source_spans(tmp_path / "out/doctor.wav") == [(1, 3), (9, 11.5)]
    assert read_source_spans(tmp_path / "out/patient.wav") == [(4, 6)]


def test_cut_copies_source_samples_between_fades(source_path, tmp_path):
    wav_path = tellapart.cut(source_path, TURNS, tmp_path / "out", timeline=True)["doctor"]
    spliced, rate = soundfile.read(wav_path, dtype="int16")
    timeline_samples = soundfile.read(tmp_path / "out/timeline/doctor.wav", dtype="int16")[0]
    assert (rate, len(spliced), len(timeline_samples)) == (SAMPLE_RATE, 4.5 * SAMPLE_RATE, len(SAMPLES))
    for row in read_time_map(wav_path):
        offset, first, last = (
            round(float(row[name]) * SAMPLE_RATE) for name in ("start", "source_start", "source_end")
        )
        segment = spliced[offset:][: last - first]
        np.testing.assert_array_equal(
            segment[FADE_SAMPLES:-FADE_SAMPLES], SAMPLES[first + FADE_SAMPLES : last - FADE_SAMPLES]
        )
        np.testing.assert_array_equal(segment, timeline_samples[first:last])
        assert segment[0] == segment[-1] == 0
        timeline_samples[first:last] = 0
    assert not timeline_samples.any()


def test_cut_accepts_array_and_keeps_overlap_on_request(tmp_path):
    wav_paths = tellapart.cut(Audio(SAMPLES, SAMPLE_RATE), TURNS, tmp_path, overlap="keep")
    assert read_source_spans(wav_paths["patient"]) == [(3, 6)]


def test_cut_inserts_separated_overlap_within_speaker_turns(example_directory, tmp_path):
    turns = [turn for turn in annotations.read_annotation(example_directory / "reference/visit1.rttm") if turn.end < 30]
    wav_paths = tellapart.cut(example_directory / "audio/visit1.opus", turns, tmp_path, overlap="separate")
    assert any(row["separated"] == "1" for wav_path in wav_paths.values() for row in read_time_map(wav_path))
    reference = Diarization(tuple(turns), 30)
    for speaker, wav_path in wav_paths.items():
        assert not len(timeline.subtract(reference.alone(speaker), timeline.dilate(read_source_spans(wav_path), 0.001)))
        assert not len(timeline.subtract(read_source_spans(wav_path), timeline.dilate(reference.spans(speaker), 0.001)))


def test_cut_gives_each_speaker_a_unique_safe_filename(source_path, tmp_path):
    names = ["../up", "CON", "a/b", "a:b", "A_B", "Zoë"]
    wav_paths = tellapart.cut(
        source_path, [Turn(index, index + 1, name) for index, name in enumerate(names)], tmp_path / "out"
    )
    assert {wav_path.parent for wav_path in wav_paths.values()} == {tmp_path / "out"}
    assert len({wav_path.name.casefold() for wav_path in wav_paths.values()} - {"con.wav"}) == len(names)


def test_cut_overwrites_only_output_from_same_source(source_path, tmp_path):
    tellapart.cut(source_path, TURNS, tmp_path)
    assert read_source_spans(tellapart.cut(source_path, TURNS[:1], tmp_path)["doctor"]) == [(1, 4)]
    with pytest.raises(UsageError, match="already exists"):
        tellapart.cut(source_path, [Turn(0, 1, "visit")], tmp_path)
    with pytest.raises(UsageError, match="already exists"):
        tellapart.cut(source_path.rename(tmp_path / "next.wav"), TURNS, tmp_path)


def test_cut_rejects_annotation_longer_than_audio(source_path, tmp_path):
    with pytest.raises(InputError, match=r"lasts 12\.0 s"):
        tellapart.cut(source_path, [Turn(1, 40, "doctor")], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_cut_warns_about_speaker_without_solo_speech(source_path, tmp_path, caplog):
    assert list(tellapart.cut(source_path, [*TURNS, Turn(1.5, 2, "carer")], tmp_path)) == ["doctor", "patient"]
    assert "'carer' never speaks alone" in caplog.text


def test_cut_deletes_stale_output_of_speaker_without_audio(source_path, tmp_path):
    turns, out = [*TURNS, Turn(1.5, 2, "carer")], tmp_path / "out"
    tellapart.cut(source_path, turns, out, overlap="keep", timeline=True)
    assert len(list(out.rglob("carer.*"))) == 3
    tellapart.cut(source_path, turns, out, timeline=True)
    assert not list(out.rglob("carer.*"))

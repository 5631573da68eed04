"""Tracks from separate recorders are aligned by their sound."""

import json

import numpy as np
import pytest
import soundfile
import soxr

import tellapart
from tellapart import Diarization, timeline
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.audio.seek import read_interval
from tellapart.diarization.multichannel import refine_with_channels
from tellapart.formats.annotations import read_annotation
from tellapart.formats.transcripts import read_transcript
from tellapart.records import SAMPLE_RATE, Track, TrackAlignment
from tellapart.study.repository import open_for_reading
from tellapart.study.tracks import align_tracks, mark_misalignment
from tests.study.study_files import read_labels, read_table

pytestmark = pytest.mark.usefixtures("shared_worker")

SECONDS = 60
BLEED_GAIN = 0.25
DELAY_SECONDS = 2.5
CLOCK_SCALE = 1.0015


@pytest.fixture(scope="module")
def reference(example_directory):
    turns = Diarization(read_annotation(example_directory / "reference/visit1.rttm"), 0)
    spans = {name.partition("-")[0]: timeline.intersect(turns.alone(name), [(0, SECONDS)]) for name in turns.speakers}
    return Diarization(Diarization.build_turns(spans), SECONDS)


@pytest.fixture(scope="module")
def sources(example_directory, reference):
    """The doctor's and the patient's signal, (2, samples)."""
    samples = read_mono([Track(example_directory / "audio/visit1.opus")])[: SECONDS * SAMPLE_RATE]
    masks = [timeline.spans_to_mask(reference.spans(role), len(samples), SAMPLE_RATE) for role in ("doctor", "patient")]
    return samples * np.array(masks)


@pytest.fixture(scope="module")
def lapels(sources):
    return sources + BLEED_GAIN * sources[::-1] + np.random.default_rng(0).normal(0, 3e-4, sources.shape)


def write_tracks(directory, doctor, patient):
    for name, samples in {"doctor": doctor, "patient": patient}.items():
        soundfile.write(directory / f"{name}.wav", samples, SAMPLE_RATE)
    return [Track(directory / "doctor.wav"), Track(directory / "patient.wav")]


def apply_clock_error(samples):
    return soxr.resample(samples[round(DELAY_SECONDS * SAMPLE_RATE) :], SAMPLE_RATE * CLOCK_SCALE, SAMPLE_RATE)


def correlate_envelopes(first, second):
    """Compare the power in each 20 ms of the first half second."""
    return np.corrcoef(np.square([first[:8000], second[:8000]]).reshape(2, -1, 320).sum(2))[0, 1]


def run_tracks(directory, *manifest_lines):
    (directory / "manifest.csv").write_text("\n".join(manifest_lines))
    options = {"speakers": 2, "voiceprint": "builtin", "audio": "visits", "jobs": 1}
    return tellapart.run(directory, directory / "study", manifest=directory / "manifest.csv", **options)


def test_late_and_drifting_recorder_is_aligned_in_every_output(lapels, reference, tmp_path):
    write_tracks(tmp_path, lapels[0], patient_samples := apply_clock_error(lapels[1]))
    study = tmp_path / "study"

    run_tracks(tmp_path, "recording,file,track", "visit,patient.wav,1", "visit,doctor.wav,2")

    assert tellapart.score(reference, study / "rttm/visit.rttm").der < 1
    tellapart.fix(study, recording="visit", exclude=(20, 21), jobs=1)  # cuts again, with the stored alignment
    patient = read_labels(study, "visit")[1]
    row = max(read_table(study / f"audio/{patient}/visit.csv"), key=lambda row: float(row["source_start"]))
    assert row["source"].endswith("patient.wav")
    output = soundfile.read(study / f"audio/{patient}/visit.wav", start=round(float(row["start"]) * SAMPLE_RATE))[0]
    expected = patient_samples[round(float(row["source_start"]) * SAMPLE_RATE) :]
    assert correlate_envelopes(output, expected) > 0.99

    word_start = float(row["source_start"]) + 0.1
    (tmp_path / "patient.json").write_text(json.dumps([{"word": "yes", "start": word_start, "end": word_start + 0.1}]))
    tellapart.attribute(study, tmp_path / "patient.json", tmp_path / "dialogue", jobs=1)
    [cue] = read_transcript(tmp_path / "dialogue/visit.vtt")
    assert cue.tokens[0].start == pytest.approx(DELAY_SECONDS + word_start * CLOCK_SCALE, abs=0.02)

    with open_for_reading(study) as repository:
        tracks = repository.list_recordings()[0].get_tracks()
    played, decoded = read_interval(tracks[1:], 50, 50.5), read_mono(tracks[1:])[50 * SAMPLE_RATE :]
    assert correlate_envelopes(played, decoded) > 0.99


def test_delay_and_drift_are_measured(lapels, tmp_path):
    first, second = align_tracks(write_tracks(tmp_path, lapels[0], apply_clock_error(lapels[1])))
    assert first.start == 0 and second.alignment.misaligned_spans == ()
    assert second.to_recording_time(np.array([0, 50])) == pytest.approx(
        [DELAY_SECONDS, DELAY_SECONDS + 50 * CLOCK_SCALE], abs=0.015
    )


def test_tracks_in_step_are_not_resampled(lapels, tmp_path):
    assert {track.alignment for track in align_tracks(write_tracks(tmp_path, *lapels))} == {TrackAlignment(True)}


@pytest.mark.parametrize("echo_gain", [0, 0.1])
def test_tracks_of_a_call_stay_as_declared(sources, echo_gain, tmp_path):
    patient = sources[1] + echo_gain * np.roll(sources[0], SAMPLE_RATE // 4)
    tracks = write_tracks(tmp_path, sources[0], patient)
    assert align_tracks(tracks) == tracks


def prepend_noise(samples, seconds):
    return np.r_[np.random.default_rng(1).normal(0, 3e-4, seconds * SAMPLE_RATE), samples]


@pytest.mark.parametrize("order", [1, -1])
def test_recorders_that_overlap_only_at_their_ends_are_aligned(lapels, order, tmp_path):
    early, late = prepend_noise(lapels[0], 150), prepend_noise(lapels[1, ::-1], 140)[::-1]
    early_track, late_track = align_tracks(write_tracks(tmp_path, early, late)[::order])[::order]
    assert (early_track.start, late_track.start) == pytest.approx((0, 150), abs=0.015)
    assert early_track.alignment.misaligned_spans == late_track.alignment.misaligned_spans == ()


def test_track_is_aligned_through_a_third(lapels, tmp_path):
    soundfile.write(tmp_path / "table.wav", lapels.mean(0), SAMPLE_RATE)
    tracks = write_tracks(tmp_path, lapels[0, : 28 * SAMPLE_RATE], lapels[1, 30 * SAMPLE_RATE :])
    aligned = align_tracks([*tracks, Track(tmp_path / "table.wav")])
    assert [track.start for track in aligned] == pytest.approx([0, 30, 0], abs=0.015)


def test_call_whose_sides_end_at_different_times_stays_as_declared(sources, tmp_path):
    tracks = write_tracks(tmp_path, sources[0], sources[1, : 50 * SAMPLE_RATE])
    assert align_tracks(tracks) == tracks


def test_clip_that_is_played_on_both_sides_of_a_call_shifts_neither(sources, example_directory, tmp_path):
    clip = read_mono([Track(example_directory / "audio/visit2.opus")])[: 30 * SAMPLE_RATE]
    doctor, patient = np.r_[clip, sources[0], 0 * clip], np.r_[0 * clip, sources[1], clip]
    tracks = write_tracks(tmp_path, doctor, patient)
    assert align_tracks(tracks) == tracks


def test_isolated_tracks_of_equal_duration_that_are_out_of_step_are_unsure(sources, reference, tmp_path):
    doctor, patient = prepend_noise(sources[0], 20), np.r_[sources[1], np.zeros(20 * SAMPLE_RATE)]
    result = mark_misalignment(reference, align_tracks(write_tracks(tmp_path, doctor, patient)))
    assert result.unsure == ((0, SECONDS),) and "no sound in common" in result.doubts[0]


def test_unaligned_tracks_give_no_audio_until_the_manifest_has_an_offset(sources, tmp_path):
    write_tracks(tmp_path, sources[0, : 24 * SAMPLE_RATE], sources[1, 8 * SAMPLE_RATE : 33 * SAMPLE_RATE])
    study = tmp_path / "study"

    for offset, is_unaligned in {"": True, "0": False}.items():
        rows = "recording,file,track,offset", "visit,doctor.wav,1,", f"visit,patient.wav,2,{offset}"
        summary = run_tracks(tmp_path, *rows)

        assert any("no sound in common" in entry.reason for entry in summary.review) == is_unaligned
        assert any(soundfile.info(path).frames for path in study.glob("audio/*/visit.wav")) != is_unaligned


def test_time_after_a_pause_is_unsure_and_flagged(lapels, reference, tmp_path):
    paused = np.delete(lapels[1], slice(40 * SAMPLE_RATE, 42 * SAMPLE_RATE))
    result = mark_misalignment(reference, align_tracks(write_tracks(tmp_path, lapels[0], paused)))
    assert not len(timeline.subtract([(40, 57)], result.unsure)) and result.unsure[0][0] > 20
    assert "not in step" in result.doubts[0]


def test_wearer_of_a_stopped_recorder_keeps_turns_but_no_audio(lapels, reference, tmp_path):
    tracks = align_tracks(write_tracks(tmp_path, lapels[0], lapels[1, : 35 * SAMPLE_RATE]))
    result = refine_with_channels(reference, Mixdown(tracks))
    assert result.channels == {"1": 0, "2": 1} and tellapart.score(reference, result).der < 1
    assert result.alone("2").max() <= 35 < result.alone("1").max()
    assert "recorder was off" in result.doubts[0]


def test_manifest_interval_is_refused_if_alignment_moves_a_track(lapels, tmp_path):
    write_tracks(tmp_path, lapels[0], lapels[1, round(DELAY_SECONDS * SAMPLE_RATE) :])
    summary = run_tracks(tmp_path, "recording,file,track,end", "visit,patient.wav,1,30", "visit,doctor.wav,2,30")
    assert summary.statuses == {"failed": 1} and "patient.wav starts 2.50 s later" in summary.failures[0]

"""The default diarizer, on the bundled example and synthetic signals. These tests need no external data."""

import numpy as np
import pytest
from scipy.signal import butter, sosfilt

import tellapart
from tellapart import timeline
from tellapart.diarization import WarningCode, has_warning
from tellapart.formats.annotations import read_annotation
from tellapart.metrics import compute_diarization_errors
from tellapart.records import SAMPLE_RATE
from tests.diarization.conversations import (
    apply_telephone_band,
    compute_coverage,
    compute_recalls,
    diarize_samples,
    simulate_conversation,
)

DOCTOR, MALE_PATIENT, FEMALE_PATIENT = "doctor-1", "patient-2", "patient-3"


@pytest.fixture
def simulate(load_synthetic_speech):
    return lambda speakers, *arguments: simulate_conversation(list(map(load_synthetic_speech, speakers)), *arguments)


@pytest.mark.parametrize("recording", ["visit1", "visit2", "visit3"])
def test_example_has_two_speakers_and_a_low_error_rate(example_directory, recording):
    diarization = tellapart.diarize(example_directory / f"audio/{recording}.opus")
    reference = read_annotation(example_directory / f"reference/{recording}.rttm")
    assert len(diarization.speakers) == 2
    assert compute_diarization_errors(reference, diarization.turns, 0.25).der < 2
    assert not diarization.doubts


def test_speaker_35_db_below_the_other_is_detected_with_a_warning(load_synthetic_speech):
    voices = [load_synthetic_speech(DOCTOR), load_synthetic_speech(FEMALE_PATIENT) / 56]
    samples, references = simulate_conversation(voices, [(2, 4), (2, 4)], (0.4, 0.9), 40, 3e-5)
    diarization = diarize_samples(samples)
    assert min(compute_recalls(diarization, references)) > 0.85
    assert has_warning(diarization, WarningCode.FAINT_SPEAKER)


def test_monologue_has_one_speaker_and_a_warning(simulate):
    samples, references = simulate([DOCTOR], [(1, 8)], (0.3, 1.5), 35)
    diarization = diarize_samples(samples)
    assert compute_recalls(diarization, references)[0] > 0.95
    assert has_warning(diarization, WarningCode.SINGLE_SPEAKER)


def test_speaker_with_one_word_turns_is_detected(simulate):
    samples, references = simulate([DOCTOR, MALE_PATIENT], [(2, 4), (0.4, 0.4)], (0.3, 0.8), 60)
    assert min(compute_recalls(diarize_samples(samples), references)) > 0.8


def test_third_speaker_is_detected(simulate):
    samples, references = simulate([DOCTOR, MALE_PATIENT, FEMALE_PATIENT], [(2, 5)] * 3, (0.1, 0.8), 60)
    assert min(compute_recalls(diarize_samples(samples), references)) > 0.9


def test_same_sex_speakers_are_separated_in_the_telephone_band(simulate):
    samples, references = simulate([DOCTOR, FEMALE_PATIENT], [(1, 6)] * 2, (0.1, 0.8), 50, 2e-3)
    assert min(compute_recalls(diarize_samples(apply_telephone_band(samples), 8000), references)) > 0.9


def test_overlap_is_detected(simulate):
    samples, references = simulate([DOCTOR, MALE_PATIENT], [(4, 7)] * 2, (-1.2, -0.8), 45)
    assert compute_coverage(diarize_samples(samples).overlap(), timeline.intersect(*references)) > 0.7


def synthesize_melody():
    times = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    frequencies = 220 * 2 ** (np.random.default_rng(0).choice([0, 2, 4, 5, 7, 9, 12], 60) / 12)
    notes = [
        sum(np.sin(2 * np.pi * f0 * harmonic * times) / harmonic**2 for harmonic in range(1, 7) for f0 in (f, 1.5 * f))
        for f in frequencies
    ]
    return 0.1 * np.concatenate([note * np.exp(-4 * times) for note in notes])


NON_SPEECH = {
    "silence": np.zeros(20 * SAMPLE_RATE),
    "white noise": np.random.default_rng(0).normal(0, 0.02, 20 * SAMPLE_RATE),
    "beeps": 0.2 * np.sin(np.arange(30 * SAMPLE_RATE) * 0.39) * (np.arange(30 * SAMPLE_RATE) % SAMPLE_RATE < 3200),
    "music": synthesize_melody(),
    "50 samples": np.zeros(50),
}


@pytest.mark.parametrize("signal", NON_SPEECH)
def test_non_speech_has_no_turns(signal):
    assert diarize_samples(NON_SPEECH[signal]).turns == ()


def add_noise(samples):
    return samples + np.random.default_rng(0).normal(0, 0.015, len(samples))


def change_microphone(samples):
    return 0.5 * sosfilt(butter(2, [400, 2500], "bandpass", fs=SAMPLE_RATE, output="sos"), samples)


@pytest.mark.parametrize("transform", [add_noise, change_microphone])
def test_channel_change_adds_no_speaker(simulate, transform):
    samples, references = simulate([DOCTOR, FEMALE_PATIENT], [(1, 5)] * 2, (0.2, 1), 70)
    samples[40 * SAMPLE_RATE :] = transform(samples[40 * SAMPLE_RATE :])
    assert min(compute_recalls(diarize_samples(samples), references)) > 0.9


@pytest.mark.parametrize("signal", ["beeps", "music"])
def test_hold_audio_within_a_call_has_no_turns(simulate, signal):
    samples, _ = simulate([DOCTOR, MALE_PATIENT], [(1, 5)] * 2, (0.2, 1), 30)
    diarization = diarize_samples(np.concatenate([samples, NON_SPEECH[signal][: 15 * SAMPLE_RATE], samples]))
    hold_span = np.array([[0.25, 14.75]]) + len(samples) / SAMPLE_RATE
    assert len(diarization.speakers) == 2
    assert compute_coverage([(turn.start, turn.end) for turn in diarization.turns], hold_span) < 0.05


def test_third_speaker_with_one_short_turn_is_excluded_and_reported(simulate, load_synthetic_speech):
    samples, _ = simulate([DOCTOR, FEMALE_PATIENT], [(1, 5)] * 2, (0.2, 1), 25)
    remark = np.pad(load_synthetic_speech(MALE_PATIENT)[: 3 * SAMPLE_RATE], SAMPLE_RATE // 2)
    diarization = diarize_samples(np.concatenate([samples, remark, samples]))
    remark_span = np.array([[0.5, 3.5]]) + len(samples) / SAMPLE_RATE
    assert compute_coverage([(turn.start, turn.end) for turn in diarization.turns], remark_span) < 0.1
    assert has_warning(diarization, WarningCode.EXTRA_SPEAKER)


@pytest.mark.parametrize("speaker_count", [1, 2, 3])
def test_requested_speaker_count_is_returned(example_directory, speaker_count):
    diarization = tellapart.diarize(example_directory / "audio/visit1.opus", speakers=speaker_count)
    assert len(diarization.speakers) == speaker_count


def test_result_does_not_depend_on_thread_count(example_directory):
    path = example_directory / "audio/visit2.opus"
    assert tellapart.diarize(path, jobs=1) == tellapart.diarize(path, jobs=3)

"""Sustained vowels and syllable repetition, with known values."""

import re

import numpy as np
import pytest
import soundfile
from pytest import approx

import tellapart
from tellapart.audio.mixdown import Mixdown, read_mono
from tellapart.diarization.tasks import apply_task
from tellapart.formats.annotations import read_annotation
from tellapart.measures.records import UNASSIGNED_SPEAKER, MeasuredSection
from tellapart.records import SAMPLE_RATE, Audio, Diarization, Track, Turn
from tests.measures.signals import (
    measure_mixture,
    mix_utterances,
    modulate_vowel,
    synthesize_syllables,
    synthesize_vowel,
)

parselmouth = pytest.importorskip("parselmouth")
call = parselmouth.praat.call

REPORT_LABELS = {
    "pitch_mean": "Mean pitch",
    "pitch_median": "Median pitch",
    "jitter": r"Jitter \(local\)",
    "jitter_ppq5": r"Jitter \(ppq5\)",
    "shimmer": r"Shimmer \(local\)",
    "hnr": "harmonics-to-noise ratio",
}


def measure_task(*utterances, task=None):
    """Measure `utterances` as if the diarizer had found no speech in them."""
    mixture, reference = mix_utterances(*utterances)
    diarization = apply_task(Diarization((), reference.seconds), Mixdown(Audio(mixture, SAMPLE_RATE)), task)
    [section] = measure_mixture(mixture, diarization, [MeasuredSection(task=task)], praat=True)
    assert section.task == (task or "vowel")
    return section.speakers["1"]


@pytest.mark.parametrize("f0_hz", [65, 120, 300])
def test_phonation_time_is_that_of_longest_vowel(f0_hz):
    values = measure_task((0.7, "a", synthesize_vowel(1.5, f0_hz)), (3, "a", synthesize_vowel(2.4, f0_hz)))
    assert (values["phonation_time"], values["phonation_count"]) == approx((2.4, 2), abs=0.04)
    assert 3 < values["interval_start"] < values["interval_end"] < 5.4
    assert values["pitch_mean"] == approx(f0_hz, rel=0.002)
    assert values["tremor_depth"] < 0.05


@pytest.mark.parametrize(("seconds", "hnr"), [(0.6, None), (2, -3)])
def test_short_or_dysphonic_attempt_has_phonation_time_in_vowel_task(seconds, hnr):
    values = measure_task((1, "a", synthesize_vowel(seconds, hnr=hnr)), task="vowel")
    assert values["phonation_time"] == approx(seconds, abs=0.04)


def test_voice_break_does_not_end_phonation():
    values = measure_task((1, "a", synthesize_vowel(1.5)), (2.7, "a", synthesize_vowel(1.5)))
    assert (values["phonation_time"], values["voice_break_count"]) == approx((3.2, 1), abs=0.04)
    assert values["voice_break_share"] == approx(0.2 / (values["interval_end"] - values["interval_start"]), abs=0.015)


@pytest.mark.parametrize(
    ("name", "parameter", "expected"),
    [("jitter", 0.005, 0.5), ("jitter", 0.015, 1.5), ("shimmer", 0.06, 6), ("hnr", 12, 12), ("hnr", 22, 22)],
)
def test_perturbation_matches_synthetic_values(name, parameter, expected):
    assert measure_task((1, "a", synthesize_vowel(1.5, **{name: parameter})))[name] == approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("rate_hz", "frequency_depth", "amplitude_depth"), [(3, 0.08, 0.4), (5.5, 0.03, 0.1), (9, 0.01, 0.2)]
)
def test_tremor_matches_modulation(rate_hz, frequency_depth, amplitude_depth):
    values = measure_task((1, "a", modulate_vowel(3, 150, rate_hz, frequency_depth, amplitude_depth)))
    assert (values["tremor_rate"], values["amplitude_tremor_rate"]) == approx((rate_hz, rate_hz), abs=0.05)
    assert values["tremor_depth"] == approx(100 * frequency_depth, rel=0.05)
    assert values["amplitude_tremor_depth"] == approx(100 * amplitude_depth, rel=0.05)


@pytest.mark.parametrize("rate", [2.5, 5, 8])
def test_ddk_rate_matches_regular_syllables(rate):
    values = measure_task((1, "a", synthesize_syllables(np.arange(15) / rate)), task="ddk")
    assert (values["ddk_count"], values["ddk_rate"]) == approx((15, rate), rel=0.005)
    assert values["ddk_interval_cv"] < 1.5
    assert abs(values["ddk_slowing"]) < 1


def test_ddk_measures_slowing_and_irregularity_of_longest_trial():
    intervals = np.repeat([0.16, 0.18, 0.2], 6)
    trials = synthesize_syllables(np.arange(8) / 4), synthesize_syllables(np.cumsum(np.r_[0, intervals]))
    values = measure_task((1, "a", trials[0]), (4, "a", trials[1]), task="ddk")
    assert (values["ddk_count"], values["ddk_slowing"]) == approx((19, 25), abs=0.9)
    assert values["ddk_interval_cv"] == approx(100 * intervals.std(ddof=1) / intervals.mean(), abs=0.5)


@pytest.mark.parametrize("frequencies_hz", [[425], [350, 440], []])
def test_tones_and_noise_are_not_phonation(frequencies_hz):
    times = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    sound = np.sin(2 * np.pi * np.outer(frequencies_hz, times)).sum(0) / 10
    sound += np.random.default_rng(0).normal(0, 1e-4 if frequencies_hz else 0.1, len(times))
    audio = Mixdown(Audio(mix_utterances((1, "a", sound.astype(np.float32)))[0], SAMPLE_RATE))
    assert apply_task(Diarization((), 6), audio) == Diarization((), 6)


@pytest.mark.parametrize("is_in_turn", [False, True])
def test_vowel_within_conversation_changes_no_other_measure(example_directory, is_in_turn):
    samples = read_mono([Track(example_directory / "audio/visit1.opus")])[: 30 * SAMPLE_RATE]
    turns = [turn for turn in read_annotation(example_directory / "reference/visit1.rttm") if turn.end < 30]
    time = round(turns[2].end + 0.05, 2)
    extended = np.insert(samples, round(time * SAMPLE_RATE), synthesize_vowel(6, 130, hnr=25) / 2)
    shifted = [Turn(turn.start + 6, turn.end + 6, turn.speaker) if turn.start > time else turn for turn in turns]
    shifted += [Turn(time, time + 6, turns[1].speaker)] * is_in_turn
    [before] = measure_mixture(samples, Diarization(tuple(turns), 30), praat=True)
    after, vowel = measure_mixture(extended, Diarization(tuple(sorted(shifted)), 36), praat=True)
    for speaker, values in before.speakers.items():
        assert after.speakers[speaker] == approx(values, rel=0.02, abs=0.011)
    assert vowel.speakers[turns[1].speaker if is_in_turn else UNASSIGNED_SPEAKER]["phonation_time"] == approx(
        6, abs=0.05
    )

    estimated = apply_task(Diarization(tuple(sorted(shifted)), 36), Mixdown(Audio(extended, SAMPLE_RATE)))
    assert np.ravel(estimated.phonation) == approx([time, time + 6], abs=0.05)
    assert not any(turn.start < time + 3 < turn.end for turn in estimated.turns)


def test_vowel_within_conversation_shifts_turns_and_changes_none(example_directory):
    samples = read_mono([Track(example_directory / "audio/visit1.opus")])[: 32 * SAMPLE_RATE]
    before = tellapart.diarize(Audio(samples, SAMPLE_RATE), jobs=1)
    time = round(before.turns[2].end + 0.05, 2)
    extended = np.insert(samples, round(time * SAMPLE_RATE), synthesize_vowel(4.5, 130, hnr=25) / 2)
    after = tellapart.diarize(Audio(extended, SAMPLE_RATE), jobs=1)
    assert after.speakers == before.speakers
    for speaker in before.speakers:
        spans = before.spans(speaker)
        assert after.spans(speaker) == approx(spans + 4.5 * (spans > time), abs=0.1)


WITHHELD_MARK = pytest.mark.xfail(strict=True, reason="Its own noise may mask a room, so shimmer and HNR are withheld.")


@pytest.mark.parametrize("name", ["als1", "als4", "als8", pytest.param("hc1", marks=WITHHELD_MARK), "hc7", "hc8"])
def test_real_vowel_matches_praat_voice_report(data_directory, name):
    path = data_directory / "vowels" / f"{name}.flac"
    [row] = tellapart.measure(path, jobs=1)
    samples, sample_rate = soundfile.read(path)
    sound = parselmouth.Sound(samples, sample_rate).extract_part(row["interval_start"], row["interval_end"])
    pitch = sound.to_pitch_cc()
    objects = [sound, pitch, call([sound, pitch], "To PointProcess (cc)")]
    report = call(objects, "Voice report", 0, 0, 75, 600, 1.3, 1.6, 0.03, 0.45)
    expected = {column: float(re.search(rf"{label}: ([\d.]+)", report)[1]) for column, label in REPORT_LABELS.items()}
    assert {column: row[column] for column in expected} == approx(expected, rel=0.02)
    assert (row["task"], row["phonation_time"]) == ("vowel", approx(len(samples) / sample_rate, abs=0.03))

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from tellapart.errors import UsageError
from tellapart.measures import dictionary
from tellapart.measures.records import MeasureConfig, MeasuredSection
from tellapart.records import SAMPLE_RATE, Turn
from tests.measures.signals import measure_mixture, mix_utterances, synthesize_syllables, synthesize_vowel

SCRIPT = [
    (1.0, 3.0, "doctor"),
    (3.4, 5.0, "patient"),  # a latency of 0.4
    (5.5, 7.0, "patient"),  # a pause of 0.5
    (7.1, 8.0, "patient"),  # too short for a pause
    (9.5, 13.0, "patient"),  # a pause of 1.5
    (10.0, 10.4, "doctor"),  # a backchannel
    (12.4, 15.0, "doctor"),  # an interruption
    (15.8, 17.0, "patient"),  # a latency of 0.8
]


@pytest.fixture(scope="module")
def utterances():
    return [
        (start, speaker, synthesize_vowel(end - start, 110 if speaker == "doctor" else 210))
        for start, end, speaker in SCRIPT
    ]


@pytest.mark.parametrize("padding_seconds", [0, 0.2])
def test_timing_matches_script_with_padded_turns(utterances, padding_seconds):
    non_overlapping = [utterance for utterance in utterances if utterance[0] not in (10.0, 12.4)]
    patient = measure_mixture(
        *mix_utterances(
            *non_overlapping,
            (13.5, "doctor", utterances[0][2][: SAMPLE_RATE * 3 // 2]),
            padding_seconds=padding_seconds,
        )
    )[0].speakers["patient"]
    assert patient["speech_seconds"] == approx(8.8, abs=0.06)
    assert (patient["turn_count"], patient["pause_count"], patient["latency_count"]) == (2, 2, 2)
    assert patient["pause_mean"] == approx(1.0, abs=0.02)
    assert patient["pause_share"] == approx(2 / 10.8, abs=0.005)
    assert patient["latency_median"] == approx(0.6, abs=0.02)
    assert patient["turn_mean"] == approx(5.4, abs=0.02)


def test_overlap_is_classified_as_backchannel_or_interruption(utterances):
    doctor, patient = measure_mixture(*mix_utterances(*utterances))[0].speakers.values()
    assert (doctor["turn_count"], doctor["backchannel_count"]) == (2, 1)
    assert (doctor["interruptions_made"], doctor["interruptions_received"]) == (1, 0)
    assert (patient["interruptions_made"], patient["interruptions_received"]) == (0, 1)
    assert doctor["latency_median"] == approx(-0.6, abs=0.02)
    assert doctor["speech_share"] == approx(5.0 / 13.8, abs=0.005)


def test_undefined_measure_has_reason(utterances):
    values = measure_mixture(*mix_utterances(utterances[0]))[0].speakers["doctor"]
    assert values["pause_mean"] == "no pause within a turn"
    assert values["latency_median"] == "never follows another voice"
    assert values.keys() == {column.name for column in dictionary.MEASURE_COLUMNS}


@pytest.mark.parametrize(("shortest_pause", "expected_count"), [(0.08, 3), (0.25, 2), (1.0, 1)])
def test_shortest_pause_sets_pause_count(utterances, shortest_pause, expected_count):
    assert (
        measure_mixture(*mix_utterances(*utterances), shortest_pause=shortest_pause)[0].speakers["patient"][
            "pause_count"
        ]
        == expected_count
    )


@pytest.mark.parametrize("seconds", [0, -1, 250, float("nan")])
def test_out_of_range_shortest_pause_raises(seconds):
    with pytest.raises(UsageError, match="in seconds"):
        MeasureConfig(shortest_pause=seconds)


def test_pauses_and_latencies_do_not_cross_excluded_spans(utterances):
    mixture, diarization = mix_utterances(*utterances)
    excluded = measure_mixture(mixture, diarization, excluded=[(8.5, 8.501), (15.2, 15.3)])[0].speakers["patient"]
    assert (excluded["pause_count"], excluded["latency_count"]) == (1, 1)


def test_unsure_span_affects_acoustic_measures_only(utterances):
    mixture, diarization = mix_utterances(*utterances)
    certain = measure_mixture(mixture, diarization)[0].speakers["patient"]
    uncertain = measure_mixture(mixture, replace(diarization, unsure=((5.4, 8.1),)))[0].speakers["patient"]
    assert all(uncertain[column.name] == certain[column.name] for column in dictionary.TIMING_COLUMNS)
    assert uncertain["seconds_used"] == approx(certain["seconds_used"] - 2.5, abs=0.03)


def test_sections_are_measured_separately_and_pooled_by_name(utterances):
    sections = [
        MeasuredSection("free", 3, 5.2),
        MeasuredSection("reading", 5.2, 9),
        MeasuredSection("free", 15.5),
        MeasuredSection("late", 60, 70),
    ]
    free, reading, late = measure_mixture(*mix_utterances(*utterances), sections)
    assert free.speakers["patient"]["speech_seconds"] == approx(2.8, abs=0.03)
    assert free.speakers["patient"]["pause_count"] == 0
    assert [(turn.start, turn.end) for turn in reading.turns] == [approx((5.5, 8.0), abs=0.015)]
    assert not late.speakers


def test_turn_truncated_by_section_boundary_is_dropped(utterances):
    [section] = measure_mixture(*mix_utterances(*utterances), [MeasuredSection("", 2.97, 9)])
    assert list(section.speakers) == ["patient"]
    assert section.speakers["patient"]["latency_count"] == 0


@pytest.mark.parametrize("snr_db", [25, 35, 60])
def test_pauses_within_turn_are_detected_in_noise(snr_db):
    click = (3.5, "a", synthesize_vowel(0.05)[400:560] / 50)
    utterances = (1, "a", synthesize_vowel(2)), click, (4, "a", synthesize_vowel(1)), (5.4, "a", synthesize_vowel(1))
    mixture, diarization = mix_utterances(*utterances, noise_rms=0.1 * 10 ** (-snr_db / 20))
    [turn] = measure_mixture(mixture, replace(diarization, turns=(Turn(0.9, 6.5, "a"),)))[0].turns
    assert turn.pauses == approx((1.0, 0.4), abs=0.02)


@pytest.mark.parametrize(("gap", "gain", "expected_count"), [(0.4, 0.1, 0), (0.4, 0.002, 1), (0.9, 0.1, 1)])
def test_short_gap_is_pause_only_if_silent(gap, gain, expected_count):
    mixture, diarization = mix_utterances(
        (1, "a", synthesize_vowel(1)), (2, "weak", synthesize_vowel(gap) * gain), (2 + gap, "a", synthesize_vowel(1))
    )
    hypothesis = replace(diarization, turns=diarization.turns[::2])
    assert measure_mixture(mixture, hypothesis)[0].speakers["a"]["pause_count"] == expected_count


def test_quiet_speaker_keeps_speech_seconds(utterances):
    quiet = [
        (start, speaker, samples * (0.03 if speaker == "patient" else 1)) for start, speaker, samples in utterances
    ]
    assert measure_mixture(*mix_utterances(*quiet, noise_rms=1e-5))[0].speakers["patient"]["speech_seconds"] == approx(
        8.8, abs=0.06
    )


@pytest.mark.parametrize("rate", [2, 4, 6])
def test_syllable_rates_match_modulation_rate(rate):
    envelope = 0.55 - 0.45 * np.cos(2 * np.pi * rate * np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE)
    values = measure_mixture(
        *mix_utterances((1, "a", synthesize_vowel(3) * envelope), (5, "a", synthesize_vowel(3) * envelope))
    )[0].speakers["a"]
    assert values["articulation_rate"] == approx(rate, rel=0.02)
    assert values["syllable_rate"] == approx(rate * 6 / 7, rel=0.02)


def test_shortest_pause_affects_only_pause_dependent_measures():
    envelope = 0.55 - 0.45 * np.cos(2 * np.pi * 4 * np.arange(SAMPLE_RATE) / SAMPLE_RATE)
    recording = mix_utterances((1, "a", synthesize_vowel(1) * envelope), (2.5, "a", synthesize_vowel(1) * envelope))
    default, long_pause = (measure_mixture(*recording, shortest_pause=pause)[0].speakers["a"] for pause in (0.25, 1))
    assert (default["articulation_rate"], long_pause["articulation_rate"]) == approx((8 / 2, 8 / 2.5), rel=0.02)
    assert all(default[name] == approx(long_pause[name]) for name in ("syllable_rate", "seconds_used", "snr"))


def test_latency_spread_and_pause_times_match_script(utterances):
    [section] = measure_mixture(*mix_utterances(*utterances))
    patient = section.speakers["patient"]
    assert (patient["latency_sd"], patient["latency_iqr"]) == approx((0.4 / np.sqrt(2), 0.2), abs=0.02)
    assert section.speakers["doctor"]["latency_sd"] == "fewer than two latencies"
    assert [start for turn in section.turns for start in turn.pause_starts] == approx([5, 8], abs=0.02)


def test_each_turn_has_its_own_pitch_intensity_and_rate(monkeypatch):
    monkeypatch.setattr("tellapart.measures.speech.MAX_SPEECH_SECONDS", 2)  # so that the second turn is not sampled
    slow = synthesize_syllables(np.arange(0, 2, 1 / 4), 120, 0.2)
    fast = synthesize_syllables(np.arange(0, 2, 1 / 6), 150, 0.13)
    recording = mix_utterances((1, "a", slow), (3.5, "b", slow), (6, "a", fast / 2))
    first, _, second = measure_mixture(*recording, praat=True)[0].turns
    assert (first.pitch_hz, second.pitch_hz) == approx((120, 150), rel=0.01)
    assert (first.articulation_rate, second.articulation_rate) == approx((4, 6), rel=0.04)
    assert first.intensity_db - second.intensity_db == approx(6, abs=0.6)


def test_noise_bursts_are_not_syllables():
    envelope = 0.55 - 0.45 * np.cos(2 * np.pi * 4 * np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE)
    bursts = (np.random.default_rng(0).normal(0, 0.1, len(envelope)) * envelope).astype(np.float32)
    assert (
        measure_mixture(*mix_utterances((1, "a", bursts)))[0].speakers["a"]["articulation_rate"]
        == "too few voiced syllables"
    )


def test_digital_silence_has_no_speakers():
    mixture, diarization = mix_utterances((1, "a", np.zeros(2 * SAMPLE_RATE, np.float32)), noise_rms=0)
    assert not measure_mixture(mixture, diarization, praat=True)[0].speakers

"""Measures are withheld where the room, the line or the noise invalidates them, and only there."""

import numpy as np
import pytest
import soxr
from pytest import approx
from scipy.signal import oaconvolve

from tellapart.audio.mixdown import read_mono
from tellapart.measures.records import MeasuredSection
from tellapart.records import SAMPLE_RATE, Diarization, Track, Turn
from tests.measures.signals import measure_mixture, mix_utterances, synthesize_syllables, synthesize_vowel

pytest.importorskip("parselmouth")

ROOM_COLUMNS = {"shimmer", "hnr", "cpps"}
TIMING_COLUMNS = {"pause_count", "pause_median", "backchannel_count", "interruptions_made", "interruptions_received"}


def find_columns(values, reason):
    return {name for name, value in values.items() if isinstance(value, str) and value.startswith(reason)}


def measure_samples(samples, noise_rms=1e-4, **options):
    return measure_mixture(*mix_utterances((1, "a", samples), noise_rms=noise_rms), **options)[0].speakers["a"]


@pytest.fixture(scope="module")
def speech(data_directory):
    return read_mono([Track(data_directory / "voices/dev/ls121/121726.opus")])[: 12 * SAMPLE_RATE]


def test_dry_speech_keeps_its_measures(speech):
    values = measure_samples(speech, praat=True)
    assert values["reverberation_drr"] > 15
    assert all(isinstance(values[name], float) for name in ROOM_COLUMNS)


@pytest.mark.parametrize("room", ["h229_Office", "h001_Bedroom", "h163_Bathroom"])
def test_measured_room_withholds_shimmer_hnr_and_cpps(data_directory, speech, room):
    response = read_mono([Track(data_directory / "rooms" / f"{room}.wav")])
    values = measure_samples(oaconvolve(speech, response / np.linalg.norm(response)), 1e-5, praat=True)
    assert find_columns(values, "reverberation") == ROOM_COLUMNS


def test_speech_too_short_to_estimate_reverberation_withholds_the_same(speech):
    values = measure_samples(speech[: 2 * SAMPLE_RATE], praat=True)
    assert find_columns(values, "reverberation") == {*ROOM_COLUMNS, "reverberation_drr"}


def test_vowel_task_takes_reverberation_from_spoken_instruction(data_directory, speech):
    response = read_mono([Track(data_directory / "rooms/h110_Office.wav")])
    dry, diarization = mix_utterances((1, "examiner", speech[: 5 * SAMPLE_RATE]), (7, "a", synthesize_vowel(3, hnr=25)))
    wet = oaconvolve(dry, response / np.linalg.norm(response)) / 4
    values = measure_mixture(wet, diarization, [MeasuredSection(task="vowel")], praat=True)[0].speakers["a"]
    assert {*ROOM_COLUMNS, "shimmer_apq3"} <= find_columns(values, "reverberation")


@pytest.mark.parametrize("name", ["als1", "als4", "hc7"])
@pytest.mark.parametrize(("room", "expected"), [(None, set()), ("h001_Bedroom", ROOM_COLUMNS)])
def test_vowel_without_speech_is_withheld_only_in_a_room(data_directory, name, room, expected):
    vowel = read_mono([Track(data_directory / "vowels" / f"{name}.flac")])[: 4 * SAMPLE_RATE]
    response = read_mono([Track(data_directory / "rooms" / f"{room}.wav")]) if room else [1]
    samples = oaconvolve(vowel, response)
    mixture, diarization = mix_utterances((1, "a", 0.05 * samples / samples.std()), noise_rms=1e-5)
    values = measure_mixture(mixture, diarization, [MeasuredSection(task="vowel")], praat=True)[0].speakers["a"]
    assert find_columns(values, "reverberation") & ROOM_COLUMNS == expected


@pytest.mark.parametrize("name", ["als4", "hc6"])
@pytest.mark.parametrize(("room", "expected"), [(None, set()), ("h001_Bedroom", ROOM_COLUMNS)])
@pytest.mark.parametrize(("noise_exponent", "background_rms"), [(0, 1e-3), (0, 1e-5), (1, 0)])
def test_background_noise_does_not_hide_the_room_of_a_vowel(
    data_directory, name, room, expected, noise_exponent, background_rms
):
    """White or pink noise at an SNR of 34 dB, which continues, is gated or is muted around the vowel."""
    vowel = read_mono([Track(data_directory / "vowels" / f"{name}.flac")])[: 4 * SAMPLE_RATE]
    response = read_mono([Track(data_directory / "rooms" / f"{room}.wav")]) if room else [1]
    samples = oaconvolve(vowel, response)[: len(vowel)]
    spectrum = np.fft.rfft(np.random.default_rng(2).normal(size=len(vowel)))
    noise = np.fft.irfft(spectrum / (200 + np.arange(len(spectrum))) ** (noise_exponent / 2), len(vowel))
    noisy = 0.05 * samples / samples.std() + np.sqrt(1e-6 - background_rms**2) * noise / noise.std()
    mixture, diarization = mix_utterances((1, "a", noisy), noise_rms=background_rms)
    values = measure_mixture(mixture, diarization, [MeasuredSection(task="vowel")], praat=True)[0].speakers["a"]
    assert find_columns(values, "reverberation") & ROOM_COLUMNS == expected


def test_vowel_whose_breath_noise_is_masked_is_withheld():
    mixture, diarization = mix_utterances((1, "a", synthesize_vowel(3)), noise_rms=0.005)
    values = measure_mixture(mixture, diarization, [MeasuredSection(task="vowel")], praat=True)[0].speakers["a"]
    assert find_columns(values, "reverberation cannot be estimated") >= ROOM_COLUMNS


@pytest.mark.parametrize("room", ["h027_Classroom", "h110_Office"])
def test_rumble_does_not_hide_the_room_of_a_trimmed_vowel(data_directory, room):
    vowel, response, noise = (
        read_mono([Track(data_directory / name)])
        for name in ("vowels/hc5.flac", f"rooms/{room}.wav", "noise/city.flac")
    )
    samples, noise = oaconvolve(vowel, response)[: len(vowel)], noise[: len(vowel)]
    mixture = (0.05 * samples / samples.std() + 0.003 * noise / noise.std()).astype(np.float32)
    diarization = Diarization((Turn(0, seconds := len(vowel) / SAMPLE_RATE, "a"),), seconds)
    values = measure_mixture(mixture, diarization, [MeasuredSection(task="vowel")], praat=True)[0].speakers["a"]
    assert find_columns(values, "reverberation") >= ROOM_COLUMNS


def test_dry_vowel_needs_a_higher_snr_than_speech():
    mixture, diarization = mix_utterances((1, "a", synthesize_vowel(3, hnr=10)), noise_rms=0.005)
    values = measure_mixture(mixture, diarization, [MeasuredSection(task="vowel")], praat=True)[0].speakers["a"]
    assert find_columns(values, "SNR under 30") >= ROOM_COLUMNS and isinstance(values["jitter"], float)


@pytest.mark.parametrize("options", [{"hnr": 5}, {"hnr": 25, "shimmer": 0.2}])
def test_breathy_or_diplophonic_vowel_is_not_reverberant(options):
    mixture, diarization = mix_utterances((1, "a", synthesize_vowel(3, **options)))
    values = measure_mixture(mixture, diarization, [MeasuredSection(task="vowel")])[0].speakers["a"]
    assert values["reverberation_drr"] > 15


def test_drr_matches_synthetic_room_and_noise_withholds_timing(speech):
    tail = np.random.default_rng(0).normal(size=6400) * np.logspace(0, -3, 6400)
    reverberant_speech = oaconvolve(speech, np.r_[1, np.zeros(40), tail / np.linalg.norm(tail) / 2]).astype(np.float32)
    values = measure_samples(reverberant_speech, reverberant_speech.std() / 18)
    assert values["reverberation_drr"] == approx(6, abs=3)
    assert find_columns(values, "reverberation") == TIMING_COLUMNS


def test_telephone_band_withholds_what_it_biases():
    narrow = soxr.resample(soxr.resample(synthesize_vowel(1.5, hnr=25), SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)
    values = measure_samples(narrow, 1e-6, praat=True)
    assert values["bandwidth"] == approx(4000, abs=200)
    expected = {"turn_median", "pause_count", "backchannel_count", "shimmer", "hnr", "cpps", "f1", "f2", "f3"}
    assert find_columns(values, "bandwidth under") == expected
    assert values["jitter"] < 0.2


def test_egemaps_features_of_withheld_formants_are_withheld():
    pytest.importorskip("opensmile")
    narrow = soxr.resample(soxr.resample(synthesize_vowel(1.5, hnr=25), SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)
    values = measure_samples(narrow, 1e-6, egemaps=True)
    dependent = {name for name in values if name.startswith(("egemaps_F1", "egemaps_F2", "egemaps_F3")) or "A3" in name}
    assert len(dependent) == 20
    assert dependent <= find_columns(values, "bandwidth under")


def test_snr_ignores_digital_padding_and_distant_events():
    mixture, diarization = mix_utterances(
        (2, "a", synthesize_vowel(2)), (5, "b", np.zeros(SAMPLE_RATE)), noise_rms=0.01
    )
    event = np.random.default_rng(1).normal(0, 0.2, 15 * SAMPLE_RATE)
    for suffix in ([], np.zeros(15 * SAMPLE_RATE), event):
        [section] = measure_mixture(np.r_[mixture, suffix].astype(np.float32), diarization)
        assert section.speakers["a"]["snr"] == approx(20, abs=0.3)


def test_laughter_is_left_out_of_voice_measures():
    speech, laugh = synthesize_vowel(3, 120), synthesize_syllables(np.arange(8) / 5, 330)
    values = measure_samples(np.r_[speech, laugh], praat=True)
    assert values["seconds_used"] == approx(2.8, abs=0.1)
    assert values["pitch_sd"] < 0.05


def test_crying_is_left_out_of_voice_measures(data_directory, speech):
    cry = read_mono([Track(data_directory / "noise-train/crying_baby-151079.opus")])
    with_cry = np.r_[speech, np.zeros(SAMPLE_RATE // 2, np.float32), cry * speech.std() / cry.std()]
    before, after = (measure_samples(samples, praat=True) for samples in (speech, with_cry))
    assert after["seconds_used"] < before["seconds_used"] + 1
    assert (after["pitch_median"], after["jitter"]) == approx((before["pitch_median"], before["jitter"]), rel=0.03)

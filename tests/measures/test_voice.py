import numpy as np
import pytest
from pytest import approx

from tellapart.audio.mixdown import read_mono
from tellapart.measures.sampling import select_evenly, split_spans
from tellapart.records import SAMPLE_RATE, Track
from tests.measures.signals import measure_mixture, mix_utterances, synthesize_vowel

parselmouth = pytest.importorskip("parselmouth")
call = parselmouth.praat.call


def measure_samples(samples, **options):
    return measure_mixture(*mix_utterances((1, "a", samples), **options), praat=True)[0].speakers["a"]


@pytest.mark.parametrize("f0_hz", [62, 120, 230, 420])
def test_pitch_matches_synthetic_f0(f0_hz):
    values = measure_samples(synthesize_vowel(1.2, f0_hz))
    assert values["pitch_median"] == approx(f0_hz, rel=0.002)
    assert values["pitch_sd"] < 0.05
    assert values["jitter"] < 0.1
    assert values["pitch_floor"] < f0_hz < values["pitch_ceiling"] < 2 * f0_hz


def test_high_frames_do_not_widen_pitch_range():
    values = measure_samples(np.r_[synthesize_vowel(1.2, 120), synthesize_vowel(0.6, 220)])
    assert values["pitch_ceiling"] == approx(240, rel=0.01)
    assert values["pitch_range"] < 12.1


def test_pitch_and_intensity_spread_match_synthetic_values():
    values = measure_samples(np.r_[synthesize_vowel(1.5, 120), synthesize_vowel(1.5, 120 * 2 ** (4 / 12)) / 2])
    assert (values["pitch_sd"], values["pitch_range"]) == approx((2, 4), abs=0.05)
    assert values["intensity_sd"] == approx(3, abs=0.15)


def test_formants_match_synthetic_values():
    values = measure_samples(synthesize_vowel(1.2, 100))
    assert (values["f1"], values["f2"], values["f3"]) == approx((650, 1200, 2600), rel=0.03)


def test_speech_matches_praat_at_default_time_steps(example_directory):
    samples = read_mono([Track(example_directory / "audio" / "visit1.opus")])
    samples = samples[
        np.repeat(np.abs(samples[: len(samples) // 1600 * 1600]).reshape(-1, 1600).max(1) > 0.02, 1600).nonzero()
    ]
    samples = samples[: 6 * SAMPLE_RATE]
    values, sound = measure_samples(samples), parselmouth.Sound(samples.astype(float), SAMPLE_RATE)
    pitch = sound.to_pitch(pitch_floor=values["pitch_floor"], pitch_ceiling=values["pitch_ceiling"])
    pulses, periods = call([sound, pitch], "To PointProcess (cc)"), (0, 0, 0.0001, 0.02, 1.3)
    cepstrogram = call(sound, "To PowerCepstrogram", 60, 0.002, 5000, 50)
    smoothing = (False, 0.01, 0.001, 60, 330, 0.05, "Parabolic", 0.001, 0, "Straight", "Robust")
    assert values["pitch_median"] == approx(call(pitch, "Get quantile", 0, 0, 0.5, "Hertz"), rel=0.01)
    assert values["jitter"] == approx(100 * call(pulses, "Get jitter (local)", *periods), rel=0.06)
    assert values["shimmer"] == approx(100 * call([sound, pulses], "Get shimmer (local)", *periods, 1.6), rel=0.06)
    assert values["hnr"] == approx(call(sound.to_harmonicity_cc(), "Get mean", 0, 0), abs=0.3)
    assert values["cpps"] == approx(call(cepstrogram, "Get CPPS", *smoothing), abs=0.2)
    formants = sound.to_formant_burg(maximum_formant=5000 if values["pitch_median"] < 160 else 5500)
    voiced = [time for time in formants.xs() if pitch.get_value_at_time(time) > 0]
    medians = [np.nanmedian([formants.get_value_at_time(number, time) for time in voiced]) for number in (1, 2, 3)]
    assert [values["f1"], values["f2"], values["f3"]] == approx(medians, rel=0.02)


def test_overlap_and_segment_boundaries_are_excluded():
    utterances = (
        (1, "a", synthesize_vowel(1.5, 120)),
        (3, "a", synthesize_vowel(3, 135)),
        (4.5, "b", 3 * synthesize_vowel(3, 170, jitter=0.03)),
    )
    values = measure_mixture(*mix_utterances(*utterances), praat=True)[0].speakers["a"]
    assert values["seconds_used"] == approx(2.9, abs=0.03)
    assert values["pitch_range"] == approx(12 * np.log2(135 / 120), abs=0.05)
    assert values["jitter"] < 0.1


def test_low_snr_withholds_perturbation():
    values = measure_samples(synthesize_vowel(1.5), noise_rms=0.1 * 10 ** (-12 / 20))
    assert values["snr"] == approx(12.3, abs=0.4)
    assert values["pitch_median"] == approx(120, rel=0.01)
    assert all(values[name].startswith("SNR under") for name in ("jitter", "shimmer", "hnr", "cpps"))


def test_clipping_withholds_all_but_pitch():
    clipped = np.clip(6 * synthesize_vowel(1.5), -1, 1)
    values = measure_samples(clipped)
    assert values["clipping"] == approx(np.mean(np.abs(clipped) == 1), abs=0.01)
    assert values["shimmer"] == values["intensity_sd"] == "over 1% clipped"
    assert values["pitch_median"] == approx(120, rel=0.01)


def test_whisper_has_no_pitch():
    values = measure_samples(np.random.default_rng(2).normal(0, 0.05, 2 * SAMPLE_RATE).astype(np.float32))
    assert values["pitch_median"] == values["jitter"] == "too little voiced speech"


def test_short_speech_has_timing_only():
    values = measure_samples(synthesize_vowel(0.4))
    assert values["speech_seconds"] == approx(0.4, abs=0.02)
    assert values["pitch_median"] == values["snr"] == "under 1 s of speech alone"


def test_long_speech_is_sampled_evenly():
    segments = split_spans(np.array([[0.0, 3000.0], [3001.0, 3005.0]]), 20)
    selected = segments[select_evenly(segments[:, 1] - segments[:, 0], 300)]
    assert np.ptp(selected, axis=1).sum() == approx(300, abs=20)
    assert np.histogram(selected[:, 0], 3, (0, 3005))[0] == approx([5, 5, 5], abs=1)


def test_egemaps_skips_unvoiced_segments():
    pytest.importorskip("opensmile")
    white_noise = np.random.default_rng(2).normal(0, 0.05, 2 * SAMPLE_RATE).astype(np.float32)
    mixture, diarization = mix_utterances(
        (1, "a", synthesize_vowel(2, 220)),
        (4, "a", white_noise),
        (7, "b", white_noise),
        (10, "c", synthesize_vowel(0.4)),
    )
    voiced, whispered, short = measure_mixture(mixture, diarization, egemaps=True)[0].speakers.values()
    pitch = "egemaps_F0semitoneFrom27.5Hz_sma3nz_amean"
    assert sum(name.startswith("egemaps_") for name in voiced) == 88
    assert voiced[pitch] == approx(36, abs=0.1)
    assert whispered[pitch] == "no frames of this kind"
    assert short.keys() == voiced.keys()


def test_egemaps_is_withheld_with_matching_praat_measure():
    pytest.importorskip("opensmile")
    values = measure_mixture(*mix_utterances((1, "a", synthesize_vowel(1.5)), noise_rms=0.02), egemaps=True)[
        0
    ].speakers["a"]
    withheld = {
        name.split("_")[1] for name, value in values.items() if value == "SNR under 20 dB" and "egemaps" in name
    }
    assert withheld == {"jitterLocal", "shimmerLocaldB", "HNRdBACF"}

"""Praat's voice report, and tremor, for the steady part of a sustained vowel. Requires the `praat` extra."""

import re

import numpy as np
from numpy.fft import rfft, rfftfreq
from parselmouth.praat import call

from tellapart.measures.records import UNVOICED_REASON, MeasureValues
from tellapart.measures.voice import (
    MIN_F0_HZ,
    STANDARD_FLOOR_HZ,
    Doubles,
    PitchTracker,
    VoiceAnalysis,
    create_sound,
    fit_pitch_tracker,
    measure_voice,
)
from tellapart.records import SAMPLE_RATE, Audio, Floats

_STANDARD_CEILING_HZ = 600.0
_LOW_VOICE_FLOOR_HZ = 62.0  # a fitted floor below this means that the F0 approaches Praat's default floor
_REPORT_ARGUMENTS = (1.3, 1.6, 0.03, 0.45)  # Praat's defaults: period and amplitude factors, silence, voicing
_REPORT_FIELDS = {
    "pitch_mean": ("Mean pitch", 1),
    "pitch_sd_hz": ("Standard deviation", 1),
    "pitch_min": ("Minimum pitch", 1),
    "pitch_max": ("Maximum pitch", 1),
    "jitter": ("Jitter (local)", 1),
    "jitter_absolute": ("Jitter (local, absolute)", 1e6),
    "jitter_rap": ("Jitter (rap)", 1),
    "jitter_ppq5": ("Jitter (ppq5)", 1),
    "jitter_ddp": ("Jitter (ddp)", 1),
    "shimmer": ("Shimmer (local)", 1),
    "shimmer_db": ("Shimmer (local, dB)", 1),
    "shimmer_apq3": ("Shimmer (apq3)", 1),
    "shimmer_apq5": ("Shimmer (apq5)", 1),
    "shimmer_apq11": ("Shimmer (apq11)", 1),
    "shimmer_dda": ("Shimmer (dda)", 1),
    "hnr": ("Mean harmonics-to-noise ratio", 1),
    "unvoiced_share": ("Fraction of locally unvoiced frames", 0.01),
    "voice_break_count": ("Number of voice breaks", 1),
    "voice_break_share": ("Degree of voice breaks", 0.01),
}
"""For each column, the label of its line in the report, and the factor that converts the printed number."""

_TREMOR_BAND_HZ = (2.0, 15.0)
_TREMOR_PEAK_WIDTH_HZ = 1.0  # on each side; the rate of a real tremor wanders
_MIN_TREMOR_SECONDS = 1.0
_MAX_F0_DEVIATION_OCTAVES = 0.5  # a frame further from the median is an octave error


def _parse_report(report: str) -> MeasureValues:
    values: MeasureValues = {}
    for column, (label, factor) in _REPORT_FIELDS.items():
        match = re.search(rf"{re.escape(label)}: (-?\d[\d.]*(?:E-?\d+)?)", report)
        values[column] = float(match[1]) * factor if match else UNVOICED_REASON
    return values | {"voice_break_count": int(values["voice_break_count"])}


def _measure_modulation(contour: Doubles, frame_rate: float) -> tuple[float, float]:
    """Return the frequency of the strongest modulation in the tremor band, and its amplitude in % of the mean."""
    positions = np.linspace(-1, 1, len(contour))
    deviation = contour / np.polynomial.Polynomial.fit(positions, contour, 2)(positions) - 1
    window, fft_size = np.hanning(len(contour)), max(len(contour), round(100 * frame_rate))
    power, frequencies = np.square(np.abs(rfft(deviation * window, fft_size))), rfftfreq(fft_size, 1 / frame_rate)
    is_peak = np.r_[False, (power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]), False]
    is_in_band = (frequencies >= _TREMOR_BAND_HZ[0]) & (frequencies <= _TREMOR_BAND_HZ[1])
    rate_hz = frequencies[is_in_band][np.argmax((power * is_peak)[is_in_band])]
    main_lobe_hz = 2 * frame_rate / len(contour)
    peak_power = power[np.abs(frequencies - rate_hz) <= max(_TREMOR_PEAK_WIDTH_HZ, main_lobe_hz)].sum()
    return float(rate_hz), float(100 * np.sqrt(4 * peak_power / fft_size / np.square(window).sum()))


def _measure_tremor(samples: Floats, times: Doubles, f0_hz: Doubles) -> MeasureValues:
    columns = ("tremor_rate", "tremor_depth", "amplitude_tremor_rate", "amplitude_tremor_depth")
    if len(samples) < _MIN_TREMOR_SECONDS * SAMPLE_RATE:
        return dict.fromkeys(columns, f"steady part under {_MIN_TREMOR_SECONDS:g} s")
    median_hz, frame_rate = np.percentile(f0_hz[f0_hz > 0], 50, method="nearest"), 1 / (times[1] - times[0])
    is_valid = np.abs(np.log2(np.maximum(f0_hz, 1) / median_hz)) < _MAX_F0_DEVIATION_OCTAVES
    window = np.hanning(round(2 * SAMPLE_RATE / median_hz) + 1)  # two periods long, so it cancels every harmonic
    power = np.convolve(np.square(samples - samples.mean()), window, "same")
    contours = f0_hz, np.sqrt(power[(times * SAMPLE_RATE).astype(int)])
    results = (_measure_modulation(np.interp(times, times[is_valid], c[is_valid]), frame_rate) for c in contours)
    return dict(zip(columns, (value for result in results for value in result), strict=True))


def measure_steady_vowel(samples: Floats, source: Audio) -> MeasureValues | None:
    """Return the voice measures of `samples`, or None if they are not voiced.

    `source` is the same interval at the file's sample rate. The voice report uses it, and Praat's default pitch range
    unless the voice is too low for that, so that it equals the report that a user gets in Praat.
    """
    if (fitted := fit_pitch_tracker([samples])) is None:
        return None
    floor_hz = MIN_F0_HZ if fitted.floor_hz < _LOW_VOICE_FLOOR_HZ else STANDARD_FLOOR_HZ
    sound, tracker = create_sound(source.samples, source.rate), PitchTracker(floor_hz, _STANDARD_CEILING_HZ)
    pitch = sound.to_pitch_cc(pitch_floor=tracker.floor_hz, pitch_ceiling=tracker.ceiling_hz)
    if not (analysis := VoiceAnalysis([samples], [pitch], tracker)).is_voiced:
        return None
    objects = [sound, pitch, call([sound, pitch], "To PointProcess (cc)")]
    report = _parse_report(call(objects, "Voice report", 0, 0, floor_hz, tracker.ceiling_hz, *_REPORT_ARGUMENTS))
    tremor = _measure_tremor(samples, pitch.xs(), pitch.selected_array["frequency"])
    return measure_voice(analysis, report) | report | tremor

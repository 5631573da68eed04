"""F0, intensity, perturbation and formants of running speech. Requires the `praat` extra.

Each segment is analysed separately and the frames are pooled, so no window or period spans a segment boundary.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import parselmouth
from numpy.typing import NDArray
from parselmouth.praat import call

from tellapart.measures.periodicity import compute_cpp_frames, compute_hnr_frames, resample_sharply
from tellapart.measures.records import UNVOICED_REASON, MeasureValues
from tellapart.records import SAMPLE_RATE, Floats

Doubles = NDArray[np.float64]

MIN_F0_HZ = 50.0
STANDARD_FLOOR_HZ = 75.0
"""Praat's default pitch floor. It sets the window length for HNR, so it is lowered only if necessary."""

_MAX_F0_HZ = 800.0
_OCTAVE_COST = 0.06  # with Praat's default of 0.01, a 50 Hz floor halves the F0 of a rough voice
_RANGE_FACTORS = np.array([0.75, 1.5])  # times the first pass's quartiles
_QUARTILE_LIMITS = np.array([3 / 4, 4 / 3])  # times its median; in the telephone band many frames lock onto a harmonic
_FIRST_PASS_STEP_SECONDS = (0.04, 0.08)
_PITCH_STEP_SECONDS = 0.01
_MIN_VOICED_SECONDS = 0.5
_MIN_VOICED_RATIO = 0.15  # whisper and noise have fewer spurious voiced frames than this
_MAX_FRAME_COUNT = 1200  # for CPPS and formants; estimates CPPS to about 0.1 dB
_MAX_HNR_FRAME_COUNT = 4000  # HNR varies more between frames; estimates it to about 0.15 dB
_SPECTRAL_STEP_SECONDS = 0.025
_PERIOD_ARGUMENTS = (0, 0, 0.0001, 0.02, 1.3)  # Praat's defaults: time range, period range, maximum period factor
_MAX_AMPLITUDE_FACTOR = 1.6
_LOW_F0_HZ = 160.0


def create_sound(samples: Floats, sample_rate: int = SAMPLE_RATE) -> parselmouth.Sound:
    return parselmouth.Sound(samples.astype(np.float64), sample_rate)


def _get_voiced_f0(pitches: Sequence[parselmouth.Pitch]) -> Doubles:
    f0_hz = np.concatenate([pitch.selected_array["frequency"] for pitch in pitches])
    return np.asarray(f0_hz[f0_hz > 0])


def _is_voiced(pitch: parselmouth.Pitch, times: Doubles) -> NDArray[np.bool_]:
    return np.asarray(np.interp(times, pitch.xs(), pitch.selected_array["frequency"] > 0, 0, 0) > 0.5)


def _compute_weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    valid = np.isfinite(values) & (np.asarray(weights) > 0)
    return float(np.average(np.asarray(values)[valid], weights=np.asarray(weights)[valid])) if valid.any() else np.nan


def _pool_frames(statistic: Callable[[Doubles], np.floating], segment_frames: Sequence[Doubles | Floats]) -> float:
    values = np.concatenate(segment_frames, dtype=np.float64)
    return float(statistic(values[np.isfinite(values)])) if np.isfinite(values).any() else np.nan


@dataclass(frozen=True)
class PitchTracker:
    """Praat's pitch analysis within one speaker's F0 range."""

    floor_hz: float
    ceiling_hz: float

    def track_pitch(self, samples: Floats) -> parselmouth.Pitch:
        return create_sound(samples).to_pitch_ac(_PITCH_STEP_SECONDS, self.floor_hz, pitch_ceiling=self.ceiling_hz)


def fit_pitch_tracker(segments: Sequence[Floats]) -> PitchTracker | None:
    """Set the F0 range from a first pass over the full range. Return None if no frame is voiced."""
    step = float(np.clip(sum(map(len, segments)) / SAMPLE_RATE / _MAX_FRAME_COUNT, *_FIRST_PASS_STEP_SECONDS))
    options = {"time_step": step, "pitch_floor": MIN_F0_HZ, "pitch_ceiling": _MAX_F0_HZ, "octave_cost": _OCTAVE_COST}
    f0_hz = _get_voiced_f0([create_sound(segment).to_pitch_ac(**options) for segment in segments])
    if not len(f0_hz):
        return None
    floor, ceiling = np.clip(np.percentile(f0_hz, [25, 75]), *np.median(f0_hz) * _QUARTILE_LIMITS) * _RANGE_FACTORS
    return PitchTracker(max(float(floor), MIN_F0_HZ), float(ceiling))


@dataclass(frozen=True)
class VoiceAnalysis:
    """One speaker's segments, each of at least 0.2 s, and their pitch. A measure is NaN where it is undefined."""

    segments: Sequence[Floats]
    pitches: Sequence[parselmouth.Pitch]
    tracker: PitchTracker

    @cached_property
    def seconds(self) -> float:
        return sum(map(len, self.segments)) / SAMPLE_RATE

    @cached_property
    def f0_hz(self) -> Doubles:
        return _get_voiced_f0(self.pitches)

    @property
    def is_voiced(self) -> bool:
        voiced_seconds = len(self.f0_hz) * float(self.pitches[0].dt)
        return voiced_seconds >= max(_MIN_VOICED_SECONDS, _MIN_VOICED_RATIO * self.seconds)

    @cached_property
    def _sounds(self) -> list[parselmouth.Sound]:
        return list(map(create_sound, self.segments))

    @cached_property
    def _pulses(self) -> list[parselmouth.Data]:
        return [call(list(pair), "To PointProcess (cc)") for pair in zip(self._sounds, self.pitches, strict=True)]

    @cached_property
    def _period_counts(self) -> list[float]:
        return [call(pulses, "Get number of periods", *_PERIOD_ARGUMENTS) for pulses in self._pulses]

    @property
    def _spectral_step_seconds(self) -> float:
        return max(_SPECTRAL_STEP_SECONDS, self.seconds / _MAX_FRAME_COUNT)

    @cached_property
    def _formants(self) -> list[parselmouth.Formant]:
        ceiling_hz = 5000 if np.median(self.f0_hz) < _LOW_F0_HZ else 5500
        sounds = (create_sound(resample_sharply(segment, 2 * ceiling_hz), 2 * ceiling_hz) for segment in self.segments)
        return [sound.to_formant_burg(self._spectral_step_seconds, maximum_formant=ceiling_hz) for sound in sounds]

    def measure_intensity_sd(self) -> float:
        contours = [sound.to_intensity(self.tracker.floor_hz, _PITCH_STEP_SECONDS) for sound in self._sounds]
        pairs = zip(contours, self.pitches, strict=True)
        return _pool_frames(np.std, [contour.values[0, _is_voiced(pitch, contour.xs())] for contour, pitch in pairs])

    def measure_jitter(self) -> float:
        values = [call(pulses, "Get jitter (local)", *_PERIOD_ARGUMENTS) for pulses in self._pulses]
        return 100 * _compute_weighted_mean(values, self._period_counts)

    def measure_shimmer(self) -> float:
        pairs = zip(self._sounds, self._pulses, strict=True)
        values = [call(list(pair), "Get shimmer (local)", *_PERIOD_ARGUMENTS, _MAX_AMPLITUDE_FACTOR) for pair in pairs]
        return 100 * _compute_weighted_mean(values, self._period_counts)

    def measure_hnr(self) -> float:
        step = max(_PITCH_STEP_SECONDS, self.seconds / _MAX_HNR_FRAME_COUNT)
        floor_hz = min(STANDARD_FLOOR_HZ, self.tracker.floor_hz)
        return _pool_frames(np.mean, [compute_hnr_frames(segment, floor_hz, step) for segment in self.segments])

    def measure_cpps(self) -> float:
        step = self._spectral_step_seconds
        return _pool_frames(np.mean, [compute_cpp_frames(segment, step) for segment in self.segments])

    def measure_formant(self, number: int) -> float:
        frames = [
            np.array([track.get_value_at_time(number, time) for time in track.xs()[_is_voiced(pitch, track.xs())]])
            for track, pitch in zip(self._formants, self.pitches, strict=True)
        ]
        return _pool_frames(np.median, frames)


_MEASURE_FUNCTIONS: dict[str, Callable[[VoiceAnalysis], float | np.floating]] = {
    "pitch_median": lambda analysis: np.median(analysis.f0_hz),
    "pitch_sd": lambda analysis: np.std(12 * np.log2(analysis.f0_hz)),
    "pitch_range": lambda analysis: np.ptp(np.percentile(12 * np.log2(analysis.f0_hz), [10, 90])),
    "pitch_floor": lambda analysis: analysis.tracker.floor_hz,
    "pitch_ceiling": lambda analysis: analysis.tracker.ceiling_hz,
    "intensity_sd": VoiceAnalysis.measure_intensity_sd,
    "jitter": VoiceAnalysis.measure_jitter,
    "shimmer": VoiceAnalysis.measure_shimmer,
    "hnr": VoiceAnalysis.measure_hnr,
    "cpps": VoiceAnalysis.measure_cpps,
    "f1": lambda analysis: analysis.measure_formant(1),
    "f2": lambda analysis: analysis.measure_formant(2),
    "f3": lambda analysis: analysis.measure_formant(3),
}


def measure_voice(analysis: VoiceAnalysis, skipped_columns: Collection[str] = ()) -> MeasureValues:
    """Return the voice measures except `skipped_columns`. `analysis.is_voiced` must be true."""
    names = [name for name in _MEASURE_FUNCTIONS if name not in skipped_columns]
    values = {name: float(_MEASURE_FUNCTIONS[name](analysis)) for name in names}
    return {name: value if np.isfinite(value) else UNVOICED_REASON for name, value in values.items()}

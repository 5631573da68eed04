"""Signal quality of a speaker's speech, and the measures that poor quality invalidates."""

from collections.abc import Sequence

import numpy as np
from numpy.fft import rfft, rfftfreq
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tellapart.features.levels import power_to_db
from tellapart.features.pitch import HOP_SAMPLES, estimate_periodicity
from tellapart.measures.records import MeasureValues
from tellapart.records import SAMPLE_RATE, Floats

MIN_SNR_DB = 20.0
"""Below this, perturbation measures reflect the noise as much as the voice."""
MIN_VOWEL_SNR_DB = 30.0
"""A sustained vowel is more periodic than running speech, so weaker noise biases its shimmer, HNR and CPPS."""
MIN_BANDWIDTH_HZ = 4500.0
"""CPPS and the formant model are defined on the band up to about 5 kHz."""
MAX_CLIPPING_RATIO = 0.01
MIN_DRR_DB = 12.5
"""Separates ordinary rooms at 1.5 m, which raise shimmer by a third or more, from close microphones."""
MIN_ROOM_SNR_DB = 30.0
"""Below this, noise and reverberation together obscure short pauses and overlaps."""
DRR_COLUMN = "reverberation_drr"

_CLIPPING_AMPLITUDE = 0.95  # resampling and DC removal move clipped samples away from full scale
_CLIPPING_EXCESS = 1.2  # without clipping, the amplitude density does not rise towards 1
_BANDWIDTH_RANGE_DB = 65.0  # below the spectral peak: speech lies above it, a filter's stop band below
_WINDOW = np.kaiser(256, 12).astype(np.float32)  # its side lobes lie below that range
_TELEPHONE_NYQUIST_HZ = 4000.0
_MAX_IMAGE_HZ = 5500.0  # the images that an Opus decoder adds to 8 kHz audio end by 5250 Hz
_IMAGE_BIN_OFFSETS = np.arange(5, 10)  # from _TELEPHONE_NYQUIST_HZ, beyond the main lobe of _WINDOW
_MIN_IMAGE_COHERENCE = 0.7  # such images have about 0.95, and wideband speech under 0.2
_MAX_VOICE_PERIODICITY = 0.999
_PERTURBATION_COLUMNS = ("jitter", "shimmer", "hnr", "cpps")
_ROOM_COLUMNS = ("shimmer", "hnr", "cpps")
_FORMANT_COLUMNS = ("f1", "f2", "f3")
_CLIPPED_COLUMNS = (*_PERTURBATION_COLUMNS, *_FORMANT_COLUMNS, "intensity_sd", "amplitude_tremor_depth")
_NOISY_TIMING_COLUMNS = (
    "pause_count",
    "pause_median",
    "backchannel_count",
    "interruptions_made",
    "interruptions_received",
)
_NARROWBAND_COLUMNS = ("turn_median", "pause_count", "backchannel_count", "shimmer", "hnr", "cpps", *_FORMANT_COLUMNS)


def measure_quality(segments: Sequence[Floats], noise_db: float | None) -> MeasureValues:
    """Return the SNR, bandwidth and clipping ratio of `segments`, given the noise level in dBFS."""
    samples = np.concatenate(segments)
    level_db = float(power_to_db(samples.var(keepdims=True))[0])
    return {
        "snr": "no background from which to estimate the noise" if noise_db is None else level_db - noise_db,
        "bandwidth": _estimate_bandwidth(segments),
        "clipping": _measure_clipping_ratio(samples),
    }


def _measure_clipping_ratio(samples: Floats) -> float:
    """Return the fraction of samples near full scale.

    Float audio may exceed 1 without clipping. Unless samples accumulate at 1, its full scale is its peak.
    """
    magnitudes, tolerance = np.abs(samples), 1 - _CLIPPING_AMPLITUDE
    (count_below, count_at_one), _ = np.histogram(magnitudes, 1 + tolerance * np.array([-3, -1, 1]))
    full_scale = 1.0 if count_at_one > _CLIPPING_EXCESS * count_below else max(1.0, float(magnitudes.max()))
    return float(np.mean(magnitudes >= _CLIPPING_AMPLITUDE * full_scale))


def _estimate_bandwidth(segments: Sequence[Floats]) -> float:
    spectrograms = [
        rfft(sliding_window_view(segment, len(_WINDOW))[:: len(_WINDOW)] * _WINDOW, norm="forward")
        for segment in segments
    ]
    power = np.square(np.abs(np.concatenate(spectrograms))).mean(0)
    frequencies = rfftfreq(len(_WINDOW), 1 / SAMPLE_RATE)
    bandwidth_hz = float(frequencies[power >= power.max() * 10 ** (-_BANDWIDTH_RANGE_DB / 10)].max())
    if (
        _TELEPHONE_NYQUIST_HZ < bandwidth_hz <= _MAX_IMAGE_HZ
        and _compute_image_coherence(spectrograms) >= _MIN_IMAGE_COHERENCE
        and not _is_exactly_periodic(max(segments, key=len))
    ):
        return _TELEPHONE_NYQUIST_HZ
    return bandwidth_hz


def _is_exactly_periodic(samples: Floats) -> bool:
    """Return whether `samples` is a synthetic tone, whose harmonics are coherent if its F0 divides 8000 Hz."""
    _, periodicity = estimate_periodicity(samples, np.arange(len(samples) // HOP_SAMPLES))
    return bool(np.median(periodicity) > _MAX_VOICE_PERIODICITY)


def _compute_image_coherence(spectrograms: Sequence[NDArray[np.complexfloating]]) -> float:
    """Return the phase coherence, from 0 to 1, of the bins above `_TELEPHONE_NYQUIST_HZ` with their mirror bins.

    Upsampling with a short filter leaves the complex conjugate of the spectrum above the former Nyquist frequency. The
    product of two mirror bins then has a constant phase within each segment.
    """
    center = round(_TELEPHONE_NYQUIST_HZ / SAMPLE_RATE * len(_WINDOW))
    phasors = [
        np.sign(spectrogram[:, center + _IMAGE_BIN_OFFSETS] * spectrogram[:, center - _IMAGE_BIN_OFFSETS])
        for spectrogram in spectrograms
    ]
    return float(sum(np.abs(values.sum(0)).mean() for values in phasors) / sum(map(len, phasors)))


def find_withheld_measures(quality: MeasureValues, *, is_vowel: bool = False) -> MeasureValues:
    """Return the reason for each measure that is invalid at `quality`: that of `measure_quality`, and the DRR."""
    snr_db, drr_db = (value if isinstance(value, float) else np.inf for value in map(quality.get, ("snr", DRR_COLUMN)))
    is_reverberant = drr_db < MIN_DRR_DB
    rules = [
        (is_vowel and snr_db < MIN_VOWEL_SNR_DB, _ROOM_COLUMNS, f"SNR under {MIN_VOWEL_SNR_DB:g} dB"),
        (isinstance(quality[DRR_COLUMN], str), _ROOM_COLUMNS, quality[DRR_COLUMN]),
        (
            is_reverberant and snr_db < MIN_ROOM_SNR_DB,
            _NOISY_TIMING_COLUMNS,
            f"reverberation, and SNR under {MIN_ROOM_SNR_DB:g} dB",
        ),
        (is_reverberant, _ROOM_COLUMNS, f"reverberation, DRR under {MIN_DRR_DB:g} dB"),
        (snr_db < MIN_SNR_DB, (*_PERTURBATION_COLUMNS, *_NOISY_TIMING_COLUMNS), f"SNR under {MIN_SNR_DB:g} dB"),
        (
            float(quality["bandwidth"]) < MIN_BANDWIDTH_HZ,
            _NARROWBAND_COLUMNS,
            f"bandwidth under {MIN_BANDWIDTH_HZ:g} Hz",
        ),
        (float(quality["clipping"]) > MAX_CLIPPING_RATIO, _CLIPPED_COLUMNS, f"over {MAX_CLIPPING_RATIO:.0%} clipped"),
    ]
    return {column: reason for applies, columns, reason in rules if applies for column in columns}


def withhold_measures(values: MeasureValues, withheld: MeasureValues) -> MeasureValues:
    """Replace each number in `values` that is `withheld`, or is a variant such as `jitter_rap`, by the reason."""
    return {
        name: value if isinstance(value, str) else withheld.get(name, withheld.get(name.partition("_")[0], value))
        for name, value in values.items()
    }

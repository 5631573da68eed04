"""The bundled two-speaker separator, which estimates complex masks on a short-time spectrum.

It runs blind, or conditioned on a profile of each speaker and on their estimated activity.
"""

from collections.abc import Sequence

import numpy as np
from numpy.fft import irfft, rfft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tellapart import timeline
from tellapart.records import SAMPLE_RATE, Floats
from tellapart.speech_models import runtime
from tellapart.timeline import Spans

Spectrum = NDArray[np.complex64]

MODEL_PATH = runtime.WEIGHTS_DIRECTORY / "separator.onnx"
PROFILER_PATH = runtime.WEIGHTS_DIRECTORY / "separator-profiler.onnx"
MODEL_PATHS = MODEL_PATH, PROFILER_PATH

HOP_SAMPLES = 256
WINDOW_SAMPLES = 3 * HOP_SAMPLES
PROFILE_SIZE = 64
PROFILE_STRIDE = 2
"""The profiler reads every second frame."""

_WINDOW = np.hanning(WINDOW_SAMPLES + 1)[:-1].astype(np.float32)


def compute_stft(samples: Floats) -> Spectrum:
    """Return (..., frames, 385). Frame i is centred on the middle of hop i - 1, so three frames cover each sample."""
    padding = [(0, 0)] * (samples.ndim - 1) + [(2 * HOP_SAMPLES, 2 * HOP_SAMPLES + -samples.shape[-1] % HOP_SAMPLES)]
    frames = sliding_window_view(np.pad(samples, padding), WINDOW_SAMPLES, -1)[..., ::HOP_SAMPLES, :]
    return np.asarray(rfft(frames * (WINDOW_SAMPLES * _WINDOW), norm="forward"))  # NumPy's default norm is slower


def invert_stft(spectrum: Spectrum, sample_count: int) -> Floats:
    """Invert `compute_stft` by overlap-add."""
    frames = irfft(spectrum) * (_WINDOW * np.float32(HOP_SAMPLES / np.square(_WINDOW).sum()))
    first, second, third = np.split(frames, 3, -1)
    hops = first[..., 2:, :] + second[..., 1:-1, :] + third[..., :-2, :]
    return np.asarray(hops.reshape(*hops.shape[:-2], -1)[..., :sample_count], np.float32)


def compute_speaker_profile(samples: Floats) -> Floats:
    """Return the conditioning vector (64,) for a few seconds of one speaker."""
    power = np.square(np.abs(compute_stft(samples)[None, ::PROFILE_STRIDE]))
    profile: Floats = runtime.load_model(PROFILER_PATH)(power)[0][0]
    return profile


def separate_clip(samples: Floats, profiles: Floats | None = None, activity: Sequence[Spans] = ()) -> Floats:
    """Separate a few seconds of `samples` at 16 kHz into two denoised sources, (2, samples).

    Sources are in the order of `profiles` (2, 64) if given. `activity` holds each speaker's estimated intervals.
    """
    spectrum, frame_rate = compute_stft(samples), SAMPLE_RATE / HOP_SAMPLES
    activity_mask = np.zeros((len(spectrum), 2), np.float32)
    for index, spans in enumerate(activity):
        activity_mask[:, index] = timeline.spans_to_mask(spans + HOP_SAMPLES / SAMPLE_RATE, len(spectrum), frame_rate)
    profiles = np.zeros((2, PROFILE_SIZE), np.float32) if profiles is None else profiles
    inputs = spectrum.real, spectrum.imag, activity_mask, profiles
    real, imaginary = runtime.load_model(MODEL_PATH)(*(array[None] for array in inputs))
    spectra = np.empty(real.shape[1:], np.complex64)
    spectra.real, spectra.imag = real[0], imaginary[0]
    return invert_stft(spectra, len(samples))

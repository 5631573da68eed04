"""Changes of phonation that keep a speaker's identity, and non-verbal vocalizations derived from speech."""

import numpy as np
from numpy.random import Generator
from scipy.fft import irfft, rfft, rfftfreq
from scipy.signal import butter, istft, lfilter, stft, windows

from tellapart.features.pitch import HOP_SAMPLES, estimate_pitch
from tellapart.records import SAMPLE_RATE, Floats
from training import corpus

_FFT_SIZE = 512
_HOP_SAMPLES = 128
_ENVELOPE_COEFFICIENTS = 30
_FREQUENCIES_HZ = rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)[:, None]


def _compute_stft(samples: np.ndarray) -> np.ndarray:
    padded = np.pad(np.asarray(samples, np.float32), (0, _FFT_SIZE))
    return stft(padded, nperseg=_FFT_SIZE, noverlap=_FFT_SIZE - _HOP_SAMPLES)[2]


def _invert_stft(spectra: np.ndarray, reference: Floats) -> Floats:
    """Return the waveform of `spectra` with the length and RMS of `reference`."""
    samples = istft(spectra, nperseg=_FFT_SIZE, noverlap=_FFT_SIZE - _HOP_SAMPLES)[1][: len(reference)]
    return (samples * reference.std() / (samples.std() + 1e-12)).astype(np.float32)


def _estimate_log_envelope(spectra: np.ndarray) -> np.ndarray:
    cepstra = irfft(np.log(np.abs(spectra) + 1e-9), axis=0)
    cepstra[_ENVELOPE_COEFFICIENTS : 1 - _ENVELOPE_COEFFICIENTS] = 0
    return rfft(cepstra, axis=0).real


def convert_to_whisper(speech: Floats, rng: Generator, highpass_hz: float = 700) -> Floats:
    """Excite the spectral envelope of `speech` with noise, and attenuate the band below `highpass_hz`."""
    envelope = np.exp(_estimate_log_envelope(_compute_stft(speech))) * np.minimum(1, _FREQUENCIES_HZ / highpass_hz) ** 2
    return _invert_stft(envelope * _compute_stft(rng.normal(size=len(speech))), speech)


def change_vocal_effort(speech: Floats, effort: float, rng: Generator) -> Floats:
    """Raise (`effort` > 0) or lower the pitch, level and spectral tilt, keeping the formants. 1 is a raised voice."""
    factor = float(np.exp(effort * rng.uniform(0.12, 0.35)))
    resampled_speech = corpus.change_speed(speech, factor)
    spectra = _compute_stft(resampled_speech)
    envelope = _estimate_log_envelope(spectra)
    bins = np.minimum(np.rint(np.arange(len(envelope)) * factor).astype(int), len(envelope) - 1)
    tilt = effort * rng.uniform(0.2, 1.2) * np.tanh(np.log((_FREQUENCIES_HZ + 50) / 700))
    shifted = _invert_stft(spectra * np.exp((envelope[bins] - envelope).clip(-3, 2) + tilt), resampled_speech)
    return shifted * np.float32(10 ** (effort * rng.uniform(2, 8) / 20))


def synthesize_breath(rng: Generator) -> Floats:
    """Return band-passed noise with an RMS of about 1, sometimes starting with a lip smack."""
    center_hz, sample_count = np.exp(rng.uniform(np.log(700), np.log(3000))), rng.integers(3200, 12_000)
    coefficients = butter(2, [center_hz / 2, center_hz * 2], "bandpass", fs=SAMPLE_RATE)
    breath = lfilter(*coefficients, rng.normal(size=sample_count))
    breath *= windows.tukey(sample_count) / breath.std()
    breath[:400] += rng.normal(0, 6, 400) * np.exp(-np.arange(400) / 80) * (rng.random() < 0.4)
    return breath.astype(np.float32)


def _synthesize_vowel(speech: Floats, f0_ratios: np.ndarray, aspiration: np.ndarray, rng: Generator) -> Floats:
    """Excite the envelope of a loud frame of `speech` with pulses at `f0_ratios` times its median pitch, and noise."""
    f0_hz, spectra = estimate_pitch(speech), _compute_stft(speech)
    loudest = np.argsort(np.abs(spectra[12:50]).sum(0))[-1 - rng.integers(4)]
    jitter = np.repeat(rng.normal(1, 0.008, 1 + len(f0_ratios) // HOP_SAMPLES), HOP_SAMPLES)[: len(f0_ratios)]
    cycles = np.cumsum(f0_ratios * jitter * (np.median(f0_hz[f0_hz > 0]) if f0_hz.any() else 150)) / SAMPLE_RATE
    pulses = np.diff(-(cycles % 1), prepend=0)
    noise = rng.normal(size=len(pulses))
    excitation = ((1 - aspiration) * pulses / pulses.std() + aspiration * noise).astype(np.float32)
    return _invert_stft(_compute_stft(excitation) * np.exp(_estimate_log_envelope(spectra[:, [loudest]])), excitation)


def synthesize_sustained_vowel(speech: Floats, seconds: float, rng: Generator) -> Floats:
    """Return a steady vowel in the voice of `speech`, with unit RMS. Half are interrupted as syllable repetitions."""
    times = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    f0_ratios = rng.uniform(0.9, 1.2) + rng.uniform(0, 0.03) * np.sin(2 * np.pi * rng.uniform(0.3, 6) * times)
    vowel = _synthesize_vowel(speech, f0_ratios, np.full(len(times), rng.uniform(0.02, 0.3)), rng)
    gate = np.clip(3 * np.sin(2 * np.pi * rng.uniform(3, 7) * times) + 1, 0, 1) if rng.random() < 0.5 else 1
    return (vowel * gate).astype(np.float32)


def synthesize_laughter(speech: Floats, rng: Generator) -> Floats:
    """Return a bout of aspirated calls at 4 to 6 Hz in the voice of `speech`, with a high, falling pitch."""
    call_count, rate_hz = rng.integers(3, 10), rng.uniform(4, 6.3)
    calls = np.arange(int(call_count / rate_hz * SAMPLE_RATE)) * rate_hz / SAMPLE_RATE
    phase, indices, progress = calls % 1, calls.astype(int), calls / call_count
    voicing = np.sin(np.pi * np.minimum(phase / rng.uniform(0.35, 0.65), 1)).clip(min=0)
    f0_ratios = rng.uniform(1.35, 2.4) * (1 - rng.uniform(0, 0.3) * progress) * (1 + rng.uniform(0, 0.2) * voicing)
    f0_ratios *= rng.lognormal(0, 0.06, call_count)[indices]
    vowel = _synthesize_vowel(speech, f0_ratios, 1 - rng.uniform(0.4, 0.9) * voicing**0.5, rng)
    envelope = (voicing + rng.uniform(0.08, 0.4)) * np.exp(-rng.uniform(0, 2) * progress)
    return (vowel * envelope * rng.lognormal(0, 0.2, call_count)[indices]).astype(np.float32)

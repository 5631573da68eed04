"""Synthetic signals with known F0, perturbation, noise and timing."""

import numpy as np
from scipy.signal import lfilter

from tellapart.audio.mixdown import Mixdown
from tellapart.measures.pipeline import measure_recording
from tellapart.measures.records import MeasureConfig, MeasuredSection
from tellapart.records import SAMPLE_RATE, Audio, Diarization, Turn

FORMANTS_HZ = (650, 1200, 2600, 3500, 4500)
WHOLE_RECORDING = (MeasuredSection(task="conversation"),)


def synthesize_vowel(seconds, f0_hz=120.0, *, jitter=0.0, shimmer=0.0, hnr=None, formants_hz=FORMANTS_HZ):
    """Periods and amplitudes alternate, so the local jitter and shimmer equal `jitter` and `shimmer` exactly."""
    samples = np.zeros(round(seconds * SAMPLE_RATE))
    signs = (-1) ** np.arange(int(seconds * f0_hz * 1.1))
    offsets = np.arange(-32, 33)
    positions = np.cumsum((1 + signs * jitter / 2) / f0_hz) * SAMPLE_RATE
    for position, amplitude in zip(positions, 1 + signs * shimmer / 2, strict=True):
        if 32 <= position < len(samples) - 33:
            samples[int(position) + offsets] += amplitude * np.sinc(offsets - position % 1) * np.hanning(len(offsets))
    samples = lfilter([1, -1], np.poly([0.99, 0.95]), samples)
    for frequency in formants_hz:
        radius = np.exp(-np.pi * 120 / SAMPLE_RATE)
        samples = lfilter([1], [1, -2 * radius * np.cos(2 * np.pi * frequency / SAMPLE_RATE), radius**2], samples)
    samples *= 0.1 / samples.std()
    if hnr is not None:
        samples += np.random.default_rng(1).normal(0, 0.1 * 10 ** (-hnr / 20), len(samples))
    return samples.astype(np.float32)


def modulate_vowel(seconds, f0_hz, rate_hz, frequency_depth=0.0, amplitude_depth=0.0):
    """Return a harmonic tone whose F0 and amplitude vary sinusoidally by the given fractions."""
    modulation = np.sin(2 * np.pi * rate_hz * np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE)
    phase = 2 * np.pi * np.cumsum(f0_hz * (1 + frequency_depth * modulation)) / SAMPLE_RATE
    harmonics = np.arange(1, int(6500 / f0_hz))
    samples = (1 + amplitude_depth * modulation) * (harmonics**-1.2 @ np.sin(np.outer(harmonics, phase)))
    return (0.1 * samples).astype(np.float32)


def synthesize_syllables(onsets, f0_hz=140.0, seconds=0.09):
    """Return a noise burst and a short vowel at each of `onsets`."""
    vowel = synthesize_vowel(seconds, f0_hz) * np.hanning(round(seconds * SAMPLE_RATE)) ** 0.5
    syllable = np.r_[np.random.default_rng(3).normal(0, 0.02, 160), np.zeros(160), vowel]
    samples = np.zeros(round(onsets[-1] * SAMPLE_RATE) + len(syllable), np.float32)
    for onset in onsets:
        samples[round(onset * SAMPLE_RATE) :][: len(syllable)] += syllable
    return samples


def mix_utterances(*utterances, noise_rms=1e-4, padding_seconds=0.0):
    """Return the mixture of (start, speaker, samples) in white noise, and its turns dilated by `padding_seconds`."""
    spans = [(start, start + len(samples) / SAMPLE_RATE, speaker) for start, speaker, samples in utterances]
    seconds = max(end for _, end, _ in spans) + 1
    mixture = np.random.default_rng(0).normal(0, noise_rms, round(seconds * SAMPLE_RATE)).astype(np.float32)
    for start, _, samples in utterances:
        mixture[round(start * SAMPLE_RATE) :][: len(samples)] += samples
    turns = (Turn(start - padding_seconds, end + padding_seconds, speaker) for start, end, speaker in spans)
    return mixture, Diarization(tuple(sorted(turns)), seconds)


def measure_mixture(mixture, diarization, sections=WHOLE_RECORDING, excluded=(), **options):
    """Praat is disabled unless `options` enables it."""
    speaker_audio = dict.fromkeys(diarization.speakers, Mixdown(Audio(mixture, SAMPLE_RATE)))
    config = MeasureConfig(**{"praat": False} | options)
    return measure_recording(speaker_audio, diarization, config, sections, excluded)

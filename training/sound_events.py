"""Sounds that are not a participant's speech: music, tones, television, noise bursts and vocalizations."""

import numpy as np
from numpy.random import Generator
from scipy.signal import butter, lfilter, windows

from tellapart.records import SAMPLE_RATE, Floats
from training import acoustics, corpus

_VOCAL_CLASSES = ("crying_baby", "sneezing")


def normalize_level(samples: np.ndarray, level_db: float) -> Floats:
    """Scale `samples` to `level_db` relative to `corpus.SPEECH_RMS`."""
    return (samples * (corpus.SPEECH_RMS * 10 ** (level_db / 20) / (samples.std() + 1e-9))).astype(np.float32)


def _generate_noise_burst(sample_count: int, rng: Generator) -> np.ndarray:
    center_hz = np.exp(rng.uniform(np.log(60), np.log(5000)))
    coefficients = butter(1, [center_hz / 1.5, center_hz * 1.5], "bandpass", fs=SAMPLE_RATE)
    return lfilter(*coefficients, rng.normal(size=sample_count))


def generate_rustles(sample_count: int, rng: Generator) -> Floats:
    """Return short, sparse noise bursts below the speech level."""
    track = np.zeros(sample_count, np.float32)
    for start in rng.integers(
        sample_count - SAMPLE_RATE, size=int(rng.uniform(0.05, 0.5) * sample_count / SAMPLE_RATE)
    ):
        length = rng.integers(SAMPLE_RATE // 10, SAMPLE_RATE)
        burst = normalize_level(_generate_noise_burst(length, rng), rng.uniform(-30, -6))
        track[start : start + length] += burst * windows.hann(length)
    return track


def generate_hold_audio(sample_count: int, rng: Generator) -> Floats:
    """Return music with optional percussion and reverberation, or ring and dial tones. The level is arbitrary."""
    times = np.arange(sample_count) / SAMPLE_RATE
    if rng.random() < 0.2:
        tones = np.sin(2 * np.pi * rng.uniform(300, 2000, (rng.integers(1, 3), 1)) * times).sum(0)
        return (tones * (times / rng.uniform(0.2, 4) % 1 < rng.uniform(0.2, 1.2))).astype(np.float32)
    music = acoustics.generate_music(sample_count, rng)
    for _ in range(rng.integers(3)):
        decay = np.exp(-(times % rng.uniform(0.12, 1)) / rng.uniform(0.01, 0.12))
        drum = _generate_noise_burst(sample_count, rng) * decay
        music = music + (drum * rng.uniform(0.1, 1) / drum.std()).astype(np.float32)
    responses = acoustics.load_room_responses()
    return music + acoustics.convolve(music, responses[rng.integers(len(responses))]) * np.float32(rng.uniform(0, 2))


def generate_television(sample_count: int, speaker: str, rng: Generator) -> Floats:
    """Return the continuous, distant speech of `speaker`, sometimes over music. The level is arbitrary."""
    speech = np.concatenate(corpus.load_sessions(speaker) if rng.random() < 0.5 else corpus.load_phrases(speaker))
    program = normalize_level(np.resize(np.roll(speech, rng.integers(len(speech))), sample_count), 0)
    if rng.random() < 0.25:
        program += normalize_level(acoustics.generate_music(sample_count, rng), rng.uniform(-15, -3))
    room_index = int(rng.integers(len(acoustics.load_room_responses()))) if rng.random() < 0.7 else None
    passband_hz = rng.uniform(50, 300), rng.uniform(3500, 12_000)
    return acoustics.AcousticCondition(room_index, 0, passband_hz, 3).apply_channel(program, rng)


def sample_recorded_event(is_vocal: bool, rng: Generator) -> Floats:
    """Return an ESC-10 clip at a random speed: crying or sneezing if `is_vocal`, and otherwise any other class."""
    clips = corpus.load_noise_clips()
    prefix = rng.choice(_VOCAL_CLASSES, p=[0.7, 0.3])
    names = [name for name in clips if (name.startswith(prefix) if is_vocal else not name.startswith(_VOCAL_CLASSES))]
    return corpus.change_speed(clips[rng.choice(names)], rng.uniform(0.65, 1.2))

"""Simulated rooms, noise, music, microphones, band limits and codecs. No evaluation data is used."""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

from tellapart.records import SAMPLE_RATE, Floats
from training import corpus

OCTAVES_HZ = np.array([62, 125, 250, 500, 1000, 2000, 4000, 8000])
"""The frequencies at which random equalizer gains are drawn."""

_ROOM_COUNT = 400
_NOISE_COUNT = 160
_NOISE_SECONDS = 20
_DIRECT_PATH_SAMPLES = 40


def _normalize_rms(samples: np.ndarray) -> Floats:
    return (samples / (samples.std() + 1e-9)).astype(np.float32)


def _sample_equalizer(frequencies_hz: np.ndarray, deviation_db: float, rng: Generator) -> np.ndarray:
    """Return a random smooth frequency response, with a standard deviation of `deviation_db` at each octave."""
    gains_db = rng.normal(0, deviation_db, len(OCTAVES_HZ))
    return 10 ** (np.interp(np.log2(frequencies_hz + 1), np.log2(OCTAVES_HZ), gains_db) / 20)


def _generate_room_response(rng: Generator) -> Floats:
    """Return early reflections and a noise tail whose high bands decay faster, with unit energy and no direct path."""
    rt60 = np.exp(rng.uniform(np.log(0.12), np.log(1.0)))
    times = np.arange(int(rt60 * SAMPLE_RATE)) / SAMPLE_RATE
    spectrum, frequencies_hz = rfft(rng.normal(size=len(times))), rfftfreq(len(times), 1 / SAMPLE_RATE)
    spectrum *= _sample_equalizer(frequencies_hz, 2.5, rng) * (1 + frequencies_hz / 500) ** -rng.uniform(0, 0.7)
    response = np.zeros(len(times))
    decay_factors = np.linspace(1, rng.uniform(1, 2), len(OCTAVES_HZ))
    for band, decay_factor in zip(np.eye(len(OCTAVES_HZ)), decay_factors, strict=True):
        envelope = 10 ** (-3 * times * decay_factor * rng.uniform(0.9, 1.2) / rt60)
        response += irfft(spectrum * np.interp(frequencies_hz, OCTAVES_HZ, band), len(times)) * envelope
    reflections = rng.normal(0, rng.uniform(0, 8), 8) * np.abs(response).max() / 3
    response[rng.integers(_DIRECT_PATH_SAMPLES, 600, len(reflections))] += reflections
    response[:_DIRECT_PATH_SAMPLES] = 0
    return (response / np.linalg.norm(response)).astype(np.float32)


@cache
def load_room_responses() -> list[Floats]:
    """Return the reverberant parts of simulated room impulse responses, each at most 1 s long."""
    rng = np.random.default_rng(0)
    return [_generate_room_response(rng) for _ in range(_ROOM_COUNT)]


def _generate_colored_noise(sample_count: int, rng: Generator) -> Floats:
    frequencies_hz = rfftfreq(sample_count, 1 / SAMPLE_RATE)
    shape = _sample_equalizer(frequencies_hz, 4, rng) * (frequencies_hz + 40) ** -rng.uniform(0, 1.3)
    return _normalize_rms(irfft(rfft(rng.normal(size=sample_count)) * shape, sample_count))


def _generate_impulsive_noise(sample_count: int, rng: Generator) -> Floats:
    """Return randomly timed decaying tones and noise bursts."""
    noise, times = np.zeros(sample_count + SAMPLE_RATE // 2), np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    for start in rng.integers(sample_count, size=1 + int(rng.uniform(0.3, 6) * sample_count / SAMPLE_RATE)):
        tone = np.sin(2 * np.pi * rng.uniform(200, 6000) * times)
        burst = tone if rng.random() < 0.4 else _generate_colored_noise(len(times), rng)
        noise[start : start + len(times)] += burst * np.exp(-times / rng.uniform(0.003, 0.08)) * rng.lognormal(0, 0.8)
    return _normalize_rms(noise[:sample_count])


def _loop_randomly(samples: Floats, sample_count: int, rng: Generator) -> Floats:
    return np.resize(np.roll(samples, rng.integers(len(samples))), sample_count)


def _generate_babble(sample_count: int, rng: Generator) -> Floats:
    speakers = rng.choice(
        [name for name in corpus.list_speakers() if not corpus.is_held_out(name)], rng.integers(5, 20)
    )
    mixture = np.sum([_loop_randomly(corpus.load_sessions(name)[0], sample_count, rng) for name in speakers], axis=0)
    return _normalize_rms(convolve(mixture, load_room_responses()[rng.integers(_ROOM_COUNT)]))


def _generate_recorded_noise(sample_count: int, rng: Generator) -> Floats:
    """Return a mix of one to three looped ESC-10 clips, each at a random speed."""
    clips = list(corpus.load_noise_clips().values())
    chosen = (clips[index] for index in rng.integers(len(clips), size=rng.integers(1, 4)))
    looped = [_loop_randomly(corpus.change_speed(clip, rng.uniform(0.6, 1.3)), sample_count, rng) for clip in chosen]
    return _normalize_rms(sum(_normalize_rms(clip) for clip in looped))


def generate_music(sample_count: int, rng: Generator) -> Floats:
    """Return a few instruments playing random notes of one scale on a beat, with unit RMS."""
    music, beat_samples = (
        np.zeros(sample_count + 4 * SAMPLE_RATE, np.float32),
        int(SAMPLE_RATE * rng.uniform(0.12, 0.5)),
    )
    scale = rng.uniform(0, 12) + np.array([0, 2, 4, 5, 7, 9, 11, 12])
    for _ in range(rng.integers(2, 5)):
        note_samples = beat_samples * int(rng.choice([1, 1, 2, 4, 8]))
        times = np.arange(note_samples) / SAMPLE_RATE
        envelope = np.minimum(1, times / rng.uniform(0.003, 0.1)) * np.exp(-times / rng.uniform(0.1, 2))
        harmonics = np.arange(1, rng.integers(2, 14))
        amplitudes = harmonics ** -rng.uniform(0.5, 2) * rng.lognormal(0, 0.6, len(harmonics))
        frequencies_hz = 55 * 2.0 ** (rng.integers(4) + scale[:, None] / 12) * harmonics
        notes = [
            (amplitudes * (row < SAMPLE_RATE / 2)) @ np.sin(2 * np.pi * row[:, None] * times) for row in frequencies_hz
        ]
        for start in range(0, sample_count, note_samples):
            music[start : start + note_samples] += notes[rng.integers(len(notes))] * envelope * rng.uniform(0.3, 1)
    return _normalize_rms(music[:sample_count])


def _generate_ambience(rng: Generator) -> Floats:
    sample_count = _NOISE_SECONDS * SAMPLE_RATE
    gains = rng.lognormal(0, rng.uniform(0, 0.5), _NOISE_SECONDS)
    modulation = np.interp(np.arange(sample_count), np.linspace(0, sample_count, len(gains)), gains)
    noise = _generate_colored_noise(sample_count, rng) * modulation
    for generate, probability, gain_range in [
        (_generate_babble, 0.3, (1, 4)),
        (_generate_impulsive_noise, 0.3, (0.2, 1.5)),
        (_generate_recorded_noise, 0.5, (0.5, 6)),
        (generate_music, 0.1, (1, 6)),
    ]:
        if rng.random() < probability:
            noise += generate(sample_count, rng) * rng.uniform(*gain_range)
    if rng.random() < 0.15:
        hum_hz = rng.choice([50, 60, 100, 120])
        noise += np.sin(2 * np.pi * hum_hz * np.arange(sample_count) / SAMPLE_RATE) * rng.uniform(0.3, 2)
    return _normalize_rms(noise)


@cache
def load_noise_bank() -> Floats:
    """Return background noises (count, samples) of 20 s each, with unit RMS."""
    cache_path = corpus.get_work_directory() / "noise-bank.npy"
    if not cache_path.exists():
        rng = np.random.default_rng(0)
        np.save(cache_path, [_generate_ambience(rng) for _ in range(_NOISE_COUNT)])
    return np.load(cache_path, mmap_mode="r")


def convolve(samples: Floats, response: Floats) -> Floats:
    fft_size = next_fast_len(len(samples) + len(response), real=True)
    return irfft(rfft(samples, fft_size) * rfft(response, fft_size), fft_size)[: len(samples)]


def apply_lossy_codec(samples: Floats, rng: Generator) -> Floats:
    """Encode and decode as MP3 or Vorbis at a low bit rate. This is far slower than the other augmentations."""
    file, codec, compression = io.BytesIO(), rng.choice(["MP3", "OGG"]), rng.uniform(0.6, 0.95)
    with soundfile.SoundFile(file, "w", SAMPLE_RATE, 1, format=codec, compression_level=compression) as encoder:
        for start in range(0, len(samples), SAMPLE_RATE):
            encoder.write(np.clip(samples[start : start + SAMPLE_RATE], -1, 1))
    file.seek(0)
    return np.resize(soundfile.read(file, dtype="float32")[0], len(samples))


@dataclass(frozen=True)
class AcousticCondition:
    """The room, noise level and transmission channel that the speakers of one recording share."""

    room_index: int | None
    snr_db: float
    """Relative to speech at `corpus.SPEECH_RMS`."""
    passband_hz: tuple[float, float] | None
    """A passband that ends below 4 kHz is a telephone line."""
    equalizer_db: float
    """The standard deviation of each speaker's frequency response."""

    @classmethod
    def sample(cls, rng: Generator) -> "AcousticCondition":
        """Draw a condition: 42 % are reverberant, 25 % are telephone lines and 10 % have a codec's band limit."""
        channel_draw, is_reverberant = rng.random(), rng.random() < 0.42
        passband_hz = None
        if channel_draw < 0.25:
            passband_hz = rng.uniform(150, 350), rng.uniform(3200, 3800)
        elif channel_draw > 0.9:
            passband_hz = rng.uniform(50, 200), rng.uniform(4500, 7000)
        snr_db = rng.uniform(6, 28) if is_reverberant else rng.uniform(15, 50)
        return cls(int(rng.integers(_ROOM_COUNT)) if is_reverberant else None, snr_db, passband_hz, rng.uniform(0, 3.5))

    def apply_channel(self, speech: Floats, rng: Generator) -> Floats:
        """Filter one speaker by a random equalizer, the passband and the room, keeping the approximate level."""
        fft_size = next_fast_len(len(speech) + (self.room_index is not None) * SAMPLE_RATE + 512, real=True)
        frequencies_hz = rfftfreq(2048, 1 / SAMPLE_RATE)
        gain = _sample_equalizer(frequencies_hz, self.equalizer_db, rng)
        if self.passband_hz:
            low_hz, high_hz = self.passband_hz
            gain /= np.sqrt((1 + (low_hz / (frequencies_hz + 1)) ** 8) * (1 + (frequencies_hz / high_hz) ** 16))
        spectrum = rfft(np.asarray(speech), fft_size)
        spectrum *= np.interp(np.linspace(0, SAMPLE_RATE / 2, len(spectrum)), frequencies_hz, gain).astype(np.float32)
        if self.room_index is not None:
            response = np.roll(load_room_responses()[self.room_index], rng.integers(20))
            response *= 10 ** (rng.uniform(-14, 7) / 20)
            response[0] = 1
            spectrum *= rfft((response / np.linalg.norm(response)).astype(np.float32), fft_size)
        return irfft(spectrum, fft_size)[: len(speech)]

    def generate_noise(self, sample_count: int, rng: Generator) -> Floats:
        noise = _loop_randomly(load_noise_bank()[rng.integers(_NOISE_COUNT)], sample_count, rng)
        return noise * np.float32(corpus.SPEECH_RMS / 10 ** (self.snr_db / 20))

    def add_noise_and_codec(self, speech: Floats, rng: Generator) -> Floats:
        """Add noise to the output of `apply_channel`, and code a telephone line as 8 kHz mu-law."""
        mixture = speech + self.generate_noise(len(speech), rng)
        if not self.passband_hz or self.passband_hz[1] > SAMPLE_RATE / 4:
            return mixture
        narrowband = soxr.resample(mixture, SAMPLE_RATE, SAMPLE_RATE // 2)
        codes = np.rint(np.log1p(255 * np.abs(narrowband)) * (127 / np.log(256)))
        narrowband = (np.sign(narrowband) * np.expm1(codes * (np.log(256) / 127)) / 255).astype(np.float32)
        return np.resize(soxr.resample(narrowband, SAMPLE_RATE // 2, SAMPLE_RATE), len(speech))

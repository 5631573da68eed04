"""The SI-SDR gain and the speed of `separate` on pairs of speakers."""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import soxr
from numpy.random import Generator
from scipy.signal import butter, sosfilt
from threadpoolctl import threadpool_limits

import tellapart
from benchmarks.page import publish
from tellapart.audio.mixdown import read_mono
from tellapart.records import SAMPLE_RATE, Audio, Floats, Track
from training import acoustics, corpus
from training.speaker_pairs import SpeakerPair, compute_si_sdr_gain, sample_pairs

CONDITIONS = (("clean", (3, 5), 400), ("room", (3, 5), 200), ("telephone", (3, 5), 200), ("clean", (60, 60), 24))
"""The name, the range of clip durations in seconds, and the clip count."""

_DIRECT_PATH_SAMPLES = 40


def _load_recordings(directory_name: str) -> list[Floats]:
    return [read_mono([Track(path)]) for path in sorted((corpus.get_data_directory() / directory_name).iterdir())]


def _apply_room(sources: Floats, response: Floats, rng: Generator) -> Floats:
    """Convolve `sources` with `response`, each at a random direct-to-reverberant ratio."""
    response = response[np.abs(response).argmax() :]
    is_tail = np.arange(len(response)) >= _DIRECT_PATH_SAMPLES
    return np.array([acoustics.convolve(row, response * np.where(is_tail, rng.uniform(0.7, 2), 1)) for row in sources])


def generate_clips(
    condition: str, seconds_range: tuple[float, float], clip_count: int
) -> Iterator[tuple[SpeakerPair, Audio]]:
    """Yield source pairs 0 to 5 dB apart, as they reach the microphone, and their noisy mixture."""
    rng, rooms, noises = np.random.default_rng(0), _load_recordings("rooms"), _load_recordings("noise")
    telephone_filter = butter(4, [300, 3400], "bandpass", fs=SAMPLE_RATE, output="sos")
    for pair in sample_pairs("dev", clip_count, seconds_range):
        sources, rate, noise = pair.sources, SAMPLE_RATE, 0
        if condition == "room":
            sources = _apply_room(sources, rooms[rng.integers(len(rooms))], rng)
            noise = np.roll(noises[rng.integers(len(noises))], rng.integers(10 * SAMPLE_RATE))
            noise = np.resize(noise, sources.shape[1])
            noise *= corpus.SPEECH_RMS / noise.std() / 10
        if condition == "telephone":
            rate = SAMPLE_RATE // 2
            sources = soxr.resample(sosfilt(telephone_filter, sources).T, SAMPLE_RATE, rate).T
        scaled_pair = SpeakerPair(sources.astype(np.float32), pair.sexes).scale_to_snr(rng.uniform(0, 5))
        yield scaled_pair, Audio(scaled_pair.mixture + noise, rate)


def benchmark_condition(condition: str, seconds_range: tuple[float, float], clip_count: int) -> list[object]:
    gains, is_same_sex, cpu_seconds, audio_seconds = [], [], 0.0, 0.0
    for pair, audio in generate_clips(condition, seconds_range, clip_count):
        start_time = time.process_time()
        estimates = [source.samples for source in tellapart.separate(audio, jobs=1)]
        cpu_seconds += time.process_time() - start_time
        audio_seconds += len(audio.samples) / audio.rate
        gains.append(compute_si_sdr_gain(pair.sources, audio.samples, estimates))
        is_same_sex.append(pair.is_same_sex)
    means = [np.average(gains, weights=weights) for weights in (None, is_same_sex, np.logical_not(is_same_sex))]
    return [condition, round(audio_seconds / clip_count), clip_count, *means, round(audio_seconds / cpu_seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1, help="of the clips, for a shorter run")
    fraction = parser.parse_args().fraction
    header = ["condition", "seconds", "pairs", "gain, dB", "same sex", "different sexes", "times real time"]
    with threadpool_limits(1):  # otherwise the scorer's idle BLAS threads would count as the separator's CPU time
        rows = [
            benchmark_condition(name, seconds, max(4, round(fraction * count))) for name, seconds, count in CONDITIONS
        ]
    publish("separate-pairs", header, rows)


if __name__ == "__main__":
    main()

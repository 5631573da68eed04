"""Train the i-vector model and write src/tellapart/weights/ivector.npz."""

import argparse
import time
from pathlib import Path

import numpy as np
from numpy.random import Generator

from tellapart.features.fbank import LOW_POWER_FLOOR, compute_fbank
from tellapart.features.mfcc import compute_mfcc
from tellapart.records import SAMPLE_RATE, Floats
from tellapart.speech_models.ivector import BUILTIN_PATH
from tellapart.speech_models.ivector.training import fit_extractor
from training import corpus
from training.acoustics import AcousticCondition, apply_lossy_codec

_SPEEDS = (0.85, 0.92, 1.0, 1.08, 1.17)
_CODEC_PROBABILITY = 0.06
_SHARED_MEAN_PROBABILITY = 0.4


def _sample_speech(speaker: str, speed: float, rng: Generator) -> Floats:
    """Return 2 to 12 s of the phrases of `speaker`, in random order."""
    phrases, sample_count = corpus.load_phrases(speaker), int(rng.uniform(2, 12) * SAMPLE_RATE * speed)
    samples = np.concatenate([phrases[index] for index in rng.permutation(len(phrases))])
    return corpus.change_speed(samples[:sample_count], speed)


def _simulate_recording(voices: list[tuple[str, float]], rng: Generator) -> list[Floats]:
    """Return each voice's MFCCs in one condition, minus its own mean (linking) or the shared mean (diarization)."""
    condition, has_codec, utterances = AcousticCondition.sample(rng), rng.random() < _CODEC_PROBABILITY, []
    for speaker, speed in voices:
        speech = _sample_speech(speaker, speed, rng) * np.float32(10 ** rng.uniform(-0.3, 0.1))
        samples = condition.add_noise_and_codec(condition.apply_channel(speech, rng), rng)
        samples = apply_lossy_codec(samples, rng) if has_codec else samples
        utterances.append(compute_mfcc(compute_fbank(samples, floor=LOW_POWER_FLOOR)))
    shared_mean = np.concatenate(utterances).mean(0) if rng.random() < _SHARED_MEAN_PROBABILITY else None
    return [mfcc - (mfcc.mean(0) if shared_mean is None else shared_mean) for mfcc in utterances]


def load_utterances() -> tuple[list[Floats], np.ndarray]:
    """Return MFCCs in random order and their class labels. Each speed of each speaker is a class."""
    cache_path, rng = corpus.get_work_directory() / "ivector-utterances.npz", np.random.default_rng(0)
    if not cache_path.exists():
        seconds = corpus.get_training_speech_seconds()
        speakers = [speaker for speaker in seconds if "train" in corpus.get_splits(speaker)]  # more gained nothing
        voices = [(speaker, speed) for speaker in speakers for speed in _SPEEDS]
        counts = [2 * int(np.clip(1.2 * np.sqrt(seconds[speaker]), 3, 12)) for speaker, _ in voices]
        labels = rng.permutation(np.repeat(np.arange(len(voices)), counts))
        pairs = ([voices[label] for label in pair] for pair in labels.reshape(-1, 2))
        utterances = [mfcc.astype(np.float16) for pair in pairs for mfcc in _simulate_recording(pair, rng)]
        np.savez(cache_path, frames=np.concatenate(utterances), ends=np.cumsum([*map(len, utterances)]), labels=labels)
    with np.load(cache_path) as cached:
        return np.split(cached["frames"], cached["ends"][:-1]), cached["labels"]


def _print_progress(stage: str, iteration: float, iteration_count: float) -> None:
    print(f"{stage}: iteration {iteration} of {iteration_count}, {time.process_time():.0f} CPU seconds", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", type=int, default=128)
    parser.add_argument("--out", type=Path, default=BUILTIN_PATH)
    arguments = parser.parse_args()
    arguments.out.write_bytes(fit_extractor(*load_utterances(), arguments.dimensions, _print_progress).to_bytes())


if __name__ == "__main__":
    main()

"""Filter banks of the training speakers in simulated acoustic conditions, and an extractor's embeddings of them."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from tellapart import timeline
from tellapart.embeddings import SpeakerEmbedding, sampling
from tellapart.embeddings.extractors import BuiltinExtractor, OnnxExtractor
from tellapart.records import SAMPLE_RATE, Floats
from training import corpus
from training.acoustics import AcousticCondition

_CONDITION_COUNT = 40
_MIN_SECONDS = 2
_HELD_OUT_REPEATS = 3
_TRAINING_REPEATS = 2
_SLOW_EXTRACTOR_SPEAKER_COUNT = 500


@dataclass(frozen=True, eq=False)
class AugmentedUtterance:
    speaker: str
    session_index: int
    half_index: int
    """Utterances of different halves or sessions share no speech."""
    condition_index: int
    embedding: SpeakerEmbedding


def _split_sessions(speaker: str) -> Iterator[tuple[int, int, Floats]]:
    """Yield the session index, the half index and the speech of each half of each session."""
    for session_index, samples in enumerate(corpus.load_sessions(speaker)):
        spoken = samples[timeline.spans_to_mask(corpus.detect_speech(samples), len(samples), SAMPLE_RATE)]
        if len(spoken) > 2 * _MIN_SECONDS * SAMPLE_RATE:
            yield from ((session_index, index, half) for index, half in enumerate(np.array_split(spoken, 2)))


def _sample_excerpt(samples: Floats, max_seconds: float, rng: Generator) -> Floats:
    seconds = min(max_seconds, _MIN_SECONDS * (2 * max_seconds / _MIN_SECONDS) ** rng.uniform() ** 0.7)
    sample_count = min(len(samples), int(seconds * SAMPLE_RATE))
    return samples[rng.integers(len(samples) - sample_count + 1) :][:sample_count]


def _generate_utterances(
    extractor: BuiltinExtractor | OnnxExtractor, speakers: Sequence[str], repeat_count: int
) -> Iterator[AugmentedUtterance]:
    rng = np.random.default_rng(len(speakers))
    conditions = [AcousticCondition.sample(rng) for _ in range(_CONDITION_COUNT)]
    for speaker in speakers:
        for session_index, half_index, samples in _split_sessions(speaker):
            for index in rng.integers(_CONDITION_COUNT, size=repeat_count).tolist():
                clip = conditions[index].apply_channel(_sample_excerpt(samples, extractor.MAX_SECONDS, rng), rng)
                fbank = sampling.compute_speaker_fbank([conditions[index].add_noise_and_codec(clip, rng)])
                yield AugmentedUtterance(speaker, session_index, half_index, index, extractor.embed_fbank(fbank))


def load_utterances(extractor: BuiltinExtractor | OnnxExtractor, *, held_out: bool) -> list[AugmentedUtterance]:
    """Return utterances of the held-out speakers, or of the training speakers. The result is cached."""
    name = f"utterances-{extractor.fingerprint.replace(':', '-')}-{'held-out' if held_out else 'training'}.pickle"
    if not (path := corpus.get_work_directory() / name).exists():
        speakers = [speaker for speaker in corpus.list_speakers() if corpus.is_held_out(speaker) == held_out]
        speakers = np.random.default_rng(0).permutation(speakers).tolist()
        repeat_count = _HELD_OUT_REPEATS if held_out else _TRAINING_REPEATS
        if not held_out and isinstance(extractor, OnnxExtractor):
            speakers, repeat_count = speakers[:_SLOW_EXTRACTOR_SPEAKER_COUNT], 1
        path.write_bytes(pickle.dumps(list(_generate_utterances(extractor, speakers, repeat_count))))
    return pickle.loads(path.read_bytes())

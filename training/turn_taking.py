"""Turn timings for simulated conversations: excerpts of three timing corpora, and generated exchanges."""

from functools import cache

import numpy as np
from numpy.random import Generator

from tellapart.formats.annotations import read_annotation
from tellapart.records import Turn
from training import corpus

_CORPUS_PROBABILITIES = {"turn-taking": 0.6, "turn-taking-dispatch": 0.27, "turn-taking-counselling": 0.13}
_SPEAKER_COUNT_PROBABILITIES = {1: 0.1, 2: 0.58, 3: 0.18, 4: 0.06, 5: 0.04, 6: 0.04}
_GAP_RANGES_SECONDS = [(0, 0.2), (-0.8, 0.4), (0.1, 1.2), (0.3, 1.5), (0.5, 3), (0.5, 5), (2, 12)]


@cache
def _load_timings(corpus_name: str) -> list[list[Turn]]:
    return [
        sorted(read_annotation(path)) for path in sorted((corpus.get_data_directory() / corpus_name).glob("*.rttm"))
    ]


def _sample_excerpt(seconds: float, rng: Generator) -> list[Turn]:
    """Return `seconds` of a real two-speaker conversation, with speakers "0" and "1"."""
    timings = _load_timings(rng.choice(list(_CORPUS_PROBABILITIES), p=list(_CORPUS_PROBABILITIES.values())))
    turns = timings[rng.integers(len(timings))]
    origin, scale = rng.uniform(0, max(1, turns[-1].end - seconds)), rng.choice([1, 1, 1, 0.7])
    labels = dict(zip(["doctor", "patient"], rng.permutation(["0", "1"]).tolist(), strict=True))
    return [Turn((turn.start - origin) * scale, (turn.end - origin) * scale, labels[turn.speaker]) for turn in turns]


def _generate_exchange(seconds: float, speaker_count: int, rng: Generator) -> list[Turn]:
    """Return turns of log-normal duration. In a quarter of the exchanges speaker "1" gives only short answers."""
    gap_range = _GAP_RANGES_SECONDS[rng.integers(len(_GAP_RANGES_SECONDS) - 2 * (speaker_count > 2))]
    max_answer_seconds = rng.choice([0.5, 1.5]) if rng.random() < 0.25 else np.inf
    turns, start, speaker, log_mean = [], rng.uniform(0, 2), 0, rng.uniform(0.2, 1.3)
    while start < seconds:
        duration = 0.25 + rng.lognormal(log_mean, 0.7)
        duration = rng.uniform(0.25, max_answer_seconds) if speaker == 1 and duration > max_answer_seconds else duration
        turns.append(Turn(start, start + duration, str(speaker)))
        start += max(0.2, duration + rng.uniform(*gap_range))
        if rng.random() < 0.8:
            speaker = (speaker + (1 if rng.random() < 0.6 else rng.integers(1, speaker_count))) % speaker_count
    return turns


def _add_speaker(turns: list[Turn], label: str, seconds: float, rng: Generator) -> list[Turn]:
    """Give some of `turns` to speaker `label`, either throughout or within one interval."""
    start, end, probability = 0.0, seconds, rng.uniform(0.08, 0.35)
    if rng.random() < 0.35:
        start = rng.uniform(-0.1, 0.9) * seconds
        end, probability = start + rng.uniform(0.1, 0.5) * seconds, 0.5
    return [Turn(t.start, t.end, label) if start < t.start < end and rng.random() < probability else t for t in turns]


def sample_turns(seconds: float, rng: Generator) -> list[Turn]:
    """Return the turns of one to six speakers within `seconds`. Turns may overlap."""
    speaker_count = rng.choice(list(_SPEAKER_COUNT_PROBABILITIES), p=list(_SPEAKER_COUNT_PROBABILITIES.values()))
    if rng.random() < (0.3 if speaker_count < 4 else 0.6):
        turns = _generate_exchange(seconds, max(2, speaker_count), rng)
    else:
        turns = _sample_excerpt(seconds, rng)
        for speaker in range(2, speaker_count):
            turns = _add_speaker(turns, str(speaker), seconds, rng)
    return [
        Turn(max(0, turn.start), min(seconds, turn.end), turn.speaker if speaker_count > 1 else "0")
        for turn in turns
        if turn.end > 0.3 and turn.start < seconds - 0.3
    ]

"""Fit the turn-timing role model to three corpora, and write src/tellapart/weights/timing.json."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from tellapart import timeline
from tellapart.formats.annotations import read_annotation
from tellapart.identity.roles import timing
from tellapart.identity.roles.timing import COVERAGES, GENRES, TimingModel
from tellapart.records import Diarization
from training import corpus
from training.logistic import fit_logistic_regression

CORPUS_DIRECTORIES = dict(zip(GENRES, ("turn-taking", "turn-taking-dispatch", "turn-taking-counselling"), strict=True))
CLIP_SECONDS = (45, 70, 100, 150, 220, 300)
FOLD_COUNT = 5

_MAX_CLIP_RATIO = 0.75
_RIDGE = 0.2  # strong, so that correlated features share their weight; a scale fitted afterwards restores calibration
_SCALE_RIDGE = 0.002
_GENRE_RIDGE = 0.01

Examples = Mapping[str, np.ndarray]
"""By genre: (conversations, coverages, clips, role features then genre features), with the doctor as the first side."""


def load_conversations(genre: str) -> list[Diarization]:
    paths = sorted((corpus.get_data_directory() / CORPUS_DIRECTORIES[genre]).glob("*.rttm"))
    return [Diarization(turns, max(turn.end for turn in turns)) for turns in map(read_annotation, paths)]


def extract_examples(conversations: Sequence[Diarization]) -> np.ndarray:
    rng, examples = np.random.default_rng(0), []
    for conversation in conversations:
        sides = [conversation.spans(role) for role in ("doctor", "patient")]
        lengths = np.minimum(CLIP_SECONDS, _MAX_CLIP_RATIO * conversation.seconds)
        clips = [(0, conversation.seconds), *((0, length) for length in lengths)]
        clips += [(start := rng.uniform(0, conversation.seconds - length), start + length) for length in lengths]
        whole_features, *clip_features = (
            np.concatenate(timing.extract_timing_features(*(timeline.intersect(spans, clip) for spans in sides)))
            for clip in clips
        )
        examples.append(np.reshape([whole_features] * len(lengths) + clip_features, (len(COVERAGES), len(lengths), -1)))
    return np.array(examples)


def split_fold(examples: Examples, fold: int) -> tuple[Examples, Examples]:
    """Return the training and the held-out conversations of a fold."""
    masks = {genre: np.arange(len(array)) % FOLD_COUNT == fold for genre, array in examples.items()}
    return {genre: examples[genre][~masks[genre]] for genre in GENRES}, {
        genre: examples[genre][masks[genre]] for genre in GENRES
    }


def _get_role_features(examples: Examples, genre: str, coverage_index: int) -> np.ndarray:
    feature_count = len(timing.ROLE_FEATURES)
    return examples[genre][:, coverage_index, :, :feature_count].reshape(-1, feature_count)


def _fit_directions(examples: Examples, coverage_index: int) -> np.ndarray:
    """Return weights (genres, F), each the sum of weights that all genres share and the genre's own."""
    features = [_get_role_features(examples, genre, coverage_index) for genre in GENRES]
    scales = np.sqrt(np.mean([np.square(array).mean(0) for array in features], 0))
    blocks = np.column_stack([np.ones(len(GENRES)), np.eye(len(GENRES))])
    design = np.concatenate([np.kron(block, array / scales) for block, array in zip(blocks, features, strict=True)])
    weights = np.concatenate([np.full(len(array), 1 / len(array)) for array in features])
    coefficients = fit_logistic_regression(design, np.ones(len(design)), weights, _RIDGE)
    return blocks @ coefficients.reshape(-1, len(scales)) / scales


def _fit_role_weights(examples: Examples, coverage_index: int) -> np.ndarray:
    """Return weights (genres, F), scaled so that their cross-validated log odds are calibrated."""
    scores = {genre: [] for genre in GENRES}
    for fold in range(FOLD_COUNT):
        training, held_out = split_fold(examples, fold)
        for genre, direction in zip(GENRES, _fit_directions(training, coverage_index), strict=True):
            scores[genre] += (_get_role_features(held_out, genre, coverage_index) @ direction).tolist()
    scales = [
        fit_logistic_regression(np.array(values)[:, None], ones := np.ones(len(values)), ones, _SCALE_RIDGE)
        for values in scores.values()
    ]
    return np.array(scales) * _fit_directions(examples, coverage_index)


def _fit_genre_weights(examples: Examples) -> dict[str, list[float]]:
    features = [examples[genre][..., len(timing.ROLE_FEATURES) :] for genre in GENRES]
    features = [array[array.any(-1)] for array in features]
    labels = np.repeat(GENRES, list(map(len, features)))
    weights = np.concatenate([np.full(len(array), 1 / len(array)) for array in features])
    design = np.concatenate(features)
    means, scales = np.r_[0, design.mean(0)[1:]], np.r_[1, design.std(0)[1:]]
    genre_weights = {}
    for genre in GENRES:
        coefficients = (
            fit_logistic_regression((design - means) / scales, labels == genre, weights, _GENRE_RIDGE) / scales
        )
        coefficients[0] -= coefficients @ means
        genre_weights[genre] = coefficients.round(3).tolist()
    return genre_weights


def fit_timing_model(examples: Examples) -> TimingModel:
    role_weights = {
        f"{genre}/{coverage}": weights.round(3).tolist()
        for coverage_index, coverage in enumerate(COVERAGES)
        for genre, weights in zip(GENRES, _fit_role_weights(examples, coverage_index), strict=True)
    }
    return TimingModel(role_weights, _fit_genre_weights(examples))


def main() -> None:
    model = fit_timing_model({genre: extract_examples(load_conversations(genre)) for genre in GENRES})
    timing.WEIGHTS_PATH.write_bytes(msgspec.json.format(msgspec.json.encode(model)) + b"\n")


if __name__ == "__main__":
    main()

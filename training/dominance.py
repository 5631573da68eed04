"""Tune Gu and Stern's method and their baseline by the same search on the training voices, and print the settings."""

import argparse
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from tellapart.overlap.bic import BicSegmenter
from tellapart.overlap.frames import compute_windowed_power, mask_silence
from tellapart.overlap.gu_stern import GuSternSegmenter
from tellapart.overlap.segmentation import Segmenter, cluster_segments
from training.speaker_pairs import (
    SNRS_DB,
    compute_f_scores,
    count_change_matches,
    count_label_matches,
    find_change_intervals,
    sample_pairs,
)

_MUTATION_PROBABILITY = 0.2  # of each setting, in one trial
_FIXED_FIELDS = ("max_power_correlation", "transform_features")


def _mutate_settings(value: Any, rng: Generator) -> Any:
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.name not in _FIXED_FIELDS]
        return replace(value, **{name: _mutate_settings(getattr(value, name), rng) for name in names})
    if isinstance(value, tuple):
        return tuple(_mutate_settings(item, rng) for item in value)
    if rng.random() > _MUTATION_PROBABILITY:
        return value
    if isinstance(value, int):
        return max(1, value + int(rng.choice([-2, -1, 1, 2])))
    return float(f"{value * rng.lognormal(0, 0.5):.2g}")


def _evaluate_segmenter(segmenter: Segmenter, clips: list[tuple[np.ndarray, ...]]) -> np.ndarray:
    """Return F for the proposed changes, for the changes that remain after clustering, and for the clustering."""
    counts = []
    for features, powers, reference in clips:
        changes, vectors = segmenter.detect_changes(features), segmenter.compute_clustering_features(features)
        labels = mask_silence(cluster_segments(vectors, changes, segmenter.clustering), powers)
        change_counts = [
            count_change_matches(reference, item) for item in (changes, find_change_intervals(labels).mean(1))
        ]
        counts.append([*change_counts, count_label_matches(reference, labels)])
    return np.array([compute_f_scores(np.array(column))[2] for column in zip(*counts, strict=True)])


def tune_segmenter(segmenter: Segmenter, pair_count: int, trial_count: int) -> tuple[Segmenter, np.ndarray]:
    """Maximise the sum of the segmentation and the clustering F by random hill climbing."""
    rng, weights, clips = np.random.default_rng(0), np.array([0.5, 0.5, 1]), []
    for index, unscaled_pair in enumerate(sample_pairs("train", pair_count)):
        pair = unscaled_pair.scale_to_snr(SNRS_DB[index % len(SNRS_DB)])
        clips.append(
            (segmenter.extract_features(pair.mixture), compute_windowed_power(pair.mixture), pair.reference_labels)
        )
    best_scores = _evaluate_segmenter(segmenter, clips)
    for _ in range(trial_count):
        candidate = _mutate_settings(segmenter, rng)
        if (scores := _evaluate_segmenter(candidate, clips)) @ weights > best_scores @ weights:
            segmenter, best_scores = candidate, scores
    return segmenter, best_scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=180)
    parser.add_argument("--trials", type=int, default=300)
    arguments = parser.parse_args()
    for segmenter in (GuSternSegmenter(), BicSegmenter()):
        print(*tune_segmenter(segmenter, arguments.pairs, arguments.trials), flush=True)


if __name__ == "__main__":
    main()

"""Gu and Stern's tables 1 to 3, on our pairs of speakers."""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.page import publish
from tellapart.audio.mixdown import Mixdown
from tellapart.overlap import dominance
from tellapart.overlap.bic import BicSegmenter
from tellapart.overlap.frames import FrameLabels
from tellapart.overlap.gu_stern import GuSternSegmenter
from tellapart.overlap.segmentation import ClusteringConfig, segment_and_cluster
from tellapart.records import SAMPLE_RATE, Audio, Floats
from training.speaker_pairs import (
    SNRS_DB,
    SpeakerPair,
    compute_f_scores,
    count_change_matches,
    count_label_matches,
    find_change_intervals,
    sample_pairs,
)

_BOOTSTRAP_COUNT = 500
_TRIVIAL_PERIOD_FRAMES = 12  # the best constant spacing of changes on the training voices
# The paper has no prior or exponent. The ridge only keeps the covariance of a short segment invertible.
_BASELINE_CLUSTERING = ClusteringConfig(prior_frames=0, ridge=0.01, exponent=1)
SEGMENTERS = {
    "gu-stern, tuned": GuSternSegmenter(),
    "gu-stern, as published": GuSternSegmenter(
        weights=(1,) * 5, clustering=_BASELINE_CLUSTERING, transform_features=False
    ),
    "bic, tuned": BicSegmenter(),
    "bic, as published": BicSegmenter(
        12, window_frames=15, ridge=0.01, penalty=1, c0_weight=1, clustering=_BASELINE_CLUSTERING
    ),
}
PAPER_F_SCORES = {
    ("proposals", "gu-stern"): (0.72, 0.76, 0.85),
    ("proposals", "bic"): (0.69, 0.73, 0.80),
    ("clustering", "gu-stern"): (0.82, 0.86, 0.80),
    ("clustering", "bic"): (0.70, 0.76, 0.79),
    ("same sex", "gu-stern"): (0.79, 0.83, 0.78),
    ("different sexes", "gu-stern"): (0.86, 0.88, 0.83),
}
TABLES = {"segmentation": ("proposals", "output"), "clustering": ("clustering", "same sex", "different sexes")}


@dataclass(frozen=True)
class Cell:
    metric: str
    method: str
    snr_db: int


def _run_method(method: str, mixture: Floats) -> tuple[np.ndarray | None, FrameLabels]:
    """Return the proposed changes, if the method has that stage, and the frame labels."""
    if method in SEGMENTERS:
        return segment_and_cluster(mixture, SEGMENTERS[method])
    if method == "trivial":
        frame_count = len(mixture) * 100 // SAMPLE_RATE
        return np.arange(_TRIVIAL_PERIOD_FRAMES // 2, frame_count, _TRIVIAL_PERIOD_FRAMES), np.zeros(frame_count, int)
    return None, dominance.METHODS[method](Mixdown(Audio(mixture, SAMPLE_RATE)), 1)


def _count_matches(pair: SpeakerPair, changes: np.ndarray | None, labels: FrameLabels) -> dict[str, np.ndarray]:
    reference = pair.reference_labels
    counts = {"output": count_change_matches(reference, find_change_intervals(labels).mean(1))}
    counts["clustering"] = counts["same sex" if pair.is_same_sex else "different sexes"] = count_label_matches(
        reference, labels
    )
    return counts if changes is None else counts | {"proposals": count_change_matches(reference, changes)}


def run_experiment(methods: list[str], pair_count: int) -> tuple[dict[Cell, list[np.ndarray]], dict[str, float]]:
    """Return each pair's counts for each cell, and each method's speed in times real time."""
    cells, cpu_seconds, audio_seconds = defaultdict(list), Counter(), 0.0
    for unscaled_pair in sample_pairs("dev", pair_count):
        for snr_db in SNRS_DB:
            pair = unscaled_pair.scale_to_snr(snr_db)
            audio_seconds += len(mixture := pair.mixture) / SAMPLE_RATE
            for method in methods:
                start_time = time.process_time()
                result = _run_method(method, mixture)
                cpu_seconds[method] += time.process_time() - start_time
                for metric, counts in _count_matches(pair, *result).items():
                    cells[Cell(metric, method, snr_db)].append(counts)
    return cells, {method: audio_seconds / seconds for method, seconds in cpu_seconds.items()}


def _format_f_score(counts: list[np.ndarray]) -> str:
    """Return F with the half-width of its 95 % bootstrap interval over the pairs."""
    stacked = np.array(counts)
    resamples = np.random.default_rng(0).integers(len(counts), size=(_BOOTSTRAP_COUNT, len(counts)))
    low, high = np.percentile([compute_f_scores(stacked[indices])[2] for indices in resamples], [2.5, 97.5])
    return f"{compute_f_scores(stacked)[2]:.3f} ± {(high - low) / 2:.3f}"


def _build_rows(cells: dict[Cell, list[np.ndarray]], metric: str, methods: list[str]) -> Iterator[list[object]]:
    for method in methods:
        if Cell(metric, method, SNRS_DB[0]) in cells and (metric, method) != ("output", "trivial"):
            yield [metric, method, *(_format_f_score(cells[Cell(metric, method, snr_db)]) for snr_db in SNRS_DB)]
    for (paper_metric, method), scores in PAPER_F_SCORES.items():
        if paper_metric == metric:
            yield [metric, f"{method}, the paper's figures", *scores]


def measure_tuning_effects(pair_count: int) -> list[list[object]]:
    """Return the share of pitch in the tuned method's distance, and the share of changes that its veto removes."""
    segmenter, squares, change_counts = GuSternSegmenter(), np.zeros(3), np.zeros(2)
    for index, pair in enumerate(sample_pairs("dev", pair_count)):
        features = segmenter.extract_features(pair.scale_to_snr(SNRS_DB[index % len(SNRS_DB)]).mixture)
        squares += np.square(segmenter.compute_distance_terms(features)).sum(0)
        change_counts += [
            len(item.detect_changes(features)) for item in (segmenter, replace(segmenter, max_power_correlation=2))
        ]
    return [[100 * squares[0] / squares.sum(), 100 * (1 - change_counts[0] / change_counts[1])]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1600)
    pair_count, methods = parser.parse_args().pairs, ["separator", *SEGMENTERS, "trivial"]
    with threadpool_limits(1):  # as in `dominant`
        cells, speeds = run_experiment(methods, pair_count)
    for table, metrics in TABLES.items():
        rows = [row for metric in metrics for row in _build_rows(cells, metric, methods)]
        publish(f"dominant-{table}", ["F of", "method", *(f"{snr_db} dB" for snr_db in SNRS_DB)], rows)
    publish("dominant-speed", ["method", "times real time"], [(name, round(speeds[name])) for name in methods[:-1]])
    header = ["pitch's share of the squared distance, %", "changes removed by the power veto, %"]
    publish("dominant-tuning", header, measure_tuning_effects(pair_count))


if __name__ == "__main__":
    main()

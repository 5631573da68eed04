"""Fit the role evidence from transcript counts to PriMock57, and write src/tellapart/weights/text.json."""

import csv
from collections.abc import Sequence

import msgspec
import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit

from tellapart.attribution.counts import count_text
from tellapart.identity.text_evidence import FEATURE_NAMES, WEIGHTS_PATH, CountModel, TextModel, sum_counts
from training.corpus import get_data_directory

EXCERPT_SECONDS = (20, 45, 90, 180, 360, np.inf)
FOLD_COUNT = 5
LABEL_NOISE = 0.002
"""The assumed rate of speakers who talk like the other role. Without it, separable data drive the scale upwards."""

_DRAWS_PER_LENGTH = 8


def load_counts() -> np.ndarray:
    """Return counts (consultations, lengths, draws, doctor and patient, features, successes and trials)."""
    rng, consultations = np.random.default_rng(0), []
    for path in sorted((get_data_directory() / "transcripts").glob("*.tsv")):
        with path.open(encoding="utf-8") as file:
            lines = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        rows = count_text([(float(line["start"]), float(line["end"]), line["text"]) for line in lines])
        rows_by_role = [
            [row for row, line in zip(rows, lines, strict=True) if line["role"] == role]
            for role in ("doctor", "patient")
        ]
        for seconds in EXCERPT_SECONDS:
            for start in rng.uniform(0, max(0, rows[-1].start - seconds), _DRAWS_PER_LENGTH):
                excerpts = ([row for row in rows if start <= row.start < start + seconds] for rows in rows_by_role)
                consultations.append(list(map(sum_counts, excerpts)))
    return np.reshape(consultations, (-1, len(EXCERPT_SECONDS), _DRAWS_PER_LENGTH, 2, len(FEATURE_NAMES), 2))


def fit_count_model(counts: np.ndarray) -> CountModel:
    """Maximize the likelihood of `counts` (..., doctor and patient, successes and trials)."""

    def build_model(parameters: Sequence[float]) -> CountModel:
        return CountModel(*expit(parameters[:2]).tolist(), float(np.exp(parameters[2])))

    def compute_loss(parameters: Sequence[float]) -> float:
        model = build_model(parameters)
        doctor = model.compute_log_likelihood(model.doctor_mean, counts[..., 0, :])
        return -np.mean(doctor + model.compute_log_likelihood(model.patient_mean, counts[..., 1, :]))

    model = build_model(minimize(compute_loss, [-2.0, -2.0, 3.0], method="L-BFGS-B").x)
    return CountModel(round(model.doctor_mean, 4), round(model.patient_mean, 4), round(model.concentration, 1))


def compute_log_odds(model: TextModel, counts: np.ndarray) -> np.ndarray:
    """Return the log odds of the true roles against the swapped ones."""
    llrs = model.compute_llr(counts)
    return llrs[..., 0] - llrs[..., 1]


def fit_text_model(counts: np.ndarray) -> TextModel:
    features = {name: fit_count_model(counts[..., index, :]) for index, name in enumerate(FEATURE_NAMES)}

    def compute_loss(scale: float) -> float:
        log_odds = compute_log_odds(TextModel(features, scale), counts)
        return np.mean((1 - LABEL_NOISE) * np.logaddexp(0, -log_odds) + LABEL_NOISE * np.logaddexp(0, log_odds))

    return TextModel(features, round(float(minimize_scalar(compute_loss, bounds=(0.05, 1)).x), 3))


def cross_validate(counts: np.ndarray) -> np.ndarray:
    """Return the log odds (consultations, lengths, draws), each from a model fitted to the other folds."""
    folds, log_odds = np.arange(len(counts)) % FOLD_COUNT, np.zeros(counts.shape[:3])
    for fold in range(FOLD_COUNT):
        log_odds[folds == fold] = compute_log_odds(fit_text_model(counts[folds != fold]), counts[folds == fold])
    return log_odds


def main() -> None:
    counts = load_counts()
    WEIGHTS_PATH.write_bytes(msgspec.json.format(msgspec.json.encode(fit_text_model(counts))) + b"\n")
    for seconds, log_odds in zip(EXCERPT_SECONDS, cross_validate(counts).swapaxes(0, 1), strict=True):
        correct_rate, error_rate = np.mean(log_odds > 3), np.mean(log_odds < -3)
        sign_accuracy = np.mean(log_odds > 0)
        print(f"{seconds:>4} s: sign {sign_accuracy:.1%}; beyond 3: correct {correct_rate:.1%}, error {error_rate:.1%}")


if __name__ == "__main__":
    main()

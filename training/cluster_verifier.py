"""Fit the fusion of the merge classifier's logit with a speaker embedding, and update weights/cluster-verifier.json."""

import argparse
import json
from pathlib import Path

import numpy as np

from tellapart.diarization.neural.config import NeuralConfig
from tellapart.diarization.neural.merge_features import compute_pair_features, list_pairs
from tellapart.diarization.neural.verification import (
    CALIBRATION_PATH,
    BuiltinVerifier,
    CampplusVerifier,
    create_verifier,
)
from tellapart.speech_models import merge_classifier, runtime
from training.diarizer_examples import iterate_oracle_merges, load_conversation
from training.logistic import fit_logistic_regression


def build_examples(campplus_path: Path | None, seed: int) -> list[np.ndarray]:
    """Return rows of features and a target, for the uncertain pairs of the last two states of a conversation."""
    if not (conversation := load_conversation(seed)):
        return []
    verifier, rows = create_verifier(conversation.features.fbank, campplus_path), []
    low, high = NeuralConfig().verification_range
    for segments, labels, shares in list(iterate_oracle_merges(conversation.segments, conversation.compute_shares()))[
        -2:
    ]:
        if len(shares) < (2 if campplus_path else 3):  # a margin needs a third cluster
            continue
        pairs = list_pairs(segments.compute_weights(labels).sum(1))
        logits = merge_classifier.predict_logits(compute_pair_features(segments, labels))[:, 0]
        probabilities = runtime.apply_sigmoid(logits)
        is_used = (probabilities > low) & (probabilities < high) & (shares[pairs, -1].max(1) < 0.5)
        if is_used.any():
            features = verifier.compute_features(segments, labels, pairs[is_used], logits[is_used])
            rows += list(np.column_stack([features, np.equal(*shares.argmax(1)[pairs[is_used]].T)]))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("campplus_path", type=Path, nargs="?", help="without it, the built-in embedder is fitted")
    parser.add_argument("--conversations", type=int, default=100)
    options = parser.parse_args()
    rows = np.array(
        [row for seed in range(options.conversations) for row in build_examples(options.campplus_path, seed)]
    )
    coefficients = fit_logistic_regression(rows[:, :-1], rows[:, -1], np.ones(len(rows)), 1e-4)
    verifier = CampplusVerifier if options.campplus_path else BuiltinVerifier
    named = dict(zip(verifier.FEATURE_NAMES, np.round(coefficients, 3).tolist(), strict=True))
    print(f"{len(rows)} pairs: {named}")
    CALIBRATION_PATH.write_text(
        json.dumps(json.loads(CALIBRATION_PATH.read_bytes()) | {verifier.NAME: named}, indent=2) + "\n", "utf-8"
    )


if __name__ == "__main__":
    main()

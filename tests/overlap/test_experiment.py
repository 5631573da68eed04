"""The reference labels and metrics of Gu and Stern's experiment."""

import numpy as np
import pytest

from training.speaker_pairs import SpeakerPair, compute_f_scores, count_change_matches, count_label_matches

REFERENCE = np.repeat([0, -1, 1, 0, -1, 0], [20, 10, 20, 20, 10, 20])


def test_reference_excludes_ties_and_near_silence():
    levels = np.array([[1, 1, 0.1, 1e-3], [0.1, 0.9, 1, 1e-4]], np.float32).repeat(1600, 1)
    assert SpeakerPair(levels, "MF").reference_labels[5::10].tolist() == [0, -1, 1, -1]


@pytest.mark.parametrize(
    ("changes", "match_count"), [([15, 55], 2), ([35, 45], 2), ([14, 56], 0), ([22, 24, 26], 1), ([75], 0), ([], 0)]
)
def test_change_matches_once_within_50_ms_of_its_interval(changes, match_count):
    assert count_change_matches(REFERENCE, np.array(changes)).tolist() == [[match_count, len(changes), 2]]


def test_clustering_f_is_permutation_invariant_and_low_for_one_label():
    def compute_f(labels):
        return compute_f_scores(count_label_matches(REFERENCE, labels)[None])[2]

    assert compute_f(np.where(REFERENCE == 0, 1, 0)) == 1
    assert compute_f(np.zeros_like(REFERENCE)) == pytest.approx((2 * 60 / 140 + 0) / 2)
    assert compute_f(np.full_like(REFERENCE, -1)) == 0

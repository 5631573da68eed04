"""Role evidence from a transcript's counts: doctors ask questions and say "you", and patients say "I".

Each count k of n trials is beta-binomial, with a mean for each role and a concentration that both roles share. The log
likelihood ratios of the three counts are summed, and scaled down because the counts are correlated.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress

import msgspec
import numpy as np
from numpy.typing import NDArray

from tellapart import timeline
from tellapart.records import Diarization
from tellapart.speech_models.runtime import WEIGHTS_DIRECTORY

WEIGHTS_PATH = WEIGHTS_DIRECTORY / "text.json"
FEATURE_NAMES = ("question", "first_person", "second_person")

_MAX_LLR = 8.0
_MIN_SPEAKER_SHARE = 2 / 3  # of the speech in a row's interval


class TextCounts(msgspec.Struct, frozen=True):
    """The counts of one interval of a transcript. It has no speaker label, so it survives corrections of the turns."""

    start: float
    end: float
    word_count: int
    first_person_count: int
    second_person_count: int
    sentence_count: int
    question_count: int


class CountModel(msgspec.Struct, frozen=True):
    """The beta-binomial distributions of one count."""

    doctor_mean: float
    patient_mean: float
    concentration: float

    def compute_log_likelihood(self, mean: float, counts: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the log likelihood of `counts` (..., 2), successes and trials, without the binomial coefficient."""
        from scipy.special import betaln

        alpha, beta = mean * self.concentration, (1 - mean) * self.concentration
        successes, failures = counts[..., 0], counts[..., 1] - counts[..., 0]
        return np.asarray(betaln(successes + alpha, failures + beta) - betaln(alpha, beta))


class TextModel(msgspec.Struct, frozen=True):
    features: Mapping[str, CountModel]
    scale: float

    def compute_llr(self, counts: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return ln p(counts | doctor) / p(counts | patient) for `counts` (..., features, 2) from `sum_counts`."""
        llr = np.zeros(counts.shape[:-2])
        for index, name in enumerate(FEATURE_NAMES):
            model, feature_counts = self.features[name], counts[..., index, :]
            llr += model.compute_log_likelihood(model.doctor_mean, feature_counts)
            llr -= model.compute_log_likelihood(model.patient_mean, feature_counts)
        return np.clip(self.scale * llr, -_MAX_LLR, _MAX_LLR)


@cache
def load_text_model() -> TextModel:
    return msgspec.json.decode(WEIGHTS_PATH.read_bytes(), type=TextModel)


def sum_counts(rows: Sequence[TextCounts]) -> NDArray[np.int64]:
    """Return the successes and trials (features, 2) of `FEATURE_NAMES`, summed over `rows`."""
    counts = [
        [
            (row.question_count, row.sentence_count),
            (row.first_person_count, row.word_count),
            (row.second_person_count, row.word_count),
        ]
        for row in rows
    ]
    return np.asarray(np.array(counts, np.int64).reshape(-1, len(FEATURE_NAMES), 2).sum(0))


def compute_text_llrs(rows: Sequence[TextCounts], diarization: Diarization) -> dict[str, float]:
    """Return the log likelihood ratio of doctor to patient for each speaker to whom any of `rows` belong."""
    if not rows or not diarization.speakers:
        return {}
    intervals = np.array([(row.start, row.end) for row in rows])
    seconds = np.array([timeline.measure_coverage(intervals, diarization.spans(name)) for name in diarization.speakers])
    llrs = {}
    for speaker, is_own in zip(diarization.speakers, seconds > _MIN_SPEAKER_SHARE * seconds.sum(0), strict=True):
        if (counts := sum_counts(list(compress(rows, is_own)))).any():
            llrs[speaker] = round(float(load_text_model().compute_llr(counts)), 3)
    return llrs

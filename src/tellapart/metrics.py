"""The diarization error rate (DER), as NIST defines it and pyannote.metrics computes it. Overlap is scored."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from tellapart import timeline
from tellapart.records import Turn
from tellapart.timeline import Mask, Spans


@dataclass(frozen=True)
class DiarizationErrors:
    """Seconds of reference speech, summed over speakers, and seconds of each error type."""

    speech: float = 0.0
    missed: float = 0.0
    false_alarm: float = 0.0
    confusion: float = 0.0

    def to_percent(self, seconds: float) -> float:
        """Convert `seconds` to a percentage of `speech`. With no reference speech, any error is 100."""
        return 100 * seconds / self.speech if self.speech else 100.0 * (seconds > 0)

    @property
    def der(self) -> float:
        """The diarization error rate in percent."""
        return self.to_percent(self.missed + self.false_alarm + self.confusion)


def sum_errors(errors: Iterable[DiarizationErrors]) -> DiarizationErrors:
    """Pool the errors of several recordings."""
    return DiarizationErrors(*map(sum, zip(*map(astuple, errors), strict=True)))


def _group_by_speaker(turns: Sequence[Turn]) -> list[Spans]:
    spans_by_speaker = defaultdict(list)
    for turn in turns:
        spans_by_speaker[turn.speaker].append((turn.start, turn.end))
    return list(map(timeline.union, spans_by_speaker.values()))


def _compute_activity(groups: Sequence[Spans], times: NDArray[np.float64]) -> Mask:
    """Return a mask (groups, times) that is true where a group contains a time."""
    rows = [np.searchsorted(spans.ravel(), times) % 2 == 1 for spans in groups]
    return np.array(rows, bool).reshape(len(groups), len(times))


def compute_diarization_errors(
    reference: Sequence[Turn], hypothesis: Sequence[Turn], collar: float = 0.0
) -> DiarizationErrors:
    """Return the errors under the optimal speaker mapping.

    `collar` seconds on each side of every reference boundary are not scored.
    """
    reference_spans, hypothesis_spans = _group_by_speaker(reference), _group_by_speaker(hypothesis)
    reference_boundaries = np.concatenate([*reference_spans, timeline.union()]).reshape(-1, 1)
    collars = timeline.union(reference_boundaries + np.array([-collar, collar]))
    boundaries = np.unique(np.concatenate([*reference_spans, *hypothesis_spans, collars]))
    midpoints = (boundaries[:-1] + boundaries[1:]) / 2
    scored_seconds = np.diff(boundaries) * ~_compute_activity([collars], midpoints)[0]
    reference_activity = _compute_activity(reference_spans, midpoints)
    hypothesis_activity = _compute_activity(hypothesis_spans, midpoints)
    cooccurrence = (reference_activity * scored_seconds) @ hypothesis_activity.T
    correct_seconds = cooccurrence[linear_sum_assignment(cooccurrence, maximize=True)].sum()
    reference_counts, hypothesis_counts = reference_activity.sum(0), hypothesis_activity.sum(0)
    matched_counts = np.minimum(reference_counts, hypothesis_counts)
    return DiarizationErrors(
        speech=float(reference_counts @ scored_seconds),
        missed=float((reference_counts - matched_counts) @ scored_seconds),
        false_alarm=float((hypothesis_counts - matched_counts) @ scored_seconds),
        confusion=max(0.0, float(matched_counts @ scored_seconds - correct_seconds)),
    )

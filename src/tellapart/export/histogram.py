"""Histograms for the report, as numbers that its template draws."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_MAX_BIN_COUNT = 16
_MAX_TICK_COUNT = 5


@dataclass(frozen=True)
class Series:
    name: str
    counts: Sequence[int]
    quartiles: Sequence[float]


@dataclass(frozen=True)
class Histogram:
    """Series with common bins. Positions run from 0 at the first edge to 1 at the last."""

    title: str
    series: Sequence[Series]
    ticks: Sequence[tuple[float, str]]
    """The position and the label of each."""
    threshold_position: float | None


def build_histogram(
    title: str, values_by_series: Mapping[str, Sequence[float]], threshold: float | None = None
) -> Histogram | None:
    """Return the histogram of the series that have values, or None if none has. Its range includes `threshold`."""
    values_by_series = {name: values for name, values in values_by_series.items() if values}
    if not values_by_series:
        return None
    limits = np.concatenate([*values_by_series.values(), [] if threshold is None else [threshold]])
    width = _round_up_step((float(np.ptp(limits)) or abs(limits[0]) or 1) / _MAX_BIN_COUNT)
    first_index = math.floor(limits.min() / width)
    bin_count = max(math.floor(limits.max() / width) + 1 - first_index, _MAX_BIN_COUNT // 2)
    series = [
        Series(
            name,
            np.bincount(np.floor(np.divide(values, width)).astype(int) - first_index, minlength=bin_count).tolist(),
            np.percentile(values, [25, 50, 75]).tolist(),
        )
        for name, values in values_by_series.items()
    ]
    start, extent = first_index * width, bin_count * width
    step = _round_up_step(extent / _MAX_TICK_COUNT)
    tick_values = step * np.arange(math.ceil(start / step), math.floor((start + extent) / step) + 1)
    ticks = [((value - start) / extent, f"{value:g}") for value in tick_values.tolist()]
    return Histogram(title, series, ticks, None if threshold is None else (threshold - start) / extent)


def _round_up_step(step: float) -> float:
    """Return the smallest of 1, 2 and 5 times a power of ten that is at least `step`."""
    power = 10.0 ** math.floor(math.log10(step))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= step)

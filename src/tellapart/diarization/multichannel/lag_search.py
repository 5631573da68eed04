"""Locate windows of one track in another by cross-correlating their spectral flux, at any lag and in linear time.

A fixed number of probe windows is searched for in the whole other track. Every other window is searched for only near
the lag that the probes give.
"""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from tellapart.diarization.multichannel.bleed import LogSpectra
from tellapart.timeline import FRAME_RATE, Mask

Frames = NDArray[np.float64]
"""Frame indices or differences of them, which may be fractional."""

WINDOW_FRAMES = 10 * FRAME_RATE
MIN_CORRELATION = 0.1
TOLERANCE_FRAMES = 2  # covers the frame period and the sound's travel time between the microphones

_SEARCH_FRAMES = 120 * FRAME_RATE  # on each side of the expected lag; covers drift and short pauses
_FFT_SIZE = 4096
_BLOCK_FRAMES = _FFT_SIZE - WINDOW_FRAMES  # the lags that one overlap-save block covers
_PROBE_COUNT = 16  # in each of three series
_FLUX_FRAMES = 2
_MAX_FLUX = 1.0  # in nepers; clipped, so that the edges of gated or muted audio do not dominate
_FLOOR_PERCENTILE = 30  # of each band; lower levels are mostly background noise
_MIN_PEAK_RATIO = 8  # to the standard deviation over all lags
_MAX_RIVAL_RATIO = 0.7  # a periodic sound, such as a monitor or looped music, matches at several lags
_MAX_DRIFT = 2e-3  # consumer recorders differ by about 1e-4, and video's 29.97 Hz by 1e-3
_MAX_ANCHOR_COUNT = 30


def compute_flux(spectra: LogSpectra) -> LogSpectra:
    """Return the change in each band's level, (frames, bands). It is independent of the microphone's gain."""
    levels = np.maximum(spectra, np.percentile(spectra, _FLOOR_PERCENTILE, 0).astype(np.float16))
    return np.asarray(np.clip(levels - np.roll(levels, _FLUX_FRAMES, 0), -_MAX_FLUX, _MAX_FLUX), np.float16)


def correlate_flux(first: LogSpectra, second: LogSpectra) -> float:
    first_values, second_values = (
        flux[: min(len(first), len(second))].astype(np.float32).ravel() for flux in (first, second)
    )
    norm = np.linalg.norm(first_values) * np.linalg.norm(second_values)
    return float(first_values @ second_values / norm) if norm else 0.0


def _transform_block(flux: LogSpectra) -> NDArray[np.complex64]:
    return np.asarray(np.fft.rfft(flux[:_FFT_SIZE].T.astype(np.float32), _FFT_SIZE), np.complex64)


class _WindowLocator:
    """Cross-correlation with `flux` (frames, bands) by overlap-save, so that each block is transformed once."""

    def __init__(self, flux: LogSpectra) -> None:
        self._flux = flux
        self._blocks = [_transform_block(flux[start:]) for start in range(0, len(flux), _BLOCK_FRAMES)]

    def locate_window(self, window: LogSpectra, first: int, stop: int) -> int | None:
        """Return the index between about `first` and `stop` at which `window` starts, or None if none is distinct."""
        first_block, stop_block = max(0, first // _BLOCK_FRAMES), max(0, -(-stop // _BLOCK_FRAMES))
        first, last = first_block * _BLOCK_FRAMES, len(self._flux) - len(window)
        if first > last or stop_block <= first_block:
            return None
        spectrum = _transform_block(window).conj()
        spectra = [(block * spectrum).sum(0) for block in self._blocks[first_block:stop_block]]
        products = np.fft.irfft(spectra)[:, :_BLOCK_FRAMES].ravel()[: len(self._flux) - first]
        index = int(products[: last - first + 1].argmax())
        rivals = products[np.abs(np.arange(len(products)) - index) > FRAME_RATE // 2]
        is_distinct = products[index] > max(_MIN_PEAK_RATIO * products.std(), rivals.max() / _MAX_RIVAL_RATIO)
        is_match = is_distinct and correlate_flux(window, self._flux[first + index :]) >= MIN_CORRELATION
        return first + index if is_match else None


def _select_probes(window_count: int) -> list[int]:
    """Return window indices that are dense at both ends, because a partial overlap includes one end of the track."""
    from_start = np.geomspace(1, window_count, _PROBE_COUNT) - 1
    indices = np.r_[from_start, window_count - 1 - from_start, np.linspace(0, window_count - 1, _PROBE_COUNT)]
    return sorted(set(np.rint(indices).astype(int).tolist()))


def _find_inliers(starts: Frames, lags: Frames) -> Mask:
    """Return the largest set of windows whose lags lie on one line with a plausible slope."""
    anchors = range(0, len(starts), 1 + len(starts) // _MAX_ANCHOR_COUNT)
    lines = [(anchor, 0.0) for anchor in anchors]
    lines += [(i, (lags[j] - lags[i]) / (starts[j] - starts[i])) for i, j in combinations(anchors, 2)]
    masks = (
        np.abs(lags - lags[anchor] - slope * (starts - starts[anchor])) <= TOLERANCE_FRAMES
        for anchor, slope in lines
        if abs(slope) <= _MAX_DRIFT
    )
    return max(masks, key=np.count_nonzero, default=np.zeros(0, bool))


def _fit_matches(lags_by_start: dict[int, int]) -> tuple[Frames, Frames, Mask]:
    starts, lags = np.reshape(sorted(lags_by_start.items()), (-1, 2)).T
    return starts, lags, _find_inliers(starts, lags)


def measure_lags(reference: LogSpectra, track: LogSpectra, expected_lag: int) -> tuple[Frames, Frames, Mask]:
    """Return the start of each window of the flux `track` that is found in the flux `reference`, and its lag there.

    The mask selects the largest set of them whose lags lie on one line. Both tracks hold at least one window.
    """
    if len(track) > len(reference):
        starts, lags, is_inlier = measure_lags(track, reference, -expected_lag)
        return starts + lags, -lags, is_inlier
    locator, window_count = _WindowLocator(reference), len(track) // WINDOW_FRAMES

    def match_windows(indices: Iterable[int], lag: int, radius: int) -> dict[int, int]:
        starts = [index * WINDOW_FRAMES for index in indices]
        found = (locator.locate_window(track[x:][:WINDOW_FRAMES], x + lag - radius, x + lag + radius) for x in starts)
        return {start: index - start for start, index in zip(starts, found, strict=True) if index is not None}

    matches = match_windows(_select_probes(window_count), 0, len(reference))
    _, probe_lags, is_inlier = _fit_matches(matches)
    centre_lags = [expected_lag]
    if matches and abs((probe_lag := round(np.median(probe_lags[is_inlier]))) - expected_lag) > _SEARCH_FRAMES / 2:
        centre_lags.insert(0, probe_lag)
    for lag in centre_lags:
        unmatched = [index for index in range(window_count) if index * WINDOW_FRAMES not in matches]
        matches |= match_windows(unmatched, lag, _SEARCH_FRAMES)
    return _fit_matches(matches)

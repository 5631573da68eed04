"""An acoustic fingerprint that recognizes a copy of a recording after re-encoding, resampling or trimming.

For three wide bands and every 50 ms, it holds only whether the smoothed level rises or falls, so speech cannot be
reconstructed from it. Signs of level differences are the feature of Haitsma and Kalker (2002), "A highly robust audio
fingerprinting system"; the bands and frames here are far coarser.
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tellapart import timeline
from tellapart.records import SAMPLE_RATE, AudioStream

FRAME_RATE = 20
MAX_DELAY_SECONDS = 0.075
"""The encoder delay up to which a copy counts as having the original's times."""
MAX_PADDING_SECONDS = 0.5
"""The difference in duration up to which a copy counts as complete."""

_FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE
_BAND_EDGES_HZ = np.array([300, 800, 1800, 3400])  # within the telephone band, which every codec keeps
_BAND_COUNT = len(_BAND_EDGES_HZ) - 1
_SMOOTHING_WINDOW = np.hanning(9)  # 0.4 s, so that a shift by half a frame changes few signs
_DIFFERENCE_FRAMES = 4
_MIN_CHANGE_DB = 0.2
_DYNAMIC_RANGE = 1e-5  # power below this fraction of the loud frames' counts as constant
_INDEPENDENT_VALUES_PER_SECOND = 5  # the effective sample size of a correlation between unrelated fingerprints
_MIN_CORRELATION = 0.6
_MIN_Z_SCORE = 6.5
_MIN_OVERLAP_SECONDS = 20  # or nearly all of the shorter fingerprint
_START_FRAMES = 60 * FRAME_RATE
_MIN_START_CORRELATION = 0.3
_MIN_ACTIVITY_Z_SCORE = 5.0
_MIN_ACTIVITY_CORRELATION = 0.4


@dataclass(frozen=True, eq=False)
class AudioFingerprint:
    signs: NDArray[np.int8]
    """(bands, frames): 1 where the level rises, -1 where it falls, and 0 where it is constant."""

    @property
    def seconds(self) -> float:
        return float(self.signs.shape[1] / FRAME_RATE)

    def to_bytes(self) -> bytes:
        return zlib.compress(self.signs.tobytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(np.frombuffer(zlib.decompress(data), np.int8).reshape(_BAND_COUNT, -1))


def compute_fingerprint(audio: AudioStream) -> AudioFingerprint:
    band_powers, remainder = [np.zeros((0, _BAND_COUNT), np.float32)], np.zeros(0, np.float32)
    for block in audio.iter_blocks():
        samples = np.concatenate([remainder, block])
        frames, remainder = np.split(samples, [len(samples) - len(samples) % _FRAME_SAMPLES])
        power = np.abs(np.fft.rfft(frames.reshape(-1, _FRAME_SAMPLES))) ** 2
        band_powers.append(np.add.reduceat(power, _BAND_EDGES_HZ // FRAME_RATE, axis=1)[:, :-1])
    return _compute_signs(np.concatenate(band_powers).T)


def have_similar_start(first: AudioFingerprint, second: AudioFingerprint) -> bool:
    """Return False if two fingerprints cannot be copies with the same times. It is far cheaper than a search."""
    frame_count = min(first.signs.shape[1], second.signs.shape[1], _START_FRAMES)
    products = first.signs[:, :frame_count] * second.signs[:, :frame_count]
    return bool(products.sum() >= _MIN_START_CORRELATION * np.count_nonzero(products))


def find_copy_offset(original: AudioFingerprint, candidate: AudioFingerprint) -> float | None:
    """Return the time in `original` at which `candidate` starts, or None if they have no audio in common."""
    first, second = original.signs.astype(np.float32), candidate.signs.astype(np.float32)
    first_length, second_length = first.shape[1], second.shape[1]
    if not first_length or not second_length:
        return None
    size = 1 << (first_length + second_length).bit_length()
    min_overlap = int(min(_MIN_OVERLAP_SECONDS * FRAME_RATE, 0.9 * first_length, 0.9 * second_length))
    lags = np.arange(min_overlap - second_length, first_length - min_overlap + 1)
    products = np.fft.irfft((np.fft.rfft(first, size) * np.fft.rfft(second, size).conj()).sum(axis=0), size)[lags]
    starts, ends = np.maximum(lags, 0), np.minimum(lags + second_length, first_length)
    first_energy, second_energy = (np.r_[0, np.abs(signs).sum(axis=0).cumsum(dtype=float)] for signs in (first, second))
    norms = np.sqrt(
        (first_energy[ends] - first_energy[starts]) * (second_energy[ends - lags] - second_energy[starts - lags])
    )
    correlations = products / np.maximum(norms, 1)
    z_scores = np.where(correlations >= _MIN_CORRELATION, _compute_z_scores(correlations, norms), 0)
    return float(lags[z_scores.argmax()] / FRAME_RATE) if z_scores.max() >= _MIN_Z_SCORE else None


def matches_speech_activity(fingerprint: AudioFingerprint, speech_spans: ArrayLike) -> bool:
    """Return whether the level rises where `speech_spans` start and falls where they end.

    This recognizes a recording whose turns are known and whose fingerprint is not.
    """
    is_speech = timeline.spans_to_mask(timeline.union(speech_spans), fingerprint.signs.shape[1], FRAME_RATE)
    expected = _compute_signs(np.tile(is_speech + 0.01, (_BAND_COUNT, 1))).signs
    value_count = int(np.count_nonzero(expected))
    correlation = float(np.sum(expected * fingerprint.signs)) / max(value_count, 1)
    return correlation >= _MIN_ACTIVITY_CORRELATION and bool(
        _compute_z_scores(correlation, value_count) >= _MIN_ACTIVITY_Z_SCORE
    )


def _compute_signs(band_powers: NDArray[np.floating]) -> AudioFingerprint:
    """Convert `band_powers` (bands, frames) to a fingerprint with the same number of frames."""
    if not band_powers.size:
        return AudioFingerprint(np.zeros(band_powers.shape, np.int8))
    margin = (len(_SMOOTHING_WINDOW) + _DIFFERENCE_FRAMES) // 2
    padded = np.pad(band_powers, ((0, 0), (margin, margin)), "edge")
    smoothed = np.array([np.convolve(band, _SMOOTHING_WINDOW, "valid") for band in padded])
    levels_db = 10 * np.log10(smoothed + _DYNAMIC_RANGE * np.percentile(smoothed, 95) + 1e-20)
    changes_db = levels_db[:, _DIFFERENCE_FRAMES:] - levels_db[:, :-_DIFFERENCE_FRAMES]
    return AudioFingerprint((np.sign(changes_db) * (np.abs(changes_db) >= _MIN_CHANGE_DB)).astype(np.int8))


def _compute_z_scores(correlations: ArrayLike, value_counts: ArrayLike) -> NDArray[np.float64]:
    """Apply Fisher's transform to correlations that were each computed from `value_counts` nonzero signs."""
    sample_sizes = np.multiply(value_counts, _INDEPENDENT_VALUES_PER_SECOND / FRAME_RATE / _BAND_COUNT)
    z_scores: NDArray[np.float64] = np.arctanh(np.clip(correlations, 0, 0.999)) * np.sqrt(sample_sizes)
    return z_scores

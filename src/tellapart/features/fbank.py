"""Kaldi-compatible log mel filter bank: 80 bins, 25 ms window, 10 ms hop, no dither."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from tellapart.records import SAMPLE_RATE, Floats

WindowType = Literal["povey", "hamming"]

MEL_BIN_COUNT = 80
HOP_SAMPLES = 160
WINDOW_SAMPLES = 400
LOW_POWER_FLOOR = 1e-12
"""Below the quantization noise of 16-bit samples, so that low-level recordings are not clipped."""

_PADDING_SAMPLES = (WINDOW_SAMPLES - HOP_SAMPLES) // 2
_FFT_SIZE = 512
_MIN_FREQUENCY_HZ = 20
_PRE_EMPHASIS = 0.97
_BATCH_FRAMES = 256  # keeps the working set in the CPU cache
_KALDI_POWER_FLOOR = float(np.finfo(np.float32).eps)


def _hz_to_mel(frequencies_hz: ArrayLike) -> NDArray[np.float64]:
    return 1127 * np.log1p(np.asarray(frequencies_hz, np.float64) / 700)


def _get_mel_edges() -> NDArray[np.float64]:
    return np.linspace(_hz_to_mel(_MIN_FREQUENCY_HZ), _hz_to_mel(SAMPLE_RATE / 2), MEL_BIN_COUNT + 2)


def get_mel_center_frequencies() -> NDArray[np.float64]:
    """Return the center frequency of each mel bin, in Hz."""
    return 700 * np.expm1(_get_mel_edges()[1:-1] / 1127)


@cache
def build_mel_filters() -> Floats:
    edges = _get_mel_edges()
    fft_mels = _hz_to_mel(np.arange(_FFT_SIZE // 2 + 1) * SAMPLE_RATE / _FFT_SIZE)[:, None]
    return np.asarray(np.maximum(0, 1 - np.abs(fft_mels - edges[1:-1]) / (edges[1] - edges[0])), np.float32)


@cache
def _build_window(window: WindowType) -> Floats:
    return (np.hanning(WINDOW_SAMPLES) ** 0.85 if window == "povey" else np.hamming(WINDOW_SAMPLES)).astype(np.float32)


def compute_fbank(samples: Floats, *, window: WindowType = "povey", floor: float = _KALDI_POWER_FLOOR) -> Floats:
    """Return the natural log of mel power, (frames, 80), for the frames that lie entirely within 16 kHz `samples`."""
    if len(samples) < WINDOW_SAMPLES:
        return np.zeros((0, MEL_BIN_COUNT), np.float32)
    samples = np.asarray(samples, np.float32)
    frames = sliding_window_view(samples, WINDOW_SAMPLES)[::HOP_SAMPLES]
    emphasized = sliding_window_view(samples[1:] - _PRE_EMPHASIS * samples[:-1], WINDOW_SAMPLES - 1)[::HOP_SAMPLES]
    offsets = np.einsum("ij->i", frames)[:, None] * np.float32((1 - _PRE_EMPHASIS) / WINDOW_SAMPLES)  # emphasized DC
    power = np.empty((len(frames), MEL_BIN_COUNT), np.float32)
    fft_buffer = np.zeros((_BATCH_FRAMES, _FFT_SIZE), np.float32)
    for start in range(0, len(frames), _BATCH_FRAMES):
        batch = slice(start, start + _BATCH_FRAMES)
        windowed = fft_buffer[: len(power[batch])]
        windowed[:, :1] = (1 - _PRE_EMPHASIS) * frames[batch, :1] - offsets[batch]
        np.subtract(emphasized[batch], offsets[batch], out=windowed[:, 1:WINDOW_SAMPLES])
        windowed[:, :WINDOW_SAMPLES] *= _build_window(window)
        spectra = np.fft.rfft(windowed, norm="forward")  # NumPy's default norm is computed in double precision
        power[batch] = np.square(np.abs(spectra)) @ build_mel_filters()
    power *= _FFT_SIZE**2
    return np.log(np.maximum(power, floor, out=power), out=power)


class StreamingFbank:
    """Computes the filter bank block by block. Frame i is centered in timeline frame i."""

    def __init__(self) -> None:
        self._buffer = np.zeros(_PADDING_SAMPLES, np.float32)

    def push(self, block: Floats) -> Floats:
        """Append `block` to the signal and return the frames that it completes."""
        samples = np.concatenate([self._buffer, block])
        frames = compute_fbank(samples, floor=LOW_POWER_FLOOR)
        self._buffer = samples[len(frames) * HOP_SAMPLES :]
        return frames


def stream_fbank(blocks: Iterable[Floats]) -> Iterator[Floats]:
    """Yield the `StreamingFbank` frames of a complete signal, block by block."""
    yield from map(StreamingFbank().push, chain(blocks, [np.zeros(_PADDING_SAMPLES, np.float32)]))

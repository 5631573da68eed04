"""Fixed-length tiles of a recording: its audio, and that audio's spectrogram and pitch."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tellapart import timeline
from tellapart.audio.seek import read_interval
from tellapart.features.pitch import estimate_pitch
from tellapart.measures.prosody import synthesize_prosody
from tellapart.records import SAMPLE_RATE, Floats, Track
from tellapart.study.records import Recording

TILE_SECONDS = 30

# A broadband spectrogram like Praat's default: a Gaussian window of 5 ms effective length, 0 to 5 kHz, and
# pre-emphasis of 6 dB per octave.
_WINDOW_SAMPLES = 160
_WINDOW = np.exp(-48 * np.linspace(-0.5, 0.5, _WINDOW_SAMPLES) ** 2).astype(np.float32)
_FFT_SIZE = 256
_BIN_COUNT = 5000 * _FFT_SIZE // SAMPLE_RATE
_PRE_EMPHASIS = 0.97
_FRAME_RATE = 250
_STEP_DB = 0.5
_FLOOR_DB = -100


def read_tile(recording: Recording, index: int, is_wordless: bool) -> Floats | None:
    """Return the samples of tile `index`, or None if there is no such tile or the source is unavailable.

    This is the page's only access to a source: with `is_wordless`, nothing but the prosody leaves it.
    """
    start = index * TILE_SECONDS
    if start >= recording.seconds or not recording.analysis or not (tracks := recording.get_tracks()):
        return None
    interval = start, min(start + TILE_SECONDS, recording.seconds)
    damaged_spans = timeline.to_tuples(recording.analysis.damaged_spans)
    return _decode_interval(recording.content_hash, tuple(tracks), interval, damaged_spans, is_wordless)


@lru_cache(maxsize=10)
def _decode_interval(
    content_hash: str,
    tracks: tuple[Track, ...],
    interval: tuple[float, float],
    damaged_spans: tuple[tuple[float, float], ...],
    is_wordless: bool,
) -> Floats:
    """`content_hash` only keys the cache."""
    samples = read_interval(tracks, *interval, damaged_spans)
    return synthesize_prosody(samples) if is_wordless else samples


def compute_spectrogram(samples: Floats) -> dict[str, Any]:
    """Return the `SpectrogramTile` of static/tiles.js. Frame i is centred at (i + 0.5) / frameRate seconds."""
    hop_samples = SAMPLE_RATE // _FRAME_RATE
    padded = np.pad(samples, ((_WINDOW_SAMPLES - hop_samples) // 2 + 1, _WINDOW_SAMPLES))
    frames = sliding_window_view(padded[1:] - _PRE_EMPHASIS * padded[:-1], _WINDOW_SAMPLES)[::hop_samples]
    magnitudes = np.abs(np.fft.rfft(frames[: len(samples) // hop_samples] * _WINDOW, _FFT_SIZE)[:, :_BIN_COUNT])
    levels = (20 * np.log10(magnitudes + 1e-9) - _FLOOR_DB) / _STEP_DB
    return {
        "levels": levels.clip(0, 255).astype(np.uint8).tobytes(),
        "stepDb": _STEP_DB,
        "binCount": _BIN_COUNT,
        "frameRate": _FRAME_RATE,
        "pitchHz": np.rint(estimate_pitch(samples)).astype(int).tolist(),
        "pitchRate": timeline.FRAME_RATE,
    }

"""Speech activity of each microphone: the power that noise and bleed from the other microphones cannot explain.

The bleed model, with its reverberation, is fitted per band to the frames in which the microphone's wearer is silent.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization.multichannel.config import MultichannelConfig
from tellapart.diarization.multichannel.microphones import Microphones
from tellapart.features.fbank import MEL_BIN_COUNT, StreamingFbank
from tellapart.records import Floats
from tellapart.timeline import Mask, Spans

LogSpectra = NDArray[np.float16]
"""Natural logarithms of power, (microphones, frames, bands)."""

_BAND_COUNT = 20
_LAG_RANGES = ((-1, 0), (0, 1), (1, 3), (3, 7), (7, 15), (15, 31), (31, 63))  # in frames
_MAX_LAG = _LAG_RANGES[-1][1]
_BATCH_FRAMES = 3_000
_MAX_TRAINING_FRAMES = 4_000
_MIN_TRAINING_FRAMES = 50
_ITERATIONS = 15
_MAX_POWER_RATIO = 3.0  # observed over predicted; clipped, as larger ratios may be the wearer's speech


def compute_log_spectra(blocks: Iterable[Floats], microphone_count: int) -> LogSpectra:
    """Analyse `blocks` (microphones, samples) at 16 kHz."""
    fbanks, buffer = [StreamingFbank() for _ in range(microphone_count)], bytearray()
    pooling = np.eye(_BAND_COUNT, dtype=np.float32).repeat(MEL_BIN_COUNT // _BAND_COUNT, 0)
    for block in blocks:
        log_powers = np.stack([fbank.push(samples) for fbank, samples in zip(fbanks, block, strict=True)], 1)
        buffer.extend(np.log(np.exp(log_powers) @ pooling).astype(np.float16).tobytes())
    return np.frombuffer(buffer, np.float16).reshape(-1, microphone_count, _BAND_COUNT).swapaxes(0, 1)


def _iter_batches(spectra: LogSpectra, index: int, gains: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
    """Yield a frame range, the power (frames, bands) of microphone `index`, and its regressors (R, frames, bands)."""
    frame_count = spectra.shape[1]
    for start in range(0, frame_count, _BATCH_FRAMES):
        stop = min(start + _BATCH_FRAMES, frame_count)
        powers = np.exp(spectra[:, np.arange(start - _MAX_LAG, stop + 1).clip(0, frame_count - 1)], dtype=np.float32)
        prefix_sums = np.tensordot(gains, powers, 1).cumsum(0, np.float64)
        regressors = np.ones((1 + len(_LAG_RANGES), stop - start, _BAND_COUNT), np.float32)  # row 0: stationary noise
        for regressor, (min_lag, max_lag) in zip(regressors[1:], _LAG_RANGES, strict=True):
            later, earlier = (prefix_sums[_MAX_LAG - lag :][: stop - start] for lag in (min_lag, max_lag))
            regressor[:] = (later - earlier) / (max_lag - min_lag)
        yield slice(start, stop), powers[index, _MAX_LAG:-1], regressors


def _predict_power(weights: Floats, regressors: Floats) -> Floats:
    predicted: Floats = np.einsum("rb,rfb->fb", weights, regressors)
    return predicted


def _fit_upper_bound(power: Floats, regressors: Floats, config: MultichannelConfig) -> Floats:
    """Return the weights (R, bands) of an upper bound on `power`, by multiplicative Itakura-Saito updates."""
    weights = np.full((len(regressors), _BAND_COUNT), 1 / len(regressors), np.float32)
    weights[0] = np.percentile(power, 25, axis=0)
    for _ in range(_ITERATIONS):
        predicted = _predict_power(weights, regressors)
        gradients, ratios = regressors / predicted, np.minimum(power / predicted, _MAX_POWER_RATIO)
        weights *= (gradients * ratios).sum(1) / (gradients.sum(1) + 1e-20) + 1e-6
    median, upper_percentile = np.percentile(np.log(power / _predict_power(weights, regressors)), [50, 84], axis=0)
    allowance = np.exp(median + config.bleed_deviations * (upper_percentile - median))
    return np.asarray(weights * config.bleed_margin * allowance, np.float32)


def _compute_residual_power(spectra: LogSpectra, microphones: Microphones, index: int, is_silent: Mask) -> Floats:
    """Return the power of microphone `index` in each frame, minus the upper bound on bleed and noise."""
    config, profiles = microphones.config, microphones.profiles
    gains = 10 ** ((profiles[:, index] - profiles.diagonal()) / 10)
    gains[index] = 0
    is_training = is_silent & (is_silent.cumsum() % (1 + is_silent.sum() // _MAX_TRAINING_FRAMES) == 0)
    training_powers, training_regressors = [], []
    for frames, power, regressors in _iter_batches(spectra, index, gains):
        training_powers.append(power[is_training[frames]])
        training_regressors.append(regressors[:, is_training[frames]])
    weights = _fit_upper_bound(np.vstack(training_powers), np.hstack(training_regressors), config)
    batches = _iter_batches(spectra, index, gains)
    residuals = (np.maximum(power - _predict_power(weights, regressors), 0) for _, power, regressors in batches)
    return np.concatenate(
        [rows.sum(1) * (np.count_nonzero(rows, 1) >= config.min_residual_bands) for rows in residuals]
    )


def _apply_hysteresis(residual_power: Floats, is_dominant: Mask, config: MultichannelConfig) -> Spans:
    """Return the audible intervals of `residual_power` that reach speech level at some point."""
    typical_power = np.percentile(residual_power[is_dominant], 75)

    def find_spans(range_db: float) -> Spans:
        spans = timeline.mask_to_spans(residual_power > typical_power / 10 ** (range_db / 10))
        return timeline.filter_by_duration(spans, config.min_sound_seconds)

    audible = timeline.union(find_spans(config.audible_range_db), max_gap=config.max_silence_seconds)
    speech = timeline.select_overlapping(audible, find_spans(config.onset_range_db))
    bridges = timeline.union(speech, max_gap=config.max_bridge_seconds)
    bridges = timeline.intersect(bridges, find_spans(config.bridge_range_db))
    return timeline.union(speech, bridges, max_gap=config.max_silence_seconds)


def detect_microphone_activity(audio: Mixdown, microphones: Microphones, overlap: Spans) -> list[Spans]:
    """Return each microphone's speech intervals. `overlap`, from the mono mix, is excluded from fitting."""
    spectra = compute_log_spectra(audio.iter_channel_blocks(microphones.channels), len(microphones.channels))
    activity, frame_count, config = [], spectra.shape[1], microphones.config
    for index, dominant_spans in enumerate(microphones.find_dominant_spans(audio.get_channel_powers())):
        is_dominant = timeline.spans_to_mask(dominant_spans, frame_count)
        possible_speech = timeline.union(timeline.dilate(dominant_spans, config.training_guard_seconds), overlap)
        is_silent = ~timeline.spans_to_mask(timeline.union(possible_speech, microphones.gaps), frame_count)
        if is_dominant.any() and is_silent.sum() >= _MIN_TRAINING_FRAMES:
            residual_power = _compute_residual_power(spectra, microphones, index, is_silent)
            activity.append(timeline.subtract(_apply_hysteresis(residual_power, is_dominant, config), microphones.gaps))
        else:
            activity.append(dominant_spans)
    return activity

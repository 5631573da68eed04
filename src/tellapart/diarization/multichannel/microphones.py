"""Detect channels that each belong to one position in the room or one side of a call.

A speaker produces a profile of levels across the channels that is independent of the words and the channel gains.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tellapart import timeline
from tellapart.diarization.multichannel.config import MultichannelConfig
from tellapart.records import Floats
from tellapart.timeline import Mask, Spans

_WINDOW_FRAMES = 20  # over which a profile is measured
_MAX_TRAINING_WINDOWS = 5_000
_MIN_WINDOWS = 4  # of each microphone's own speech


@dataclass(frozen=True, eq=False)
class Microphones:
    """Two or more channels, each with its own speech."""

    channels: tuple[int, ...]
    noise_powers: Floats
    """(microphones, 1)."""
    profiles: Floats
    """Row i holds every microphone's typical level, in dB, while the wearer of microphone i speaks."""
    config: MultichannelConfig
    gaps: Spans
    """The intervals in which some recorder is off, so that the levels show no profile."""

    def _classify_windows(self, channel_powers: Floats) -> tuple[NDArray[np.intp], Mask]:
        """Return each window's source microphone, or -1, and where each microphone is at speech level."""
        window_powers = _average_windows(channel_powers)[list(self.channels)]
        levels, is_loud = _compute_levels(window_powers, self.noise_powers, self.config)
        nearest, is_unambiguous = _match_profiles(levels, self.profiles)
        at_speech_level = levels > self.profiles.diagonal()[:, None] - self.config.profile_range_db
        is_recorded = ~_select_windows(self.gaps, channel_powers.shape[1])
        return np.where(is_loud & is_unambiguous & is_recorded, nearest, -1), at_speech_level & is_recorded

    def compute_shares(self, channel_powers: Floats, spans: Spans) -> Floats:
        """Return the fraction of the speech in `spans` from each microphone. The remainder is ambiguous."""
        sources, at_speech_level = self._classify_windows(channel_powers)
        sources = sources[at_speech_level.any(0) & _select_windows(spans, channel_powers.shape[1])]
        window_counts = np.bincount(sources[sources >= 0], minlength=len(self.channels))
        return (window_counts / max(1, len(sources))).astype(np.float32)

    def find_dominant_spans(self, channel_powers: Floats) -> list[Spans]:
        """Return coarse speech intervals for each microphone, without weak speech and most of the overlap."""
        sources, at_speech_level = self._classify_windows(channel_powers)
        window_rate = timeline.FRAME_RATE / _WINDOW_FRAMES
        masks = ((sources == index) & mask for index, mask in enumerate(at_speech_level))
        return [timeline.mask_to_spans(mask, window_rate) for mask in masks]


def _to_decibels(powers: Floats) -> Floats:
    levels: Floats = 10 * np.log10(np.maximum(powers, np.finfo(np.float32).tiny))
    return levels


def _average_windows(frames: Floats | Mask) -> Floats:
    truncated = frames[..., : frames.shape[-1] // _WINDOW_FRAMES * _WINDOW_FRAMES]
    return np.asarray(truncated.reshape(*frames.shape[:-1], -1, _WINDOW_FRAMES).mean(-1), np.float32)


def _select_windows(spans: Spans, frame_count: int) -> Mask:
    return _average_windows(timeline.spans_to_mask(spans, frame_count)) > 0.5


def _compute_levels(window_powers: Floats, noise_powers: Floats, config: MultichannelConfig) -> tuple[Floats, Mask]:
    """Return the noise-subtracted levels in dB, and which windows are loud enough to show a profile."""
    levels = _to_decibels(np.maximum(window_powers - noise_powers, noise_powers))
    return levels, (levels - _to_decibels(noise_powers)).max(0) > config.min_window_snr_db


def _match_profiles(levels: Floats, profiles: Floats) -> tuple[NDArray[np.intp], Mask]:
    """Return each window's nearest profile, up to gain, and whether it is within a quarter of the way to the next."""
    centered = profiles - profiles.mean(1, keepdims=True)
    scores = 2 * centered @ levels - np.square(centered).sum(1, keepdims=True)
    second, first = np.argsort(scores, axis=0)[-2:]
    window_indices = np.arange(len(first))
    distances = np.square(centered[:, None] - centered).sum(2)
    return first, scores[first, window_indices] - scores[second, window_indices] > distances[first, second] / 2


def _fit_profiles(levels: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Run k-medians, seeded by the windows in which each channel leads most. Ambiguous windows are ignored."""
    second, first = np.sort(levels, axis=0)[-2:]
    margins = levels - np.where(levels == first, second, first)
    seeds = np.argsort(-margins, axis=1)[:, : max(_MIN_WINDOWS, levels.shape[1] // 100)]
    clusters = [levels[:, seed] for seed in seeds]
    for _ in range(3):
        profiles = np.array([np.median(rows - rows[i], axis=1) + np.median(rows[i]) for i, rows in enumerate(clusters)])
        nearest, is_unambiguous = _match_profiles(levels, profiles)
        masks = (is_unambiguous & (nearest == index) for index in range(len(clusters)))
        clusters = [levels[:, mask] if mask.any() else rows for mask, rows in zip(masks, clusters, strict=True)]
    return profiles, nearest


def _find_redundant_channel(
    levels: Floats, profiles: Floats, nearest: NDArray[np.intp], config: MultichannelConfig
) -> int | None:
    """Return the row of a channel that has no speech of its own, or None."""
    window_counts = np.bincount(nearest, minlength=len(profiles))
    if window_counts.min() < _MIN_WINDOWS:
        return int(window_counts.argmin())
    margins = profiles.diagonal()[:, None] - profiles
    residuals = levels - profiles[nearest].T
    deviations = np.array(
        [1.48 * np.median(np.abs(residuals - residuals[i])[:, nearest == i], 1) for i in range(len(margins))]
    )
    required = config.min_profile_separation * np.minimum(deviations, deviations.T)
    slack = margins + margins.T - np.maximum(config.min_profile_distance_db, required)
    np.fill_diagonal(slack, np.inf)
    closest_pair = np.unravel_index(slack.argmin(), slack.shape)
    return int(min(closest_pair, key=lambda row: window_counts[row])) if slack.min() < 0 else None


def detect_microphones(
    channel_powers: Floats, speech: Spans, config: MultichannelConfig, gaps: ArrayLike = ()
) -> Microphones | None:
    """Return the separate microphones in `channel_powers` (channels, frames), or None if there are fewer than two."""
    is_recorded = ~_select_windows(timeline.union(gaps), channel_powers.shape[1])
    window_powers = _average_windows(channel_powers)[:, is_recorded]
    if window_powers.shape[1] < 2 * _MIN_WINDOWS:
        return None
    peak_powers = np.partition(window_powers, -_MIN_WINDOWS)[:, [-_MIN_WINDOWS]]
    min_noise_powers = peak_powers / 10 ** (config.max_dynamic_range_db / 10)
    noise_powers = np.maximum(np.percentile(window_powers, 3, axis=1, keepdims=True), min_noise_powers)
    is_connected = _to_decibels(peak_powers) > _to_decibels(noise_powers) + config.min_channel_range_db
    channels = np.flatnonzero(is_connected).tolist()
    levels, is_loud = _compute_levels(window_powers, noise_powers, config)
    levels = levels[:, is_loud & _select_windows(speech, channel_powers.shape[1])[is_recorded]]
    levels = levels[:, :: 1 + levels.shape[1] // _MAX_TRAINING_WINDOWS]
    while len(channels) > 1 and levels.shape[1] >= 2 * _MIN_WINDOWS:
        profiles, nearest = _fit_profiles(levels[channels])
        if (redundant_row := _find_redundant_channel(levels[channels], profiles, nearest, config)) is None:
            return Microphones(tuple(channels), noise_powers[channels], profiles, config, timeline.union(gaps))
        del channels[redundant_row]
    return None

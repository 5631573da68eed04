"""The separator's training examples: two-speaker mixtures in simulated conditions, generated on the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellapart.records import SAMPLE_RATE
from tellapart.speech_models.separator import HOP_SAMPLES, WINDOW_SAMPLES
from training import acoustics, harmonics
from training.augmentation import AugmentationConfig, Augmenter, SpeechSampler, sample_mask, sample_uniform
from training.harmonics import HARMONIC_BIN_COUNT

GUIDED_FRACTION = 3 / 8

_RESPONSE_SAMPLES = 16384
_FILTER_SAMPLES = 512
_ENROLLMENT_SAMPLES = 49152
_RAMP_SECONDS = 0.03
_MAX_LOG_SPEED = 0.15
_UNBOUNDED_SECONDS = 100.0


class Batch(NamedTuple):
    """The first `len(enrollments)` rows are guided: they have enrollments, and their sources have a fixed order."""

    mixtures: Tensor
    """(batch, samples)."""
    sources: Tensor
    """(batch, 2, samples), reverberant and without noise."""
    activity_hints: Tensor
    """(batch, frames, 2): what a diarizer might report. All zero where there is no hint."""
    activity: Tensor
    """(batch, frames, 2): whether each enrolled speaker is within a turn."""
    enrollments: Tensor
    """(guided, 2, samples)."""
    is_enrolled: Tensor
    """(batch, 2): false where a source is not the speaker of its enrollment."""


def compute_stft(waveforms: Tensor) -> Tensor:
    """Return (..., frames, 385), as `tellapart.speech_models.separator.compute_stft` does for whole hops."""
    frames = functional.pad(waveforms, (2 * HOP_SAMPLES, 2 * HOP_SAMPLES)).unfold(-1, WINDOW_SAMPLES, HOP_SAMPLES)
    return torch.fft.rfft(frames * torch.hann_window(WINDOW_SAMPLES, device=waveforms.device))


def invert_stft(spectra: Tensor) -> Tensor:
    window = torch.hann_window(WINDOW_SAMPLES, device=spectra.device)
    first, second, third = (torch.fft.irfft(spectra) * (window * HOP_SAMPLES / window.square().sum())).chunk(3, -1)
    return (first[..., 2:, :] + second[..., 1:-1, :] + third[..., :-2, :]).flatten(-2)


def _convolve(waveforms: Tensor, responses: Tensor) -> Tensor:
    fft_size = waveforms.shape[-1] + _RESPONSE_SAMPLES
    spectra = torch.fft.rfft(waveforms, fft_size) * torch.fft.rfft(responses, fft_size)
    return torch.fft.irfft(spectra, fft_size)[..., _FILTER_SAMPLES // 2 :][..., : waveforms.shape[-1]]


def _compute_gates(times: Tensor, intervals: Tensor) -> Tensor:
    """Return 1 within `intervals` (..., 2) and 0 outside, with short ramps, at `times`."""
    return (torch.minimum(times - intervals[..., :1], intervals[..., 1:] - times) / _RAMP_SECONDS).clamp(0, 1)


def _sample_turns(rows: Tensor, seconds: float, is_guided: Tensor) -> tuple[Tensor, Tensor]:
    """Return the true and the hinted interval of both speakers, each (batch, 2, 2), in seconds.

    The second speaker interrupts and then either takes the turn or stops. A hint may report an overlap that did not
    happen, or miss one that did.
    """
    has_hint = is_guided & sample_mask(0.8, rows)
    has_turns = has_hint | sample_mask(0.12, rows)
    length = 0.1 + (0.85 * seconds - 0.1) * sample_uniform(0, 1, rows) ** 2
    start, takes_turn = sample_uniform(0, 1, rows) * (seconds - length), sample_mask(0.5, rows)
    unbounded, end = torch.full_like(start, _UNBOUNDED_SECONDS), start + length
    first = torch.cat([-unbounded, torch.where(takes_turn, end, unbounded)], 1)
    second = torch.cat([start, torch.where(takes_turn, unbounded, end)], 1)
    turns = torch.where(has_turns[..., None], torch.stack([first, second], 1), torch.stack([-unbounded, unbounded], 2))
    hints = turns + 0.05 * torch.randn_like(turns).sign() * torch.empty_like(turns).exponential_()
    is_false_alarm = torch.where(is_guided, sample_mask(0.25, rows), sample_mask(0.02, rows))
    handover = start + sample_uniform(0, 1, rows) * length
    is_handover = is_false_alarm & takes_turn & has_turns
    turns[:, 0, 1:] = torch.where(is_handover, handover - sample_uniform(0, 0.2, rows), turns[:, 0, 1:])
    turns[:, 1, :1] = torch.where(is_handover, handover, torch.where(is_false_alarm, unbounded, turns[:, 1, :1]))
    hints[:, 1, :1] = torch.where(sample_mask(0.25, rows), torch.where(takes_turn, end, unbounded), hints[:, 1, :1])
    return turns, hints * has_hint[..., None]


class MixtureGenerator:
    """Samples `Batch`es. Pairs are biased towards similar pitch, which is the hardest case."""

    def __init__(self, sampler: SpeechSampler, device: torch.device) -> None:
        self._sampler = sampler
        self._augmenter = Augmenter(device, AugmentationConfig(noise=0.4, snr_db=(6, 30)))
        tail_samples = _RESPONSE_SAMPLES - _FILTER_SAMPLES
        responses = [np.pad(response, (0, tail_samples))[:tail_samples] for response in acoustics.load_room_responses()]
        self._room_responses = torch.from_numpy(np.stack(responses)).to(device)
        self._pitch_kernel = torch.from_numpy(harmonics.build_pitch_kernel()).to(device)
        speakers = torch.arange(len(self._sampler.speakers), device=device)
        self._log_pitches = torch.cat([self._estimate_log_pitch(chunk) for chunk in speakers.split(128)])

    def compute_pitch_targets(self, spectra: Tensor) -> Tensor:
        """Return the pitch distribution (..., frames, 112) of single-speaker `spectra`, weighted by voiced energy."""
        magnitudes = spectra[..., :HARMONIC_BIN_COUNT].abs().sqrt()
        norms = magnitudes.norm(dim=-1, keepdim=True) + 1e-6
        scores = magnitudes @ self._pitch_kernel / norms
        weights = norms.square() * (10 * (scores.amax(-1, keepdim=True) - 0.15)).clamp(0, 1)
        return (60 * scores).softmax(-1) * weights / (weights.sum(-2, keepdim=True) + 1e-3)

    def _estimate_log_pitch(self, speakers: Tensor) -> Tensor:
        """Return each speaker's mean natural log of pitch, relative to the lowest candidate."""
        crops = self._sampler.sample_crops(speakers, torch.ones(len(speakers), 1, device=speakers.device), 32768)
        distributions = self.compute_pitch_targets(compute_stft(crops)).sum(1)
        return distributions @ torch.linspace(0, np.log(460 / 65), harmonics.PITCH_COUNT, device=speakers.device)

    def _sample_speakers(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return speaker indices and speeds, each (batch, 3): a pair, and a third speaker who is not in the mixture."""
        speakers = self._sampler.sample_speakers(3 * batch_size).reshape(batch_size, 3)
        log_speeds = _MAX_LOG_SPEED * (torch.rand(speakers.shape, device=speakers.device) * 2 - 1)
        log_pitches = self._log_pitches[speakers] + log_speeds
        distances = (log_pitches - log_pitches[:, :1]).abs()
        is_swapped = (distances[:, 2:] < distances[:, 1:2]) & sample_mask(0.5, speakers)
        speakers, log_speeds = (
            torch.cat([values[:, :1], torch.where(is_swapped, values[:, 1:].flip(1), values[:, 1:])], 1)
            for values in (speakers, log_speeds)
        )
        return speakers, log_speeds.exp()

    def _sample_responses(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return both speakers' impulse responses (batch, 2, samples), and the shared band limit's (batch, samples)."""
        batch_size, device, bin_count = len(rows), rows.device, _FILTER_SAMPLES // 2 + 1
        passband = self._augmenter.sample_passband(rows, sample_mask(0.22, rows), bin_count).sqrt()
        passband = torch.where(sample_mask(0.25, rows), 1.0, passband)
        gains_db = torch.randn(batch_size, 2, 8, device=device) * sample_uniform(0, 3.5, rows)[..., None]
        gains_db = functional.interpolate(gains_db, 256, mode="linear", align_corners=True)
        equalizers = 10 ** (gains_db[..., (torch.linspace(0, 1, bin_count, device=device).sqrt() * 255).long()] / 20)
        gains = torch.cat([equalizers, torch.ones_like(equalizers[:, :1])], 1) * passband[:, None]
        filters = torch.fft.irfft(torch.complex(gains, torch.zeros_like(gains))).roll(_FILTER_SAMPLES // 2, 2)
        filters = filters * torch.hann_window(_FILTER_SAMPLES, device=device)
        room_indices = torch.randint(len(self._room_responses), (batch_size, 2), device=device)
        room_indices = torch.where(sample_mask(0.7, rows), room_indices[:, :1], room_indices)
        reverberation_db = sample_uniform(-12, 5, rows) + 3 * torch.randn(batch_size, 2, device=device)
        rooms = self._room_responses[room_indices] * (10 ** (reverberation_db / 20) * sample_mask(0.4, rows))[..., None]
        transfer = (1 + torch.fft.rfft(rooms, _RESPONSE_SAMPLES)) * torch.fft.rfft(filters[:, :2], _RESPONSE_SAMPLES)
        responses = torch.fft.irfft(transfer, _RESPONSE_SAMPLES)
        return responses, filters[:, 2]

    def _render_speech(self, speakers: Tensor, speeds: Tensor, responses: Tensor, gates: Tensor) -> Tensor:
        """Return (batch, 2, samples) of speech times `gates`, with about unit RMS where the gate is open."""
        crops = self._sampler.sample_crops(speakers.flatten(), speeds.reshape(-1, 1), gates.shape[2]).view(gates.shape)
        speech = _convolve(crops * gates, responses)
        return speech * (gates.square().mean(2, keepdim=True) / (speech.square().mean(2, keepdim=True) + 1e-9)).sqrt()

    def _sample_noise(self, waveforms: Tensor, band_limits: Tensor) -> Tensor:
        return _convolve(self._augmenter.sample_noise(waveforms), band_limits)

    def sample_batch(self, batch_size: int, sample_count: int) -> Batch:
        """Return `batch_size` mixtures of `sample_count` samples, which must be a multiple of the hop."""
        speakers, speeds = self._sample_speakers(batch_size)
        device, seconds, guided_count = speeds.device, sample_count / SAMPLE_RATE, round(GUIDED_FRACTION * batch_size)
        is_guided = torch.arange(batch_size, device=device)[:, None] < guided_count
        responses, band_limits = self._sample_responses(speeds)
        turns, hints = _sample_turns(speeds, seconds, is_guided)
        pause_starts = torch.rand(batch_size, 2, device=device) * 3.5 * seconds  # most fall after the end
        pauses = torch.stack([pause_starts, pause_starts + 0.1 + 0.5 * torch.rand_like(pause_starts)], 2)
        times = torch.arange(sample_count, device=device) / SAMPLE_RATE
        gates = _compute_gates(times, turns) * (1 - 0.99 * _compute_gates(times, pauses))
        ratio_db = torch.where(
            sample_mask(0.4, speeds), sample_uniform(-17, 17, speeds), 4 * torch.randn_like(speeds[:, :1])
        )
        gains = 10 ** (torch.cat([ratio_db, -ratio_db], 1)[..., None] / 40)
        sources = self._render_speech(speakers[:, :2], speeds[:, :2], responses, gates) * gains
        noise = self._sample_noise(sources[:, 0], band_limits)

        is_enrolled = torch.cat([torch.ones_like(is_guided), ~(is_guided & sample_mask(0.08, speeds))], 1)
        enrolled = [
            torch.where(is_enrolled, values[:, :2], values[:, 2:])[:guided_count] for values in (speakers, speeds)
        ]
        enrollment_gates = torch.ones(guided_count, 2, _ENROLLMENT_SAMPLES, device=device)
        enrollments = self._render_speech(*enrolled, responses[:guided_count], enrollment_gates)
        enrollments = enrollments + self._sample_noise(enrollments[:, 0], band_limits[:guided_count])[:, None]

        frame_times = (torch.arange(sample_count // HOP_SAMPLES + 2, device=device) - 0.5) * HOP_SAMPLES / SAMPLE_RATE
        hint_masks, activity = ((_compute_gates(frame_times, spans) > 0).float() for spans in (hints, turns))
        is_flipped = sample_mask(0.5, speeds)[..., None]
        sources, hint_masks, activity, enrollments, is_enrolled = (
            torch.where(is_flipped[: len(values)], values.flip(1), values)
            for values in (sources, hint_masks, activity * is_enrolled[..., None], enrollments, is_enrolled[..., None])
        )
        return Batch(sources.sum(1) + noise, sources, hint_masks.mT, activity.mT, enrollments, is_enrolled[..., 0])

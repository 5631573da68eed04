"""Batches of augmented speech, made with PyTorch on the training device. Waveforms are (batch, samples)."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellapart import timeline
from tellapart.features import fbank
from tellapart.records import SAMPLE_RATE, Floats
from tellapart.speech_models.speaker_encoder import LOG_POWER_RANGE
from training import acoustics, corpus

_FFT_SIZE = 512
_ENVELOPE_CEPSTRA = 28  # below the pitch period of a 500 Hz voice
_MAX_SPEED = 1.6
_PAUSE_MARGIN_SECONDS = 0.08


def sample_uniform(low: float, high: float, batch: Tensor) -> Tensor:
    """Return one uniform random value for each row of `batch`, as (batch, 1)."""
    return torch.empty(len(batch), 1, device=batch.device).uniform_(low, high)


def sample_mask(probability: float, batch: Tensor) -> Tensor:
    return sample_uniform(0, 1, batch) < probability


def _normalize_rms(waveforms: Tensor) -> Tensor:
    return waveforms / (waveforms.std(1, keepdim=True) + 1e-6)


def _concatenate_speech(speaker: str) -> Floats:
    """Return all speech of `speaker`, with long pauses shortened."""
    parts = []
    for samples in corpus.load_sessions(speaker):
        spans = timeline.dilate(corpus.detect_speech(samples), _PAUSE_MARGIN_SECONDS)
        parts.append(samples[timeline.spans_to_mask(spans, len(samples), SAMPLE_RATE)].astype(np.float16))
    return np.concatenate(parts)


class SpeechSampler:
    """The speech of the training speakers, held on the device."""

    def __init__(self, device: torch.device) -> None:
        self.speakers = list(corpus.get_training_speech_seconds())
        speech = [_concatenate_speech(speaker) for speaker in self.speakers]
        self._samples = torch.from_numpy(np.concatenate(speech)).to(device)
        self._lengths = torch.tensor([len(samples) for samples in speech], device=device)
        self._offsets = self._lengths.cumsum(0) - self._lengths
        self._weights = (self._lengths / SAMPLE_RATE).clamp(max=100) ** 0.7

    def sample_speakers(self, count: int) -> Tensor:
        """Draw speaker indices. Speakers with more speech are drawn more often, but less than in proportion."""
        return torch.multinomial(self._weights, count, replacement=True)

    def sample_crops(self, speakers: Tensor, speeds: Tensor, sample_count: int) -> Tensor:
        """Return a random crop of each of `speakers` (batch,), resampled by `speeds` (batch, 1) of at most 1.6."""
        source_count, lengths = int(sample_count * _MAX_SPEED), self._lengths[speakers, None]
        starts = (sample_uniform(0, 1, speakers) * lengths).long()
        positions = (starts + torch.arange(source_count, device=speakers.device)) % lengths
        source = self._samples[self._offsets[speakers, None] + positions].float()
        times = torch.arange(sample_count, device=speakers.device) * speeds * (2 / (source_count - 1)) - 1
        grid = torch.stack([times, torch.zeros_like(times)], -1)[:, None]
        return functional.grid_sample(source[:, None, None], grid, "bicubic", align_corners=True)[:, 0, 0]


@dataclass(frozen=True)
class AugmentationConfig:
    """The probability of each augmentation, and the range of the noise level."""

    pitch_shift: float = 0.3
    whisper: float = 0.04
    reverberation: float = 0.45
    noise: float = 0.7
    snr_db: tuple[float, float] = (2, 28)
    telephone: float = 0.3
    codec: float = 0.3


class Augmenter:
    """Voice modification, rooms, noise, band limits and codec artefacts."""

    def __init__(self, device: torch.device, config: AugmentationConfig) -> None:
        self.config = config
        responses = [np.pad(response, (0, SAMPLE_RATE - len(response))) for response in acoustics.load_room_responses()]
        self._responses = torch.from_numpy(np.stack(responses)).to(device)
        self._noise = torch.from_numpy(np.array(acoustics.load_noise_bank())).to(device).flatten()
        self._window = torch.hann_window(_FFT_SIZE, device=device)
        self._povey_window = torch.hann_window(fbank.WINDOW_SAMPLES, periodic=False, device=device) ** 0.85
        self._mel_filters = torch.from_numpy(fbank.build_mel_filters()).to(device)
        bins = np.eye(_FFT_SIZE // 2 + 1)
        cepstra = np.fft.irfft(bins)
        cepstra[:, _ENVELOPE_CEPSTRA : 1 - _ENVELOPE_CEPSTRA] = 0
        self._lifter = torch.from_numpy(np.fft.rfft(cepstra).real).float().to(device)

    def _compute_stft(self, waveforms: Tensor) -> Tensor:
        return torch.stft(waveforms, _FFT_SIZE, _FFT_SIZE // 4, window=self._window, return_complex=True).mT

    def _invert_stft(self, spectra: Tensor, sample_count: int) -> Tensor:
        return torch.istft(spectra.mT, _FFT_SIZE, _FFT_SIZE // 4, window=self._window, length=sample_count)

    def _estimate_envelope(self, spectra: Tensor) -> Tensor:
        """Return the log spectral envelope (batch, frames, bins), by cepstral smoothing."""
        return (spectra.abs() + 1e-4).log() @ self._lifter

    def restore_formants(self, waveforms: Tensor, factors: Tensor) -> Tensor:
        """Undo the formant shift of resampling by `factors` (batch, 1), which leaves a change of pitch and tempo."""
        spectra = self._compute_stft(waveforms)
        envelope = self._estimate_envelope(spectra)
        bin_count = envelope.shape[2]
        bins = (torch.arange(bin_count, device=factors.device) * factors).round().long().clamp(max=bin_count - 1)
        gain = (envelope.gather(2, bins[:, None].expand_as(envelope)) - envelope).clamp(-3, 2).exp()
        return self._invert_stft(spectra * gain, waveforms.shape[1])

    def convert_to_whisper(self, waveforms: Tensor) -> Tensor:
        """Excite the spectral envelope with noise, and attenuate the band below 700 Hz. A random part stays voiced."""
        envelope = self._estimate_envelope(self._compute_stft(waveforms)).exp()
        highpass = (torch.linspace(0, SAMPLE_RATE / 2, envelope.shape[2], device=envelope.device) / 700).clamp(
            max=1
        ) ** 2
        spectra = self._compute_stft(torch.randn_like(waveforms)) * envelope * highpass
        whisper = _normalize_rms(self._invert_stft(spectra, waveforms.shape[1])) * waveforms.std(1, keepdim=True)
        return torch.lerp(whisper, waveforms, sample_uniform(-0.5, 0.6, waveforms).clamp(min=0))

    def sample_speech(self, sampler: SpeechSampler, speakers: Tensor, speeds: Tensor, sample_count: int) -> Tensor:
        """Return crops with pitch shifts and whisper. These apply to fixed batch indices, so shapes are static."""
        shifted_count, whisper_count = (
            round(len(speakers) * p) for p in (self.config.pitch_shift, self.config.whisper)
        )
        factors = torch.ones_like(speeds)
        factors[:shifted_count] = sample_uniform(-0.13, 0.2, speakers[:shifted_count]).exp()
        waveforms = sampler.sample_crops(speakers, speeds * factors, sample_count)
        if shifted_count:
            waveforms[:shifted_count] = self.restore_formants(waveforms[:shifted_count], factors[:shifted_count])
        if whisper_count:
            waveforms[-whisper_count:] = self.convert_to_whisper(waveforms[-whisper_count:])
        return waveforms

    def apply_room(self, waveforms: Tensor) -> Tensor:
        """Apply a random room to some rows and a random equalizer to all. The result has unit RMS."""
        fft_size = 8192 * math.ceil((waveforms.shape[1] + SAMPLE_RATE) / 8192)
        rooms = torch.randint(len(self._responses), (len(waveforms),), device=waveforms.device)
        gain = 10 ** (sample_uniform(-14, 8, waveforms) / 20) * sample_mask(self.config.reverberation, waveforms)
        transfer = 1 + gain * torch.fft.rfft(self._responses[rooms], fft_size)
        gains_db = torch.randn(len(waveforms), 1, 12, device=waveforms.device) * sample_uniform(0, 5, gain)[:, None]
        gains_db = functional.interpolate(gains_db, 512, mode="linear", align_corners=True)[:, 0]
        bins = (torch.linspace(0, 1, transfer.shape[1], device=waveforms.device).sqrt() * 511).long()
        spectra = torch.fft.rfft(waveforms, fft_size) * transfer * (10 ** (gains_db / 20))[:, bins]
        return _normalize_rms(torch.fft.irfft(spectra, fft_size)[:, : waveforms.shape[1]])

    def sample_noise(self, waveforms: Tensor) -> Tensor:
        """Return noise to add to unit-RMS `waveforms`. In a quarter of the rows it starts or stops within the crop."""
        sample_count = waveforms.shape[1]
        starts = torch.randint(len(self._noise) - sample_count, (2, len(waveforms)), device=waveforms.device)
        first, second = self._noise.unfold(0, sample_count, 1)[starts]
        noise = _normalize_rms(first + second * sample_uniform(-1, 1, waveforms).clamp(min=0))
        is_noisy = sample_mask(self.config.noise, waveforms)
        snr_db = torch.where(
            is_noisy, sample_uniform(*self.config.snr_db, waveforms), sample_uniform(30, 60, waveforms)
        )
        is_late = torch.linspace(0, 1, sample_count, device=waveforms.device) > sample_uniform(0, 1, waveforms)
        is_muted = (is_late ^ sample_mask(0.5, waveforms)) & sample_mask(0.25, waveforms)
        return noise * 10 ** (-snr_db / 20) * torch.where(is_muted, 0.05, 1.0)

    def sample_passband(self, waveforms: Tensor, is_telephone: Tensor, bin_count: int) -> Tensor:
        """Return power gains (batch, bin_count): a telephone band where `is_telephone`, otherwise a wider one."""
        wide_high_hz = sample_uniform(4500, 16000, waveforms)
        high_hz = torch.where(is_telephone, sample_uniform(3200, 3900, waveforms), wide_high_hz)
        low_hz = torch.where(is_telephone, sample_uniform(60, 350, waveforms), sample_uniform(1, 150, waveforms))
        frequencies_hz = torch.linspace(1, SAMPLE_RATE / 2, bin_count, device=waveforms.device)
        lowpass = 1 + (frequencies_hz / high_hz) ** sample_uniform(16, 50, waveforms)
        gain = 1 / ((1 + (low_hz / frequencies_hz) ** 8) * lowpass)
        return gain * torch.where(is_telephone & (frequencies_hz > 4050), 1e-4, 1.0)

    def compute_power_spectra(self, waveforms: Tensor) -> Tensor:
        """Return the power spectra (batch, frames, 257) that `tellapart.features.fbank` computes."""
        emphasized = waveforms - 0.97 * waveforms.roll(1, 1)
        frames = emphasized.unfold(1, fbank.WINDOW_SAMPLES, fbank.HOP_SAMPLES) * self._povey_window
        return torch.fft.rfft(frames, _FFT_SIZE).abs().square()

    def _apply_codec_artefacts(self, power: Tensor) -> Tensor:
        """Imitate coding noise that follows the spectral envelope, and a noise suppressor's gating of weak bins."""
        smoothed = functional.avg_pool1d(power, 13, 1, 6, count_include_pad=False)
        coding_gain = 10 ** (sample_uniform(-22, -6, power) / 10) * sample_mask(self.config.codec, power)
        power = power + smoothed * coding_gain[:, None] * torch.empty_like(power).exponential_()
        threshold_gain = 10 ** (sample_uniform(-25, -5, power) / 10) * sample_mask(self.config.codec / 2, power)
        threshold = smoothed.mean(1, keepdim=True) * threshold_gain[:, None]
        return power * (power / (power + threshold + 1e-12)).clamp(min=0.02)

    def compute_fbank(self, speech: Tensor, is_telephone: Tensor) -> Tensor:
        """Return log mel filter banks (batch, frames, 80) of `speech` after a room, noise, a codec and a band limit."""
        reverberant = self.apply_room(speech)
        power = self._apply_codec_artefacts(self.compute_power_spectra(reverberant + self.sample_noise(reverberant)))
        power = power * self.sample_passband(speech, is_telephone, power.shape[2])[:, None]
        return (power @ self._mel_filters + 1e-7).log()


def normalize_fbank(features: Tensor, mean: Tensor) -> Tensor:
    """Apply the encoders' mean normalisation to `features` (batch, frames, 80), given `mean` (batch, 1, 80)."""
    floor = mean.amax(-1, keepdim=True) - LOG_POWER_RANGE
    return torch.maximum(features, floor) - torch.maximum(mean, floor)


def mask_features(features: Tensor, axis: int, max_width: int) -> Tensor:
    """Set one random range along `axis` of each row to zero (SpecAugment)."""
    indices = torch.arange(features.shape[axis], device=features.device)
    starts = sample_uniform(0, features.shape[axis], features)
    is_kept = (indices < starts) | (indices >= starts + sample_uniform(-max_width / 2, max_width, features))
    return features * is_kept.unsqueeze(3 - axis)

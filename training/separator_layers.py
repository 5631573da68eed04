"""The separator's feature extraction and its sequence layers. Sequences are (batch, frames, width)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tellapart.speech_models.separator import HOP_SAMPLES, WINDOW_SAMPLES
from training import harmonics
from training.harmonics import HARMONIC_BIN_COUNT, PHASE_BIN_COUNT, PITCH_COUNT

BIN_COUNT = WINDOW_SAMPLES // 2 + 1
FINE_BIN_COUNT = 192
"""The bins up to 4 kHz, which have one mask value each. Higher bins share one per band."""
BINS_PER_BAND = 12
COARSE_BAND_COUNT = (BIN_COUNT - 1 - FINE_BIN_COUNT) // BINS_PER_BAND
BAND_COUNT = FINE_BIN_COUNT + COARSE_BAND_COUNT

_BIN_STRIDE = 4


def pool_bands(bins: Tensor) -> Tensor:
    """Sum `bins` (..., 385) into bands (..., 208)."""
    coarse_bins = bins[..., FINE_BIN_COUNT:-1].reshape(*bins.shape[:-1], COARSE_BAND_COUNT, BINS_PER_BAND)
    return torch.cat([bins[..., :FINE_BIN_COUNT], coarse_bins.sum(-1)], -1)


def expand_bands(bands: Tensor) -> Tensor:
    """Repeat `bands` (..., 208) to bins (..., 385)."""
    coarse_bins = torch.stack([bands[..., FINE_BIN_COUNT:]] * BINS_PER_BAND, -1).flatten(-2)
    return torch.cat([bands[..., :FINE_BIN_COUNT], coarse_bins, bands[..., -1:]], -1)


def compress_power(power: Tensor) -> Tensor:
    return power.sqrt().sqrt().sqrt()


def compute_levels(band_power: Tensor) -> Tensor:
    """Return gain-invariant compressed magnitudes of `band_power` (..., frames, bands), centred near zero."""
    return compress_power(band_power / (band_power.mean((-2, -1), keepdim=True) + 1e-20)) * 3 - 1.5


class PhaseFeatures(nn.Module):
    """Each low bin's normalised product with its previous and next frame and its lower and upper neighbour."""

    def __init__(self) -> None:
        super().__init__()
        angles = 2 * np.pi * np.arange(PHASE_BIN_COUNT) * HOP_SAMPLES / WINDOW_SAMPLES
        self.register_buffer("cosine", torch.tensor(np.cos(angles)).float(), persistent=False)
        self.register_buffer("sine", torch.tensor(np.sin(angles)).float(), persistent=False)

    @staticmethod
    def _correlate(x: Tensor, y: Tensor, other_x: Tensor, other_y: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
        scale = 2 / power
        return (x * other_x + y * other_y) * scale, (y * other_x - x * other_y) * scale

    def forward(self, real: Tensor, imaginary: Tensor) -> list[Tensor]:
        """Return the real and imaginary part for each of the four neighbours, each (batch, frames, 80)."""
        x, y = (functional.pad(part[..., : PHASE_BIN_COUNT + 1], (1, 0, 1, 1)) for part in (real, imaginary))
        power = x * x + y * y + 1e-20
        earlier, later = np.s_[:, :-1, 1:-1], np.s_[:, 1:, 1:-1]
        lower, upper = np.s_[:, 1:-1, :-1], np.s_[:, 1:-1, 1:]
        advanced = x[earlier] * self.cosine - y[earlier] * self.sine, x[earlier] * self.sine + y[earlier] * self.cosine
        time_correlation = self._correlate(x[later], y[later], *advanced, power[later] + power[earlier])
        along_frequency = self._correlate(x[upper], y[upper], x[lower], y[lower], power[upper] + power[lower])
        time_features = [part[:, frames] for frames in (np.s_[:-1], np.s_[1:]) for part in time_correlation]
        return time_features + [part[..., bins] for bins in (np.s_[:-1], np.s_[1:]) for part in along_frequency]


class PitchSalience(nn.Module):
    """Two scores for each pitch candidate, from one small network that all candidates share."""

    def __init__(self) -> None:
        super().__init__()
        level_filters = torch.from_numpy(harmonics.build_level_filters()).flatten(1)
        phase_filters = torch.from_numpy(harmonics.build_phase_filters()).flatten(0, 1).flatten(1)
        self.register_buffer("level_filters", level_filters, persistent=False)
        self.register_buffer("phase_filters", phase_filters, persistent=False)
        self.scorer = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 2))
        with torch.no_grad():  # initialised to follow the comb and phase filters
            self.scorer[0].weight[0, 10:] += 0.5
            self.scorer[2].weight[:, 0] += 1

    def forward(self, levels: Tensor, phase_advance: tuple[Tensor, Tensor]) -> Tensor:
        magnitudes = (levels[..., :PHASE_BIN_COUNT] + 1.5) / 3
        weighted_advance = torch.cat([part * magnitudes for part in phase_advance], 2)
        responses = levels[..., :HARMONIC_BIN_COUNT] @ self.level_filters, weighted_advance @ self.phase_filters
        features = [x.reshape(x.shape[0], -1, PITCH_COUNT, size) for x, size in zip(responses, (13, 3), strict=True)]
        return self.scorer(torch.cat(features, 3))


class LstmBlock(nn.Module):
    """A residual bidirectional LSTM, conditioned on the speaker profiles (batch, 1, profile_width)."""

    def __init__(self, width: int, hidden_size: int, profile_width: int) -> None:
        super().__init__()
        self.norm, self.conditioning = nn.LayerNorm(width), nn.Linear(profile_width, width, bias=False)
        self.lstm = nn.LSTM(width, hidden_size, bidirectional=True)
        self.output = nn.Linear(2 * hidden_size, width)

    def forward(self, x: Tensor, profiles: Tensor) -> Tensor:
        inputs = (self.norm(x) + self.conditioning(profiles)).transpose(0, 1).float().contiguous()
        with torch.autocast(x.device.type, enabled=False):  # cuDNN would use float16, whose gradients underflow
            states = self.lstm(inputs)[0]
        return x + self.output(states.transpose(0, 1))


class AffinityBlock(nn.Module):
    """Signed attention: frames with the same dominant speaker pool their features, and the other speaker's subtract.

    It also returns half the log odds (batch, frames, frames) of that affinity, which the loss supervises.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.keys, self.weights = nn.LayerNorm(width), nn.Linear(width, 64), nn.Linear(width, 1)
        self.values, self.output = nn.Linear(width, 96), nn.Linear(96, width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        normalized = self.norm(x)
        keys = self.keys(normalized)
        keys = keys - keys.mean(1, keepdim=True)
        affinity = keys @ keys.transpose(1, 2) / 32
        pooled = affinity.tanh() @ (self.weights(normalized).softmax(1) * self.values(normalized))
        return x + 2 * self.output(pooled), affinity


def shift_frames(x: Tensor, offset: int) -> Tensor:
    """Delay `x` by `offset` frames, which may be negative, with zero padding."""
    return (
        functional.pad(x, (0, 0, offset, 0))[:, :-offset]
        if offset > 0
        else functional.pad(x, (0, 0, 0, -offset))[:, -offset:]
    )


class ConformerBlock(nn.Module):
    """Self-attention without positions, then a gated feed-forward layer on a depthwise convolution over time."""

    _HEAD_COUNT = 4
    _HEAD_SIZE = 32

    def __init__(self, width: int, hidden_size: int, dilation: int) -> None:
        super().__init__()
        attention_width, self.dilation = self._HEAD_COUNT * self._HEAD_SIZE, dilation
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention_input = nn.Linear(width, 3 * attention_width)
        self.attention_output = nn.Linear(attention_width, width)
        self.taps = nn.Parameter(0.4 * torch.randn(2, width))
        self.input, self.output = nn.Linear(width, 2 * hidden_size), nn.Linear(hidden_size, width)

    def forward(self, x: Tensor) -> Tensor:
        projections = self.attention_input(self.attention_norm(x))
        heads = projections.reshape(x.shape[0], -1, 3, self._HEAD_COUNT, self._HEAD_SIZE).permute(2, 0, 3, 1, 4)
        attention_output = functional.scaled_dot_product_attention(*heads.unbind(0))
        x = x + self.attention_output(attention_output.transpose(1, 2).flatten(2))
        y = self.norm(x)
        y = y + self.taps[0] * shift_frames(y, self.dilation) + self.taps[1] * shift_frames(y, -self.dilation)
        values, gates = self.input(y).chunk(2, 2)
        return x + self.output(values * functional.silu(gates))


class BinRefiner(nn.Module):
    """A residual 2-D convolutional network over time and the low bins, which it processes in groups of four."""

    def __init__(self, input_count: int, output_count: int, width: int, layer_count: int, input_radius: int) -> None:
        super().__init__()
        self.output_count, kernel_size = output_count, (2 * input_radius + 1, (2 * input_radius + 1) * _BIN_STRIDE)
        self.input = nn.Conv2d(
            input_count, width, kernel_size, (1, _BIN_STRIDE), (input_radius, input_radius * _BIN_STRIDE)
        )
        self.layers = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(layer_count))
        self.output = nn.Conv2d(width, output_count * _BIN_STRIDE, 1)

    def forward(self, planes: list[Tensor], context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the outputs (batch, output_count, frames, 80) and the last hidden layer, given `planes` and `context`.

        Each plane is (batch, frames, 80). `context` (batch, width, frames, 20) is added to the first hidden layer.
        """
        dtype = torch.bfloat16 if torch.is_autocast_enabled(planes[0].device.type) else torch.float32
        x = self.input(torch.stack([plane.to(dtype) for plane in planes], 1))
        x = (x if context is None else x + context).relu()
        for layer in self.layers:
            x = x + layer(x).relu()
        groups = self.output(x).reshape(x.shape[0], self.output_count, _BIN_STRIDE, -1, PHASE_BIN_COUNT // _BIN_STRIDE)
        return groups.permute(0, 1, 3, 4, 2).flatten(3).float(), x

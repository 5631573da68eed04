"""The separator, with one or two stages, and its speaker profiler."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellapart.speech_models.separator import PROFILE_SIZE
from training import harmonics
from training.harmonics import KNOT_COUNT, PHASE_BIN_COUNT, PITCH_COUNT
from training.separator_layers import (
    BAND_COUNT,
    AffinityBlock,
    BinRefiner,
    ConformerBlock,
    LstmBlock,
    PhaseFeatures,
    PitchSalience,
    compress_power,
    compute_levels,
    expand_bands,
    pool_bands,
    shift_frames,
)

_FRAME_EMBEDDING_SIZE = 192
_FIRST_WIDTH = 192
_SECOND_WIDTH = 256
_BIN_FEATURE_COUNT = 3
_REFINER_WIDTH = 48


class Masks(NamedTuple):
    """The first source is X · speech · (1/2 + real + i imaginary), and the second is X · speech minus the first."""

    real: Tensor
    """(batch, frames, 208)."""
    imaginary: Tensor
    """(batch, frames, 80)."""
    speech: Tensor

    def compute_power_gains(self) -> tuple[Tensor, Tensor]:
        """Return each source's squared mask magnitude."""
        imaginary_power, speech_power = _pad_to_bands(self.imaginary * self.imaginary), self.speech * self.speech
        first, second = 0.5 + self.real, 0.5 - self.real
        return (first * first + imaginary_power) * speech_power, (second * second + imaginary_power) * speech_power

    def apply(self, real: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
        """Return the real and imaginary parts (batch, 2, frames, 385) of both sources' spectra."""
        half, mask_x = expand_bands(self.speech / 2), expand_bands(self.speech * self.real)
        mask_y = functional.pad(
            self.speech[..., :PHASE_BIN_COUNT] * self.imaginary, (0, real.shape[2] - PHASE_BIN_COUNT)
        )
        mean_x, mean_y = real * half, imaginary * half
        delta_x, delta_y = real * mask_x - imaginary * mask_y, real * mask_y + imaginary * mask_x
        return torch.stack([mean_x + delta_x, mean_x - delta_x], 1), torch.stack(
            [mean_y + delta_y, mean_y - delta_y], 1
        )


class FirstStageOutput(NamedTuple):
    mask_logits: Tensor
    imaginary_mask: Tensor
    speech_logits: Tensor
    states: Tensor
    bin_states: Tensor
    harmonic_features: list[Tensor]
    dominance_logits: Tensor
    pitch_log_probabilities: Tensor
    affinity: Tensor


class Predictions(NamedTuple):
    first_stage: FirstStageOutput
    first_masks: Masks
    unordered_masks: Masks
    """The second stage's masks before `order_logits` are applied."""
    order_logits: Tensor | None
    """(batch, frames): the log odds that a frame of `unordered_masks` needs no swap."""
    masks: Masks
    frame_logits: Tensor
    """Auxiliary outputs (batch, frames, 2): that the first source, and that the louder source, dominates the frame.

    The second stage appends, for each source, that it holds its own speaker and that this speaker is active.
    """


def _pad_to_bands(low_bins: Tensor) -> Tensor:
    return functional.pad(low_bins, (0, BAND_COUNT - PHASE_BIN_COUNT))


def _initialize_to_zero(*layers: nn.Linear | nn.Conv2d) -> None:
    for layer in layers:
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)


class Profiler(nn.Module):
    """Maps the levels (batch, frames, 208) of one speaker's solo speech to a profile (batch, 64)."""

    def __init__(self) -> None:
        super().__init__()
        width = _FRAME_EMBEDDING_SIZE
        self.frame_encoder = nn.Sequential(nn.Linear(BAND_COUNT, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.pooling_logits = nn.Linear(width, width)
        self.output = nn.Sequential(nn.Linear(width, PROFILE_SIZE), nn.LayerNorm(PROFILE_SIZE))
        _initialize_to_zero(self.pooling_logits)

    def forward(self, levels: Tensor) -> Tensor:
        embeddings = self.frame_encoder(levels)
        return self.output((embeddings * self.pooling_logits(embeddings).softmax(1)).sum(1))


class FirstStage(nn.Module):
    """Tracks each speaker's pitch among the salient candidates, and shapes the masks around its harmonics."""

    def __init__(self) -> None:
        super().__init__()
        interpolation, templates = harmonics.build_interpolation_matrix(), harmonics.build_harmonic_templates()
        self.register_buffer("interpolation", torch.from_numpy(interpolation), persistent=False)
        self.register_buffer("templates", torch.from_numpy(templates).flatten(1), persistent=False)
        self.salience, self.activity_input = PitchSalience(), nn.Linear(2, _FIRST_WIDTH)
        self.input = nn.Sequential(nn.Linear(BAND_COUNT + PITCH_COUNT, 320), nn.ReLU(), nn.Linear(320, _FIRST_WIDTH))
        self.lstm_blocks = nn.ModuleList(LstmBlock(_FIRST_WIDTH, 144, 2 * PROFILE_SIZE) for _ in range(2))
        self.affinity_block = AffinityBlock(_FIRST_WIDTH)
        self.head = nn.Sequential(nn.LayerNorm(_FIRST_WIDTH), nn.Linear(_FIRST_WIDTH, _SECOND_WIDTH), nn.ReLU())
        self.mask_output = nn.Linear(_SECOND_WIDTH, 2 * BAND_COUNT)
        self.bin_output = nn.Linear(_SECOND_WIDTH, _BIN_FEATURE_COUNT * PHASE_BIN_COUNT)
        self.pitch_output, self.dominance_output = nn.Linear(_SECOND_WIDTH, 2 * KNOT_COUNT), nn.Linear(_SECOND_WIDTH, 2)
        self.refiner = BinRefiner(16, 2, width=32, layer_count=1, input_radius=1)

    def forward(self, levels: Tensor, phases: list[Tensor], activity: Tensor, profiles: Tensor) -> FirstStageOutput:
        advance = phases[0] + phases[2], phases[1] + phases[3]
        input_salience, pitch_salience = self.salience(levels, advance).unbind(3)
        x = self.input(torch.cat([levels, input_salience.relu().float()], 2)).float() + self.activity_input(activity)
        x, affinity = self.affinity_block(self.lstm_blocks[0](x, profiles))
        x = self.head(self.lstm_blocks[1](x, profiles))
        pitch_priors = self.pitch_output(x).reshape(x.shape[0], -1, 2, KNOT_COUNT) @ self.interpolation
        pitches = (2 * (pitch_salience[:, :, None] + pitch_priors)).float().log_softmax(3)
        peaks, cosine, sine = (part.unbind(2) for part in (pitches.exp() @ self.templates).chunk(3, 3))
        harmonic_features = [*peaks, *(cosine[row] * advance[0] + sine[row] * advance[1] for row in range(2))]
        mask_logits, speech_logits = self.mask_output(x).float().chunk(2, 2)
        low_bins = [mask_logits[..., :PHASE_BIN_COUNT], levels[..., :PHASE_BIN_COUNT]]
        planes = [*self.bin_output(x).chunk(_BIN_FEATURE_COUNT, 2), *harmonic_features, *low_bins, *phases[1:]]
        corrections, bin_states = self.refiner(planes)
        real, imaginary = corrections.unbind(1)
        mask_logits = mask_logits + _pad_to_bands(real + peaks[0] - peaks[1])
        outputs = x, bin_states, harmonic_features, 3 * self.dominance_output(x).float(), pitches, affinity
        return FirstStageOutput(mask_logits, 0.3 * imaginary, speech_logits + 3, *outputs)


class SecondStage(nn.Module):
    """Re-encodes both first-stage estimates, refines their masks by deep filtering, and corrects swapped frames."""

    def __init__(self) -> None:
        super().__init__()
        width = _SECOND_WIDTH
        self.input = nn.Linear(2 * _FRAME_EMBEDDING_SIZE + width, width)
        self.activity_input, self.conditioning = nn.Linear(2, width), nn.Linear(2 * PROFILE_SIZE, width, bias=False)
        self.conformer_blocks = nn.ModuleList(ConformerBlock(width, 320, dilation) for dilation in (1, 2, 1))
        self.lstm_block, self.norm = LstmBlock(width, 160, 2 * PROFILE_SIZE), nn.LayerNorm(width)
        self.mask_output, self.order_output = nn.Linear(width, 2 * BAND_COUNT), nn.Linear(width, 1)
        self.bin_output = nn.Linear(width, _BIN_FEATURE_COUNT * PHASE_BIN_COUNT)
        self.bin_context = nn.Conv2d(32, _REFINER_WIDTH, 1)
        self.refiner = BinRefiner(16, 10, _REFINER_WIDTH, layer_count=4, input_radius=0)
        _initialize_to_zero(self.mask_output, self.order_output, self.refiner.output)

    def forward(
        self,
        first: FirstStageOutput,
        embeddings: list[Tensor],
        features: list[Tensor],
        activity: Tensor,
        profiles: Tensor,
    ) -> tuple[Masks, Tensor, Tensor]:
        """Return the unordered masks, the order logits and the states. `features` are the low levels and the phases."""
        x = self.input(torch.cat([*embeddings, first.states], 2)).float()
        x = self.conformer_blocks[0](x + self.activity_input(activity) + self.conditioning(profiles))
        x = self.lstm_block(x, profiles)
        x = self.norm(self.conformer_blocks[2](self.conformer_blocks[1](x)))
        mask_deltas, speech_deltas = self.mask_output(x).float().chunk(2, 2)
        mask_logits, (_, *phases) = first.mask_logits + mask_deltas, features
        masks = [mask_logits[..., :PHASE_BIN_COUNT].tanh(), 3 * first.imaginary_mask]
        planes = [*self.bin_output(x).chunk(_BIN_FEATURE_COUNT, 2), *masks, *first.harmonic_features[:2], *features]
        logit_deltas, imaginary, *taps = (0.3 * self.refiner(planes, self.bin_context(first.bin_states))[0]).unbind(1)
        # Each phase feature approximates a neighbour divided by the bin (conjugated for the previous frame and the
        # lower bin), so a complex tap on it is a bounded deep filter.
        real, imaginary = torch.zeros_like(imaginary), imaginary + first.imaginary_mask
        for index, sign in zip(range(0, 8, 2), (-1, 1, -1, 1), strict=True):
            tap_x, tap_y, ratio_x, ratio_y = (
                taps[index],
                taps[index + 1],
                0.3 * phases[index],
                0.3 * sign * phases[index + 1],
            )
            real, imaginary = real + tap_x * ratio_x - tap_y * ratio_y, imaginary + tap_x * ratio_y + tap_y * ratio_x
        real = 0.55 * (mask_logits + _pad_to_bands(3 * logit_deltas)).tanh() + _pad_to_bands(real)
        order_logits = 4 + 2 * self.order_output(x).float()[..., 0]
        return Masks(real, imaginary, (first.speech_logits + speech_deltas).sigmoid()), order_logits, x


class FrameClassifier(nn.Module):
    """Predicts dominance, ownership and activity from the final states and each source's estimated energy."""

    def __init__(self) -> None:
        super().__init__()
        self.state_input, self.energy_input = nn.Linear(_SECOND_WIDTH, 64), nn.Linear(6, 64)
        self.hidden, self.output = nn.Linear(5 * 64, 96), nn.Linear(96, 6)
        _initialize_to_zero(self.output)

    def forward(self, states: Tensor, energies: list[Tensor], order: Tensor, dominance_logits: Tensor) -> Tensor:
        first_level, second_level = ((energy + 1e-5).log() for energy in energies)
        log_ratio, (first_logit, louder_logit) = first_level - second_level, dominance_logits.chunk(2, 2)
        signed_ratio = log_ratio * (2 * (energies[0] - energies[1]).mean(1, keepdim=True)).tanh()
        scalars = first_level / 4, second_level / 4, log_ratio / 4, signed_ratio / 4, order, louder_logit / 4
        x = functional.silu(self.state_input(states) + self.energy_input(torch.cat(scalars, 2)))
        x = torch.cat([x, *(shift_frames(x, offset) for offset in (-3, -1, 1, 3))], 2)
        priors = torch.cat([order * first_logit + 0.5 * log_ratio, louder_logit], 2)
        return 3 * self.output(functional.silu(self.hidden(x))).float() + functional.pad(priors, (0, 4))


class Separator(nn.Module):
    """Inputs are a spectrum's parts (batch, frames, 385), activity (batch, frames, 2) and profiles (batch, 2, 64)."""

    def __init__(self, stage_count: int = 2) -> None:
        super().__init__()
        self.stage_count, self.phase_features, self.profiler = stage_count, PhaseFeatures(), Profiler()
        self.first_stage = FirstStage()
        if stage_count > 1:
            self.second_stage, self.frame_classifier = SecondStage(), FrameClassifier()

    def predict(self, real: Tensor, imaginary: Tensor, activity: Tensor, profiles: Tensor) -> Predictions:
        power, profiles = pool_bands(real * real + imaginary * imaginary), profiles.flatten(1)[:, None]
        levels, phases = compute_levels(power), self.phase_features(real, imaginary)
        first = self.first_stage(levels, phases, activity, profiles)
        first_masks = Masks(0.55 * first.mask_logits.tanh(), first.imaginary_mask, first.speech_logits.sigmoid())
        if self.stage_count == 1:
            mask_logits = 6 * (first_masks.real * (4 * levels).softmax(2)).sum(2, keepdim=True)
            frame_logits = first.dominance_logits + functional.pad(mask_logits, (0, 1))
            return Predictions(first, first_masks, first_masks, None, first_masks, frame_logits)
        source_levels = (
            (levels + 1.5) * compress_power(gain + 1e-3) - 1.5 for gain in first_masks.compute_power_gains()
        )
        embeddings = [self.profiler.frame_encoder(rows) for rows in source_levels]
        features = [levels[..., :PHASE_BIN_COUNT], *phases]
        unordered, order_logits, states = self.second_stage(first, embeddings, features, activity, profiles)
        order = (order_logits[..., None] / 2).tanh()
        masks = Masks(order * unordered.real, order * unordered.imaginary, unordered.speech)
        relative_power = power / (power.sum(2, keepdim=True).mean(1, keepdim=True) + 1e-20)
        energies = [(gain.detach() * relative_power).sum(2, keepdim=True) for gain in masks.compute_power_gains()]
        frame_logits = self.frame_classifier(states, energies, order.detach(), first.dominance_logits)
        return Predictions(first, first_masks, unordered, order_logits, masks, frame_logits)

    def forward(self, real: Tensor, imaginary: Tensor, activity: Tensor, profiles: Tensor) -> tuple[Tensor, ...]:
        """Return the real and imaginary parts of both sources' spectra."""
        return self.predict(real, imaginary, activity, profiles).masks.apply(real, imaginary)


class SpectrumProfiler(nn.Module):
    """`Profiler` on a power spectrum (batch, frames, 385), for export."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__()
        self.profiler = profiler

    def forward(self, power: Tensor) -> Tensor:
        return self.profiler(compute_levels(pool_bands(power)))

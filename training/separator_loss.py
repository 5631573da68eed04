"""The separator's training objective. All terms are scaled to be comparable with decibels of error."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from training.harmonics import PHASE_BIN_COUNT
from training.mixtures import Batch, invert_stft
from training.separator_layers import pool_bands
from training.separator_network import Masks, Predictions

_ERROR_FLOOR = 2e-3  # relative to the sources' mean energy; a smaller error gains nothing
_WEIGHTS = {
    "waveform": 1.0,
    "first_stage": 0.25,
    "unordered": 0.35,
    "order": 2.0,
    "dominance": 4.0,
    "louder": 4.0,
    "affinity": 3.0,
    "ownership": 1.5,
    "activity": 1.5,
    "pitch": 0.3,
}


class SourceStatistics(NamedTuple):
    """The products of the mixture X and the sources S from which any mask's squared error follows."""

    mixture_power: Tensor
    """|X|², (batch, frames, bands)."""
    real_products: Tensor
    """Re(S X*), (batch, 2, frames, bands)."""
    imaginary_products: Tensor
    energies: Tensor
    """|S|² summed over bins, (batch, 2, frames)."""

    @classmethod
    def from_spectra(cls, mixture: Tensor, sources: Tensor) -> "SourceStatistics":
        products = sources * mixture[:, None].conj()
        energies = torch.view_as_real(sources).square().sum((3, 4))
        imaginary_products = products.imag[..., :PHASE_BIN_COUNT].contiguous()
        return cls(pool_bands(mixture.abs().square()), pool_bands(products.real), imaginary_products, energies)

    def correlate_masks(self, masks: Masks) -> tuple[Tensor, Tensor]:
        """Return each output's energy (batch, 2, frames) and its product with each source (batch, 2, 2, frames)."""
        output_energies = torch.stack([(gain * self.mixture_power).sum(2) for gain in masks.compute_power_gains()], 1)
        common = (masks.speech[:, None] * self.real_products).sum(3) / 2
        imaginary_mask = masks.imaginary * masks.speech[..., :PHASE_BIN_COUNT]
        differential = ((masks.speech * masks.real)[:, None] * self.real_products).sum(3)
        differential = differential + (imaginary_mask[:, None] * self.imaginary_products).sum(3)
        return output_energies, torch.stack([common + differential, common - differential], 1)

    def compute_frame_errors(self, masks: Masks) -> Tensor:
        """Return each output's squared error against each source, (batch, 2, 2, frames)."""
        output_energies, products = self.correlate_masks(masks)
        return (output_energies[:, :, None] - 2 * products + self.energies[:, None]).clamp(min=0)


def _sum_permutations(costs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the totals of `costs` (batch, output, source, ...) in the given and in the swapped order."""
    return costs[:, 0, 0] + costs[:, 1, 1], costs[:, 0, 1] + costs[:, 1, 0]


def _convert_to_decibels(errors: Tensor, energies: Tensor) -> Tensor:
    """Return `errors` (batch, 2, 2) relative to the source `energies` (batch, 2)."""
    floor = _ERROR_FLOOR * energies.mean(1)[:, None, None] + 1e-6
    return 10 * torch.log10((errors + floor) / (energies[:, None] + floor))


def _select_permutation(decibels: Tensor, guided_count: int) -> tuple[Tensor, Tensor]:
    """Return each row's swap mask and mean error. The first `guided_count` rows are never swapped."""
    straight, crossed = _sum_permutations(decibels)
    is_swapped = (crossed < straight) & (torch.arange(len(decibels), device=decibels.device) >= guided_count)
    return is_swapped, torch.where(is_swapped, crossed, straight) / 2


def _swap_sources(values: Tensor, is_swapped: Tensor) -> Tensor:
    return torch.where(is_swapped.view(-1, *[1] * (values.ndim - 1)), values.flip(1), values)


def _compute_cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the binary cross-entropy of each row, as a mean over the last axis by `weights`."""
    errors = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (errors * weights).sum(-1) / (weights.sum(-1) + 1e-9)


def _compute_dominance_losses(logits: Tensor, energies: Tensor) -> tuple[Tensor, Tensor]:
    """Return the losses for whether the first source, and whether the louder source, dominates each audible frame."""
    total = energies.sum(1)
    weights = (total > 1e-3 * total.mean(1, keepdim=True)).float()
    targets = (2 * (energies + 1e-12).log()).softmax(1)
    louder_targets = (targets * (2 * (energies.sum(2, keepdim=True) + 1e-12).log()).softmax(1)).sum(1)
    first_loss = _compute_cross_entropy(logits[..., 0], targets[:, 0], weights)
    return first_loss, _compute_cross_entropy(logits[..., 1], louder_targets, weights)


def _compute_affinity_loss(affinity: Tensor, energies: Tensor) -> Tensor:
    """Return the loss for whether the same source dominates two frames, weighted by their amplitudes."""
    balance, amplitudes = (energies[:, 0] - energies[:, 1]) / (energies.sum(1) + 1e-9), energies.sum(1).sqrt()
    targets, weights = 0.5 + 0.5 * balance[:, :, None] * balance[:, None], amplitudes[:, :, None] * amplitudes[:, None]
    weights = weights / (weights.mean((1, 2), keepdim=True) + 1e-9)
    return _compute_cross_entropy(2 * affinity.float().flatten(1), targets.flatten(1), weights.flatten(1))


def _compute_ownership_loss(
    logits: Tensor, masks: Masks, statistics: SourceStatistics, is_swapped: Tensor, is_enrolled: Tensor
) -> Tensor:
    """Return the loss for the fraction of each output frame that is its own speaker, weighted by amplitude."""
    with torch.no_grad():
        output_energies, products = statistics.correlate_masks(masks)
        floor = 1e-4 * statistics.energies.mean((1, 2))[:, None, None, None] + 1e-9
        projections = products.clamp(min=0).square() / (statistics.energies[:, None] + floor)
        projections = _swap_sources(projections.transpose(1, 2), is_swapped)
        target_projections = torch.stack([projections[:, 0, 0], projections[:, 1, 1]], 1) * is_enrolled[..., None]
        targets = target_projections / (projections.sum(1) + 0.02 * output_energies + 1e-12)
    return _compute_cross_entropy(logits.mT, targets, output_energies.sqrt()).mean(1)


def compute_losses(
    predictions: Predictions, batch: Batch, mixture: Tensor, sources: Tensor, pitch_targets: Tensor
) -> dict[str, Tensor]:
    """Return each term's mean, given the spectra `mixture` and `sources`. Unguided rows are permutation-invariant."""
    statistics, guided_count = SourceStatistics.from_spectra(mixture, sources), len(batch.enrollments)
    energies, logits, losses = statistics.energies, predictions.frame_logits, {}

    outputs = invert_stft(torch.complex(*predictions.masks.apply(mixture.real, mixture.imag)))
    errors = (outputs[:, :, None] - batch.sources[:, None]).square().sum(3)
    decibels = _convert_to_decibels(errors, batch.sources.square().sum(2))
    is_swapped, losses["waveform"] = _select_permutation(decibels, guided_count)

    decibels = _convert_to_decibels(statistics.compute_frame_errors(predictions.first_masks).sum(3), energies.sum(2))
    is_first_swapped, losses["first_stage"] = _select_permutation(decibels, guided_count)
    pitch_targets = _swap_sources(pitch_targets, is_first_swapped)
    losses["pitch"] = -(predictions.first_stage.pitch_log_probabilities.transpose(1, 2) * pitch_targets).sum((2, 3))
    losses["affinity"] = _compute_affinity_loss(predictions.first_stage.affinity, energies)

    straight, crossed = _sum_permutations(statistics.compute_frame_errors(predictions.unordered_masks))
    unordered_error = torch.minimum(straight, crossed).sum(1) / (energies.sum((1, 2)) + 1e-6)
    losses["unordered"] = 10 * torch.log10(unordered_error + _ERROR_FLOOR)
    losses["dominance"], losses["louder"] = _compute_dominance_losses(logits, _swap_sources(energies, is_swapped))
    if predictions.order_logits is not None:
        is_ordered = (straight < crossed) ^ is_swapped[:, None]
        losses["order"] = _compute_cross_entropy(
            predictions.order_logits, is_ordered.float(), (straight - crossed).abs().detach()
        )
        losses["ownership"] = _compute_ownership_loss(
            logits[..., 2:4], predictions.masks, statistics, is_swapped, batch.is_enrolled
        )
        activity = _swap_sources(batch.activity.mT, is_swapped)
        losses["activity"] = functional.binary_cross_entropy_with_logits(logits[..., 4:].mT, activity)
    return {name: values.mean() for name, values in losses.items()}


def combine_losses(losses: dict[str, Tensor], progress: float) -> Tensor:
    """Return the weighted sum. The pitch term only speeds up early training, and fades out with `progress`."""
    weights = _WEIGHTS | {"pitch": _WEIGHTS["pitch"] * max(0, 1 - 2 * progress)}
    return torch.stack([weights[name] * value for name, value in losses.items()]).sum()

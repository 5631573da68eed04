"""The speaker classification objective that both speaker networks train with."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from training.augmentation import SpeechSampler

_PAIR_SCALE = 15


class SpeakerClassifier(nn.Module):
    """Additive-margin softmax (Wang et al. 2018), in which each speed of each speaker is a class."""

    def __init__(self, speaker_count: int, speeds: tuple[float, ...], dimensions: int) -> None:
        super().__init__()
        self.register_buffer("speeds", torch.tensor(speeds), persistent=False)
        self.centroids = nn.Parameter(torch.randn(speaker_count * len(speeds), dimensions) * 0.02)

    def sample_class_pairs(self, sampler: SpeechSampler, row_count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return class indices, speakers and speeds (row_count, 1). The second half of the rows repeats the first."""
        speakers = sampler.sample_speakers(row_count // 2)
        speakers, speed_indices = speakers.repeat(2), torch.randint_like(speakers, len(self.speeds)).repeat(2)
        return speakers * len(self.speeds) + speed_indices, speakers, self.speeds[speed_indices, None]

    def compute_log_probabilities(self, embeddings: Tensor, labels: Tensor, margin: float, scale: float) -> Tensor:
        """Return log probabilities (batch, classes), with `margin` taken off the cosine of each of `labels`."""
        cosines = functional.normalize(embeddings.float()) @ functional.normalize(self.centroids).T
        cosines = cosines.scatter_add(1, labels[:, None], torch.full_like(cosines[:, :1], -margin))
        return functional.log_softmax(scale * cosines, 1)


def damp_gradient(embeddings: Tensor, progress: float) -> Tensor:
    """Phase in the gradient of the classification loss, which stays at chance while the centroids are random."""
    return torch.lerp(embeddings.detach(), embeddings, np.interp(progress, [0.04, 0.15], [0, 1]))


def compute_margin(final_margin: float, progress: float) -> float:
    return np.interp(progress, [0.15, 0.45], [0, final_margin])


def compute_pair_loss(embeddings: Tensor) -> Tensor:
    """Return a contrastive loss, where row i of each half of `embeddings` is the same class (Chung et al. 2020)."""
    first, second = functional.normalize(embeddings.float()).chunk(2)
    logits, targets = _PAIR_SCALE * first @ second.T, torch.arange(len(first), device=first.device)
    return (functional.cross_entropy(logits, targets) + functional.cross_entropy(logits.T, targets)) / 2

"""The Muon optimizer (Jordan et al. 2024): orthogonalised momentum, which trains matrices in fewer steps than AdamW."""

from collections import defaultdict

import torch
from torch import Tensor

_MIN_MATRIX_SIZE = 24
_MOMENTUM = 0.93
_NEWTON_SCHULZ_STEPS = 5


def is_matrix(parameter: Tensor) -> bool:
    """Whether Muon should train `parameter`. Convolution kernels count as matrices."""
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= _MIN_MATRIX_SIZE


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (batch, rows, columns) close to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices.mT if is_tall else matrices) / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if is_tall else x).float()


class Muon:
    """Unlike `torch.optim.Muon`, it accepts convolution kernels, and batches parameters of equal shape."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        groups = defaultdict(list)
        for parameter in parameters:
            groups[parameter.shape].append(parameter)
        self._groups, self._weight_decay = list(groups.values()), weight_decay
        self.momenta = [torch.zeros_like(torch.stack(group).flatten(2)) for group in self._groups]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the parameters. Updates are scaled to the RMS of AdamW's, so both can share `learning_rate`."""
        for group, momenta in zip(self._groups, self.momenta, strict=True):
            gradients = torch.stack([parameter.grad for parameter in group]).flatten(2)
            updates = _orthogonalize(gradients.lerp(momenta.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
            step_size = 0.2 * learning_rate * max(updates.shape[1:]) ** 0.5
            for parameter, update in zip(group, updates, strict=True):
                parameter.mul_(1 - self._weight_decay * learning_rate).sub_(
                    update.reshape(parameter.shape), alpha=step_size
                )

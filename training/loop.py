"""The training loop and the ONNX export that the networks share."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from tellapart import filesystem
from training import corpus, muon

_CHECKPOINT_SECONDS = 30
_WARM_UP_FRACTION = 0.03
_DECAY_FRACTION = 0.7


def parse_duration_arguments(description: str | None, default_steps: int) -> tuple[int | None, float | None]:
    """Return the `steps` and `seconds` for `train_model` from the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=default_steps)
    parser.add_argument("--seconds", type=float, help="train for this long instead of a number of steps")
    arguments = parser.parse_args()
    return None if arguments.seconds else arguments.steps, arguments.seconds


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a bfloat16 context on a GPU. On a CPU it does nothing, as most have no bfloat16 instructions."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def load_weights(model: nn.Module, checkpoint_path: Path) -> None:
    """Load the weights that `model` and the checkpoint have in common."""
    model.load_state_dict(torch.load(checkpoint_path, "cpu")["weights"], strict=False)


class _Trainer:
    """A model's optimizers and progress, and their checkpoint."""

    def __init__(self, model: nn.Module, muon_parameters: Sequence[Tensor], weight_decay: float) -> None:
        self.model, self.step, self.seconds = model, 0, 0.0
        self._muon = muon.Muon(list(muon_parameters), weight_decay)
        other_parameters = [parameter for parameter in model.parameters() if parameter not in set(muon_parameters)]
        self._adamw = torch.optim.AdamW(other_parameters, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True)

    def update_weights(self, loss: Tensor, learning_rate: float, max_gradient_norm: float) -> None:
        """Take one step. Non-finite gradients are zeroed, as testing for them would synchronize with a GPU."""
        self.model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), max_gradient_norm)
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)
        self._adamw.param_groups[0]["lr"] = learning_rate
        self._adamw.step()
        self._muon.step(learning_rate)
        self.step += 1

    def load_checkpoint(self, path: Path) -> None:
        checkpoint = torch.load(path, next(self.model.parameters()).device)
        self.step, self.seconds, self._muon.momenta = checkpoint["step"], checkpoint["seconds"], checkpoint["momenta"]
        self.model.load_state_dict(checkpoint["weights"])
        self._adamw.load_state_dict(checkpoint["optimizer"])

    def save_checkpoint(self, path: Path) -> None:
        weights = self.model.state_dict()
        if not all(values.isfinite().all() for values in weights.values()):
            raise FloatingPointError(f"Step {self.step} has non-finite weights or statistics. {path} is unchanged.")
        optimizer_states = {"optimizer": self._adamw.state_dict(), "momenta": self._muon.momenta}
        with filesystem.write_atomically(path) as temporary_path:
            torch.save(
                {"step": self.step, "seconds": self.seconds, "weights": weights} | optimizer_states, temporary_path
            )


def train_model(
    name: str,
    model: nn.Module,
    compute_loss: Callable[[Generator, float], Tensor],
    *,
    learning_rate: float,
    weight_decay: float,
    steps: int | None = None,
    seconds: float | None = None,
    muon_parameters: Sequence[Tensor] = (),
    max_gradient_norm: float = 3.0,
) -> None:
    """Train `muon_parameters` by Muon and the others by AdamW, with warm-up and linear decay.

    `compute_loss` samples its own batch, and receives the completed fraction of the run, which ends after `steps` or
    `seconds`. Training resumes from `<name>.pt` in the work directory.
    """
    trainer, losses = _Trainer(model, muon_parameters, weight_decay), []
    if (checkpoint_path := corpus.get_work_directory() / f"{name}.pt").exists():
        trainer.load_checkpoint(checkpoint_path)
        print(f"{name}: resuming at step {trainer.step}. Delete {checkpoint_path} to start again.", flush=True)
    torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)
    torch.manual_seed(trainer.step)
    start_time, saved_at = time.monotonic() - trainer.seconds, trainer.seconds

    def get_progress() -> float:
        return max(trainer.step / steps if steps else 0, trainer.seconds / seconds if seconds else 0)

    while (progress := get_progress()) < 1:
        schedule = min(progress / _WARM_UP_FRACTION + 0.01, 1, (1 - progress) / _DECAY_FRACTION)
        loss = compute_loss(np.random.default_rng(trainer.step), progress)
        trainer.update_weights(loss, learning_rate * schedule, max_gradient_norm)
        losses.append(loss.detach())
        trainer.seconds = time.monotonic() - start_time
        if trainer.seconds - saved_at > _CHECKPOINT_SECONDS or get_progress() >= 1:
            trainer.save_checkpoint(checkpoint_path)
            mean_loss = torch.stack(losses).nanmean()
            print(f"{name}: step {trainer.step}, {trainer.seconds:.0f} s, loss {mean_loss:.4f}", flush=True)
            saved_at, losses = trainer.seconds, []


def export_onnx(
    network: nn.Module, example_inputs: dict[str, Tensor], path: Path, *, dynamic_axes: tuple[int, ...]
) -> None:
    """Write `network` as ONNX, moving it to the CPU. The `dynamic_axes` of each input may have any size."""
    axes = {name: {axis: f"{name}{axis}" for axis in dynamic_axes} for name in example_inputs}
    inputs = tuple(tensor.cpu() for tensor in example_inputs.values())
    with filesystem.write_atomically(path) as temporary_path:
        torch.onnx.export(
            network.cpu().eval(),
            inputs,
            temporary_path,
            input_names=list(example_inputs),
            dynamic_axes=axes,
            dynamo=False,
        )

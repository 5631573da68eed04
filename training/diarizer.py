"""Train the merge classifier and the activity refiner on simulated conversations.

Both take the speaker encoder's output, so train the encoder first.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional

from tellapart.diarization.neural import merge_features
from tellapart.speech_models import activity_refiner, runtime
from training import acoustics, conversations, corpus, diarizer_examples, loop
from training.diarizer_examples import Examples

MODEL_NAMES = ("merge_classifier", "activity_refiner")

_CROP_FRAMES = 450


class MergeClassifier(nn.Module):
    """An ensemble of one-hidden-layer MLPs on standardized features, whose logits are averaged in evaluation."""

    MEMBER_COUNT = 6
    WIDTH = 24

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", features.mean(0))
        self.register_buffer("scale", 1 / (features.std(0) + 1e-3))
        # Noise on the standardized inputs. Timing features carry over from simulation to real speech best.
        self.input_noise = torch.full(features.shape[1:], 0.42)
        self.input_noise[merge_features.TIMING_COLUMNS] = 0.15
        self.hidden = nn.Linear(features.shape[1], self.MEMBER_COUNT * self.WIDTH)
        self.output_weight = nn.Parameter(torch.randn(self.MEMBER_COUNT, self.WIDTH, 3) / self.WIDTH)
        self.output_bias = nn.Parameter(torch.zeros(self.MEMBER_COUNT, 1, 3))

    def forward(self, features: Tensor) -> Tensor:
        standardized = ((features - self.mean) * self.scale).clamp(-5, 5)
        if self.training:
            standardized = standardized + self.input_noise * torch.randn_like(standardized)
        hidden = functional.relu(self.hidden(standardized)).reshape(-1, self.MEMBER_COUNT, self.WIDTH)
        logits = hidden.transpose(0, 1) @ self.output_weight + self.output_bias
        return logits if self.training else logits.mean(0)


class ActivityRefiner(nn.Module):
    """A residual dilated CNN on (batch, frames, features). Convolutions are matrix products, which run fastest."""

    DILATIONS = (1, 2, 4, 8, 16, 32, 2)
    WIDTH = 56

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        width = self.WIDTH
        self.first = nn.Sequential(nn.Linear(feature_count, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.blocks = nn.ModuleList(nn.Linear(3 * width, width) for _ in self.DILATIONS)
        self.last = nn.Linear(width, 2)

    def forward(self, features: Tensor) -> Tensor:
        x = self.first(features)
        for block, dilation in zip(self.blocks, self.DILATIONS, strict=True):
            padded = functional.pad(functional.relu(x), (0, 0, dilation, dilation))
            x = x + block(torch.cat([padded[:, : -2 * dilation], x, padded[:, 2 * dilation :]], 2))
        return self.last(functional.relu(x))

    def load_onnx(self, path: Path) -> None:
        """Copy the weights of an exported refiner. Input features that it lacks get zero weights."""
        graph = onnx.load(path).graph
        tensors = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        matrices = [tensors[node.input[1]].T for node in graph.node if node.op_type == "MatMul"]
        layers = [(name, module) for name, module in self.named_modules() if isinstance(module, nn.Linear)]
        for (name, layer), matrix in zip(layers, matrices, strict=True):
            layer.weight.data = functional.pad(matrix, (0, layer.in_features - matrix.shape[1])).contiguous()
            layer.bias.data = tensors[f"{name}.bias"]


def _compute_importance_weights(features: Tensor, is_same: Tensor) -> Tensor:
    """Reweight the simulated pairs towards real conversation.

    Real speakers who are active in the same period rarely change within a turn, while one speaker's clusters often do.
    Simulated pairs that contradict this are mostly impure clusters. A third cluster from another period is more often
    a change of channel than in the simulation, where speakers come and go freely.
    """
    cooccurrence = ((features[:, merge_features.COOCCURRENCE_COLUMNS].amax(1) - 0.1) / 0.4).clamp(0, 1)
    plausibility = torch.sigmoid(1.5 * cooccurrence * features[:, merge_features.TRANSITION_COLUMN].clamp(-2, 2))
    channel_prior = 1 + 2 * (1 - cooccurrence) * features[:, merge_features.THREE_CLUSTERS_COLUMN]
    return torch.where(is_same > 0.5, plausibility * channel_prior, 1 - plausibility)


def train_merge_classifier(examples: Examples, path: Path, steps: int, seconds: float | None) -> None:
    features, targets = (torch.from_numpy(array).float() for array in examples)
    cumulative_weights = (targets[:, -1] * _compute_importance_weights(features, targets[:, 0])).double().cumsum(0)
    network = MergeClassifier(features)

    def compute_loss(rng: Generator, _: float) -> Tensor:
        rows = torch.searchsorted(cumulative_weights, torch.from_numpy(rng.random(384)) * cumulative_weights[-1])
        logits = network(features[rows])
        return functional.binary_cross_entropy_with_logits(logits, targets[rows, :-1].expand_as(logits))

    loop.train_model(
        path.stem, network, compute_loss, learning_rate=1e-2, weight_decay=0.1, steps=steps, seconds=seconds
    )
    loop.export_onnx(network, {"features": features[:2]}, path, dynamic_axes=(0,))


def train_refiner(examples: Examples, path: Path, steps: int, seconds: float | None, is_fine_tuning: bool) -> None:
    device = loop.select_device()
    features, targets = (torch.from_numpy(array).to(device) for array in examples)
    offsets, batch_size = torch.arange(_CROP_FRAMES, device=device), 128 if device.type == "cuda" else 16
    network = ActivityRefiner(features.shape[1])
    if is_fine_tuning:
        network.load_onnx(activity_refiner.MODEL_PATH)
    network.to(device)

    def compute_loss(rng: Generator, _: float) -> Tensor:
        crops = torch.from_numpy(rng.integers(len(features) - _CROP_FRAMES, size=(batch_size, 1))).to(device) + offsets
        with loop.use_mixed_precision(device):
            logits = network(features[crops].float())
        return functional.binary_cross_entropy_with_logits(logits.float(), targets[crops].float())

    rate = 1e-3 if is_fine_tuning else 3e-3
    loop.train_model(
        path.stem, network, compute_loss, learning_rate=rate, weight_decay=0.05, steps=steps, seconds=seconds
    )
    loop.export_onnx(network, {"features": features[None, :_CROP_FRAMES].float()}, path, dynamic_axes=(0, 1))


def _build_examples(model_names: Sequence[str], seed: int) -> list[Examples]:
    conversation = diarizer_examples.load_conversation(seed)
    builders = {
        "merge_classifier": partial(diarizer_examples.build_merge_examples, rng=np.random.default_rng(seed)),
        "activity_refiner": diarizer_examples.build_refiner_examples,
    }
    return [builders[name](conversation) for name in model_names] if conversation else []


def collect_examples(model_names: Sequence[str], count: int, seconds: float, job_count: int) -> dict[str, Examples]:
    """Return each model's examples from `count` conversations, or from as many as take `seconds`."""
    if not (corpus.get_work_directory() / "conversations" / f"{count - 1}.pickle").exists():
        for load in conversations.load_voices, acoustics.load_noise_bank, corpus.load_noise_clips:
            load()  # the forked workers share the results
    deadline, results = time.monotonic() + seconds, []
    with threadpool_limits(1), multiprocessing.get_context("fork").Pool(job_count) as pool:
        for result in pool.imap(partial(_build_examples, model_names), range(count)):
            results += [result] if result else []
            if time.monotonic() > deadline:
                break
    print(f"{len(results)} conversations", flush=True)
    return {
        name: tuple(np.concatenate([array for array in arrays if len(array)]) for arrays in zip(*examples, strict=True))
        for name, examples in zip(model_names, zip(*results, strict=True), strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES)
    parser.add_argument("--conversations", type=int, default=3000)
    parser.add_argument("--simulation-seconds", type=float, default=np.inf, help="wall-clock limit of the simulation")
    parser.add_argument(
        "--steps", type=int, default=6000, help="of the refiner; the merge classifier takes at most 3000"
    )
    parser.add_argument("--seconds", type=float, help="wall-clock limit of each model's training")
    parser.add_argument("--fine-tune", action="store_true", help="start the refiner from the packaged weights")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=runtime.WEIGHTS_DIRECTORY)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    collected = collect_examples(options.models, options.conversations, options.simulation_seconds, options.jobs)
    for name, examples in collected.items():
        torch.manual_seed(0)
        path = options.output / f"{name}.onnx"
        if name == "merge_classifier":
            train_merge_classifier(examples, path, min(options.steps, 3000), options.seconds)
        else:
            train_refiner(examples, path, options.steps, options.seconds, options.fine_tune)


if __name__ == "__main__":
    main()

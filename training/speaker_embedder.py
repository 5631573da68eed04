"""Train the segment-level speaker embedding network and write src/tellapart/weights/embedder.onnx."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from tellapart.features import fbank
from tellapart.speech_models.speaker_embedder import EMBEDDING_SIZE, MODEL_PATH
from training import loop, muon
from training.augmentation import (
    AugmentationConfig,
    Augmenter,
    SpeechSampler,
    mask_features,
    normalize_fbank,
    sample_mask,
)
from training.speaker_loss import SpeakerClassifier, compute_margin, compute_pair_loss, damp_gradient

_AUGMENTATION = AugmentationConfig(
    pitch_shift=0.15, whisper=0.02, reverberation=0.4, noise=0.55, snr_db=(5, 28), telephone=0.45
)


@dataclass(frozen=True)
class EmbedderRecipe:
    """The defaults made the packaged weights on a CPU. With a GPU, raise the sizes and the number of steps."""

    stages: tuple[tuple[int, tuple[int, int], int], ...] = ((16, (2, 1), 1), (32, (1, 2), 1), (48, (2, 2), 1))
    """The channels, the (time, frequency) stride and the block count of each ResNet stage."""
    width: int = 256
    """The channels of the TDNN."""
    speeds: tuple[float, ...] = (0.88, 1.0, 1.13)
    crop_frames: tuple[int, int] = (150, 300)
    """The crop length for most of the run, and for its last 15 %."""
    batch_frames: int = 14_400
    margin: float = 0.2
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    augmentation: AugmentationConfig = _AUGMENTATION


def _build_convolution(
    input_channels: int, output_channels: int, kernel: int, stride: tuple[int, int] = (1, 1)
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(output_channels),
    )


def _build_time_delay_layer(
    input_channels: int, output_channels: int, kernel: int = 1, dilation: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(
        input_channels, output_channels, (kernel, 1), 1, (dilation * (kernel // 2), 0), (dilation, 1), bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU())


class ResidualBlock(nn.Module):
    def __init__(self, input_channels: int, output_channels: int, stride: tuple[int, int]) -> None:
        super().__init__()
        self.first, self.second = (
            _build_convolution(input_channels, output_channels, 3, stride),
            _build_convolution(output_channels, output_channels, 3),
        )
        keeps_shape = input_channels == output_channels and stride == (1, 1)
        self.shortcut = nn.Identity() if keeps_shape else _build_convolution(input_channels, output_channels, 1, stride)
        nn.init.constant_(self.second[1].weight, 0.3)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.shortcut(x) + self.second(functional.relu(self.first(x))))


class TimeDelayBlock(nn.Module):
    """A residual TDNN layer with squeeze-and-excitation, on (batch, channels, frames, 1)."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.layer = _build_time_delay_layer(width, width, 3, dilation)
        self.gate = nn.Sequential(nn.Conv2d(width, 64, 1), nn.ReLU(), nn.Conv2d(64, width, 1), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        update = self.layer(x)
        return x + update * self.gate(update.mean((2, 3), keepdim=True))


class SpeakerEmbedder(nn.Module):
    """A ResNet front end, a TDNN and attentive statistics pooling: (batch, frames, 80) to (batch, 192)."""

    def __init__(self, recipe: EmbedderRecipe) -> None:
        super().__init__()
        channels, band_count, width = recipe.stages[0][0], fbank.MEL_BIN_COUNT // 2, recipe.width
        layers: list[nn.Module] = [_build_convolution(1, channels, 3, (1, 2)), nn.ReLU()]
        for output_channels, stride, block_count in recipe.stages:
            layers += [ResidualBlock(channels, output_channels, stride)]
            layers += [ResidualBlock(output_channels, output_channels, (1, 1)) for _ in range(block_count - 1)]
            channels, band_count = output_channels, band_count // stride[1]
        self.resnet = nn.Sequential(*layers)
        self.tdnn = nn.Sequential(
            _build_time_delay_layer(channels * band_count, width),
            *(TimeDelayBlock(width, dilation) for dilation in (1, 2)),
            _build_time_delay_layer(width, 2 * width),
        )
        self.attention = nn.Sequential(nn.Linear(2 * width, 96), nn.Tanh(), nn.Linear(96, 2 * width))
        self.head = nn.Sequential(
            nn.BatchNorm1d(4 * width), nn.Linear(4 * width, EMBEDDING_SIZE), nn.BatchNorm1d(EMBEDDING_SIZE)
        )

    def forward(self, features: Tensor) -> Tensor:
        maps = self.resnet(features[:, None])
        frames = self.tdnn(maps.permute(0, 2, 3, 1).flatten(2).transpose(1, 2)[..., None])[..., 0].transpose(1, 2)
        weights = self.attention(frames).softmax(1)
        mean = (weights * frames).sum(1)
        deviation = ((weights * frames * frames).sum(1) - mean * mean).clamp(min=1e-4).sqrt()
        return self.head(torch.cat([mean, deviation], 1))


def train_embedder(
    name: str, recipe: EmbedderRecipe, sampler: SpeechSampler, steps: int | None, seconds: float | None = None
) -> SpeakerEmbedder:
    device = loop.select_device()
    augmenter = Augmenter(device, recipe.augmentation)
    torch.manual_seed(0)
    network = SpeakerEmbedder(recipe).to(device, memory_format=torch.channels_last)
    classifier = SpeakerClassifier(len(sampler.speakers), recipe.speeds, EMBEDDING_SIZE).to(device)

    def compute_loss(_: Generator, progress: float) -> Tensor:
        frame_count = recipe.crop_frames[progress > 0.85]
        labels, speakers, speeds = classifier.sample_class_pairs(sampler, recipe.batch_frames // frame_count)
        speech = augmenter.sample_speech(
            sampler, speakers, speeds, (frame_count - 1) * fbank.HOP_SAMPLES + fbank.WINDOW_SAMPLES
        )
        features = augmenter.compute_fbank(speech, sample_mask(recipe.augmentation.telephone, speech))
        features = mask_features(mask_features(normalize_fbank(features, features.mean(1, True)), 1, 20), 2, 10)
        with loop.use_mixed_precision(device):
            embeddings = network(features)
        damped, margin = damp_gradient(embeddings, progress), compute_margin(recipe.margin, progress)
        log_probabilities = classifier.compute_log_probabilities(damped, labels, margin, 30)
        return compute_pair_loss(embeddings) + functional.nll_loss(log_probabilities, labels)

    loop.train_model(
        name,
        nn.ModuleList([network, classifier]),
        compute_loss,
        learning_rate=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        steps=steps,
        seconds=seconds,
        muon_parameters=list(filter(muon.is_matrix, network.parameters())),
    )
    return network.eval()


def export_embedder(network: SpeakerEmbedder, path: Path) -> None:
    """Write ONNX with its large weights stored as float16. onnxruntime folds the casts when it loads the file."""
    network = network.to(memory_format=torch.contiguous_format)
    loop.export_onnx(network, {"features": torch.zeros(1, 200, fbank.MEL_BIN_COUNT)}, path, dynamic_axes=(0, 1))
    model = onnx.load(path)
    for initializer in model.graph.initializer:
        name, values = initializer.name, onnx.numpy_helper.to_array(initializer)
        if values.ndim > 1 and values.dtype == np.float32:
            initializer.CopyFrom(onnx.numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(
                0, onnx.helper.make_node("Cast", [f"{name}.half"], [name], to=onnx.TensorProto.FLOAT)
            )
    onnx.save(model, path)


def main() -> None:
    steps, seconds = loop.parse_duration_arguments(__doc__, default_steps=4600)
    network = train_embedder("speaker_embedder", EmbedderRecipe(), SpeechSampler(loop.select_device()), steps, seconds)
    export_embedder(network, MODEL_PATH)


if __name__ == "__main__":
    main()

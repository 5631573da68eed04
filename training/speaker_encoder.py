"""Train the frame-level speaker encoder and write src/tellapart/weights/encoder.onnx."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor, nn

from tellapart.features import fbank
from tellapart.speech_models import runtime, speaker_encoder
from training import loop, muon
from training.augmentation import (
    AugmentationConfig,
    Augmenter,
    SpeechSampler,
    mask_features,
    normalize_fbank,
    sample_mask,
    sample_uniform,
)
from training.speaker_loss import SpeakerClassifier, compute_margin, compute_pair_loss, damp_gradient

_CHUNK_FRAMES = 288  # the normalising mean is taken over a chunk, and the network sees a crop of it
_CROP_FRAMES = 160
_MARGIN = 0.2
_CROP_SCALE = 30  # of the cosines in the softmax
_QUARTER_SCALE = 22
_QUARTER_WEIGHT = 0.7
_OUTPUT_DEVIATION = 1.3  # the diarizer weighs the vectors against the filter bank


@dataclass(frozen=True)
class EncoderRecipe:
    width: int = 256
    speeds: tuple[float, ...] = (0.82, 0.91, 1.0, 1.1, 1.21)
    batch_size: int = 640
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)


def _build_layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


class SpeakerEncoder(nn.Module):
    """A TDNN from (frames, 80) to (vectors, 128). Convolutions are matrix products, which CPUs run fastest."""

    DILATIONS = (1, 2, 2)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _build_layer(4 * fbank.MEL_BIN_COUNT, width)
        self.second = _build_layer(4 * width, width)
        self.blocks = nn.ModuleList(_build_layer(3 * width, width) for _ in self.DILATIONS)
        self.head = nn.Sequential(_build_layer(width, 2 * width), nn.Linear(2 * width, speaker_encoder.EMBEDDING_SIZE))
        self.width = width

    def forward(self, features: Tensor) -> Tensor:
        x = features[1:-1].reshape(-1, 2 * fbank.MEL_BIN_COUNT)
        x = self.first(torch.cat([x[:-1], x[1:]], 1)).reshape(-1, 2 * self.width)
        x = self.second(torch.cat([x[:-1], x[1:]], 1))
        for block, dilation in zip(self.blocks, self.DILATIONS, strict=True):
            center = x[dilation:-dilation]
            x = center + block(torch.cat([x[: -2 * dilation], center, x[2 * dilation :]], 1))
        return self.head(x)


def _build_stream(chunks: Tensor) -> tuple[Tensor, Tensor]:
    """Join crops of `chunks` end to end, so that the network sees speaker changes.

    Adjacent rows are the two speakers of one recording: they share part of the normalising mean, and some crops are
    overlapped by the partner. Return the stream and the partner's share (batch,) of each crop.
    """
    partners = chunks.unflatten(0, (-1, 2)).flip(1).flatten(0, 1) + 1.3 * torch.randn_like(chunks[:, :1, :1])
    mean_share = sample_uniform(0, 0.8, chunks) * sample_mask(0.7, chunks)
    means = torch.lerp(chunks.mean(1, True), partners.mean(1, True), mean_share[:, None])
    log_gain = sample_uniform(-3, 0, chunks) - 40 * sample_mask(0.85, chunks)
    overlap = partners - partners.logsumexp((1, 2), True) + chunks.logsumexp((1, 2), True) + log_gain[:, None]
    crops = normalize_fbank(torch.logaddexp(chunks, overlap)[:, -_CROP_FRAMES:], means)
    stream, context_frames = (
        mask_features(crops, 2, 8).flatten(0, 1),
        speaker_encoder.CONTEXT_FRAMES * speaker_encoder.STRIDE,
    )
    return torch.cat([stream[-context_frames:], stream, stream[:context_frames]]), (log_gain[:, 0] / 2).sigmoid()


def _compute_classification_loss(
    classifier: SpeakerClassifier, quarters: Tensor, labels: Tensor, partner_share: Tensor, margin: float
) -> Tensor:
    """Classify each crop and its `quarters` (batch, 4, 128) as its speaker and, by `partner_share`, the partner."""
    targets = torch.stack([labels, labels.view(-1, 2).flip(1).flatten()], 1)
    crop_scores = classifier.compute_log_probabilities(quarters.mean(1), labels, margin, _CROP_SCALE).gather(1, targets)
    quarter_scores = classifier.compute_log_probabilities(
        quarters.flatten(0, 1), labels.repeat_interleave(4), 0, _QUARTER_SCALE
    )
    quarter_scores = quarter_scores.gather(1, targets.repeat_interleave(4, 0)).unflatten(0, (-1, 4)).mean(1)
    target_weights = torch.stack([1 - partner_share, partner_share], 1)
    return -((crop_scores + _QUARTER_WEIGHT * quarter_scores) * target_weights).sum(1).mean()


def train_encoder(
    name: str, recipe: EncoderRecipe, sampler: SpeechSampler, steps: int | None, seconds: float | None = None
) -> SpeakerEncoder:
    device = loop.select_device()
    augmenter = Augmenter(device, recipe.augmentation)
    torch.manual_seed(0)
    network = SpeakerEncoder(recipe.width).to(device)
    classifier = SpeakerClassifier(len(sampler.speakers), recipe.speeds, speaker_encoder.EMBEDDING_SIZE).to(device)

    def sample_batch() -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the stream, the partner shares, the labels, and the permutation that shuffled the class pairs."""
        labels, speakers, speeds = classifier.sample_class_pairs(sampler, recipe.batch_size)
        speech = augmenter.sample_speech(
            sampler, speakers, speeds, (_CHUNK_FRAMES - 1) * fbank.HOP_SAMPLES + fbank.WINDOW_SAMPLES
        )
        order = torch.randperm(len(labels), device=device)
        is_telephone = sample_mask(recipe.augmentation.telephone, speech[::2]).repeat_interleave(2, 0)
        return *_build_stream(augmenter.compute_fbank(speech[order], is_telephone)), labels[order], order

    def compute_loss(_: Generator, progress: float) -> Tensor:
        stream, partner_share, labels, order = sample_batch()
        with loop.use_mixed_precision(device):
            quarters = network(stream).float().reshape(len(labels), 4, -1, speaker_encoder.EMBEDDING_SIZE).mean(2)
        pair_loss = compute_pair_loss(quarters.mean(1)[order.argsort()])
        quarters = damp_gradient(quarters, progress)
        margin = compute_margin(_MARGIN, progress)
        return pair_loss + _compute_classification_loss(classifier, quarters, labels, partner_share, margin)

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
    with torch.no_grad():
        deviation = network.eval()(sample_batch()[0]).std()
        for parameter in network.head[-1].parameters():
            parameter *= _OUTPUT_DEVIATION / deviation
    return network


def export_encoder(network: SpeakerEncoder, path: Path) -> None:
    """Write ONNX with 7-bit weights, which cannot overflow on any processor and more than double the speed."""
    loop.export_onnx(network, {"features": torch.zeros(400, fbank.MEL_BIN_COUNT)}, path, dynamic_axes=(0,))
    runtime.OnnxModel(path)  # validates the file, and imports onnxruntime with telemetry disabled
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(path, path, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True)


def main() -> None:
    steps, seconds = loop.parse_duration_arguments(__doc__, default_steps=10_000)
    network = train_encoder("speaker_encoder", EncoderRecipe(), SpeechSampler(loop.select_device()), steps, seconds)
    export_encoder(network, speaker_encoder.MODEL_PATH)


if __name__ == "__main__":
    main()

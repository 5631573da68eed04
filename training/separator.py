"""Train the separator for a given time, and export it to the package's weights. An interrupted run resumes."""

import argparse
import copy
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from tellapart import filesystem
from tellapart.speech_models import runtime, separator
from training import corpus, loop, muon
from training.augmentation import SpeechSampler
from training.mixtures import Batch, MixtureGenerator, compute_stft
from training.separator_layers import BIN_COUNT, compute_levels, pool_bands
from training.separator_loss import combine_losses, compute_losses
from training.separator_network import Separator, SpectrumProfiler

_CROP_SAMPLES = (40960, 65536, 40960, 24576)  # drawn at random; the batch size is set for the first


def compute_batch_losses(network: Separator, generator: MixtureGenerator, batch: Batch) -> dict[str, Tensor]:
    mixture, sources = compute_stft(batch.mixtures), compute_stft(batch.sources)
    enrollment_power = compute_stft(batch.enrollments.flatten(0, 1))[:, :: separator.PROFILE_STRIDE].abs().square()
    with loop.use_mixed_precision(mixture.device):
        profiles = network.profiler(compute_levels(pool_bands(enrollment_power))).float().unflatten(0, (-1, 2))
        profiles = functional.pad(profiles, (0, 0, 0, 0, 0, len(mixture) - len(profiles)))
        predictions = network.predict(mixture.real, mixture.imag, batch.activity_hints, profiles)
    return compute_losses(predictions, batch, mixture, sources, generator.compute_pitch_targets(sources))


def train_separator(
    name: str, network: Separator, sampler: SpeechSampler, seconds: float, batch_size: int, learning_rate: float
) -> None:
    device = loop.select_device()
    generator = MixtureGenerator(sampler, device)
    network.to(device, memory_format=torch.channels_last)

    def compute_loss(rng: Generator, progress: float) -> Tensor:
        sample_count = int(rng.choice(_CROP_SAMPLES))
        batch = generator.sample_batch(max(8, batch_size * _CROP_SAMPLES[0] // sample_count // 8 * 8), sample_count)
        return combine_losses(compute_batch_losses(network, generator, batch), progress)

    loop.train_model(
        name,
        network,
        compute_loss,
        learning_rate=learning_rate,
        weight_decay=0.03,
        seconds=seconds,
        muon_parameters=list(filter(muon.is_matrix, network.parameters())),
        max_gradient_norm=10,
    )


@torch.no_grad()
def average_weights(network: Separator, other_network: Separator) -> None:
    """Move `network` halfway to `other_network`. After a short fine-tuning, the mean scores better than either."""
    for parameter, other_parameter in zip(network.parameters(), other_network.parameters(), strict=True):
        parameter.lerp_(other_parameter, 0.5)


def _quantize_model(float_path: Path, output_path: Path) -> None:
    """Fold constants, then store all but the convolutions and the smallest matrices as 8-bit integers."""
    runtime.OnnxModel(float_path)  # validates the file, and imports onnxruntime with telemetry disabled
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    options, folded_path = onnxruntime.SessionOptions(), float_path.with_suffix(".folded.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded_path)
    onnxruntime.InferenceSession(str(float_path), options, disabled_optimizers=["MatMulAddFusion"])
    graph = onnx.load(folded_path).graph
    small_weights = {tensor.name for tensor in graph.initializer if min(tensor.dims[-2:], default=0) <= 16}
    excluded = [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in small_weights]
    quantize_dynamic(
        folded_path, float_path, ["MatMul", "LSTM"], per_channel=True, reduce_range=True, nodes_to_exclude=excluded
    )
    model = onnx.load(float_path)
    del model.graph.value_info[:]
    with filesystem.write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def export_separator(network: Separator) -> None:
    """Write the separator and its profiler to the package's weights."""
    spectrum, float_path = torch.zeros(1, 9, BIN_COUNT), corpus.get_work_directory() / "separator.onnx"
    inputs = {"real": spectrum, "imaginary": spectrum.clone(), "activity": torch.zeros(1, 9, 2)}
    inputs["profiles"] = torch.zeros(1, 2, separator.PROFILE_SIZE)
    exports = [(network, inputs), (SpectrumProfiler(network.profiler), {"power": spectrum})]
    for (model, example_inputs), path in zip(exports, separator.MODEL_PATHS, strict=True):
        loop.export_onnx(model, example_inputs, float_path, dynamic_axes=(1,))
        _quantize_model(float_path, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--stages", type=int, choices=(1, 2), default=2)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--initial-weights", type=Path, help="a checkpoint of an earlier run, with one or two stages")
    parser.add_argument("--average", action="store_true", help="export the mean of the initial and trained weights")
    arguments = parser.parse_args()
    if arguments.average and not arguments.initial_weights:
        parser.error("--average requires --initial-weights")
    torch.manual_seed(0)
    network, sampler = Separator(arguments.stages), SpeechSampler(loop.select_device())
    if arguments.initial_weights:
        loop.load_weights(network, arguments.initial_weights)
    initial_network = copy.deepcopy(network)
    train_separator("separator", network, sampler, arguments.seconds, arguments.batch_size, arguments.learning_rate)
    if arguments.average:
        average_weights(network.cpu(), initial_network)
    export_separator(network)


if __name__ == "__main__":
    main()

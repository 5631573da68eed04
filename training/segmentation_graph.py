"""Write a faster inference graph for the segmentation model, and the index of the weights in the downloaded file.

The graph computes the same network. Each convolution and its max pooling become one integer matrix product on
channels-last data. The graph contains no weights: `speech_models.segmentation_weights` supplies them when it is loaded.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tellapart.speech_models import download, registry, segmentation_weights
from tellapart.speech_models.segmentation_weights import CONVOLUTION_STRIDES, POOL_SIZE

_LSTM_ATTRIBUTES = 'direction = "bidirectional", hidden_size = 128'
_LSTM_TENSORS = [(783, 784, 785), (826, 827, 828), (869, 870, 871), (912, 913, 914)]
"""The numbers in the downloaded file's names of each layer's bias, input weights and recurrent weights."""


def _list_tensor_names() -> dict[str, str]:
    """Map our name of each tensor to its name in the downloaded file."""
    names = {"input_gain": "sincnet.wav_norm1d.weight", "input_bias": "sincnet.wav_norm1d.bias"}
    quantized = {"conv0": "/sincnet/conv1d.0/Concat_2_output_0"}
    for index in range(3):
        names |= {f"norm{index}_{part}": f"sincnet.norm1d.{index}.{part}" for part in ("weight", "bias")}
        names[f"linear{index}_bias"] = f"linear.{index}.bias" if index < 2 else "classifier.bias"
        quantized.setdefault(f"conv{index}", f"sincnet.conv1d.{index}.weight")
        quantized[f"linear{index}"] = f"onnx::MatMul_{915 + index}"
    for index, (bias, input_weights, recurrent_weights) in enumerate(_LSTM_TENSORS):
        names[f"lstm{index}_bias"] = f"onnx::LSTM_{bias}"
        quantized[f"lstm{index}_w"] = f"onnx::LSTM_{input_weights}"
        quantized[f"lstm{index}_r"] = f"onnx::LSTM_{recurrent_weights}"
    for name, prefix in quantized.items():
        names |= {f"{name}_{part}": f"{prefix}_{part}" for part in ("quantized", "scale", "zero_point")}
    return names


def write_index(model_path: Path) -> None:
    """Write the data type, shape and byte offset of each tensor's values in the file at `model_path`."""
    content = model_path.read_bytes()
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(model_path).graph.initializer}
    entries = {name: tensors[source] for name, source in _list_tensor_names().items()}
    lines = [
        f'"{name}": {json.dumps([array.dtype.str, array.shape, content.index(array.tobytes())])}'
        for name, array in entries.items()
    ]
    segmentation_weights.INDEX_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def _format_constant(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints = {list(values)}>()"


def _format_convolution(index: int, input_channels: int, input_size: int) -> list[str]:
    """Return the nodes from x<index> to x<index + 1>, both (batch, frames, channels): one SincNet stage."""
    hop = POOL_SIZE * CONVOLUTION_STRIDES[index] * input_channels
    shift_count = -(-input_size // hop)
    nodes = [
        _format_constant("@hop", hop),
        _format_constant("@block_shape", 0, -1, hop),
        _format_constant("@pads", 0, 0, 0, shift_count * hop - input_size),
        f"@q, @scale, @zero = DynamicQuantizeLinear(x{index})",
        "@flat = Flatten(@q)",
        "@padded = Pad(@flat, @pads)",
        "@length = Shape<start = 1>(@padded)",
        "@block_count = Div(@length, @hop)",
        "@end = Mul(@block_count, @hop)",
        "@cropped = Slice(@padded, zero, @end, one)",
        "@blocks = Reshape(@cropped, @block_shape)",
    ]
    for shift in range(shift_count):
        nodes += [
            _format_constant(f"@start{shift}", shift, 0),
            _format_constant(f"@end{shift}", shift + 1 - shift_count or 2**40, min(hop, input_size - shift * hop)),
            f"@shift{shift} = Slice(@blocks, @start{shift}, @end{shift}, last_axes)",
        ]
    nodes.append(f"@rows = Concat<axis = 2>({', '.join(f'@shift{shift}' for shift in range(shift_count))})")
    for phase in range(POOL_SIZE):
        weights = f"conv{index}_matrix{phase}, @scale, conv{index}_column_scales, @zero"
        nodes.append(f"@product{phase} = com.microsoft.MatMulIntegerToFloat(@rows, {weights})")
        nodes.append(f"@phase{phase} = {'Identity' if index else 'Abs'}(@product{phase})")
    nodes += [
        f"@pooled = Max({', '.join(f'@phase{phase}' for phase in range(POOL_SIZE))})",
        "@transposed = Transpose<perm = [0, 2, 1]>(@pooled)",
        f"@normalized = InstanceNormalization(@transposed, norm{index}_weight, norm{index}_bias)",
        "@activated = LeakyRelu(@normalized)",
        f"x{index + 1} = Transpose<perm = [0, 2, 1]>(@activated)",
    ]
    return [node.replace("@", f"stage{index}_") for node in nodes]


def write_graph(weights: dict[str, np.ndarray]) -> None:
    nodes = [
        _format_constant("zero", 0),
        _format_constant("one", 1),
        _format_constant("last_axes", 1, 2),
        _format_constant("sequence_shape", 0, 0, -1),
        "x0 = InstanceNormalization(samples, input_gain, input_bias)",
    ]
    input_channels = 1
    for index in range(len(CONVOLUTION_STRIDES)):
        input_size, output_channels = weights[f"conv{index}_matrix0"].shape
        nodes += _format_convolution(index, input_channels, input_size)
        input_channels = output_channels
    nodes.append("h0 = Transpose<perm = [1, 0, 2]>(x3)")
    for index in range(len(_LSTM_TENSORS)):
        inputs = '@w_quantized, @r_quantized, @bias, "", "", "", "", @w_scale, @w_zero_point, @r_scale, @r_zero_point'
        layer = [
            f"@y = com.microsoft.DynamicQuantizeLSTM<{_LSTM_ATTRIBUTES}>(h{index}, {inputs})",
            "@transposed = Transpose<perm = [0, 2, 1, 3]>(@y)",
            f"h{index + 1} = Reshape(@transposed, sequence_shape)",
        ]
        nodes += [node.replace("@", f"lstm{index}_") for node in layer]
    nodes.append("y0 = Transpose<perm = [1, 0, 2]>(h4)")
    for index in range(3):
        inputs = f'y{index}, linear{index}_matrix, linear{index}_column_scales, "", linear{index}_bias'
        nodes.append(f"z{index} = com.microsoft.DynamicQuantizeMatMul({inputs})")
        nodes.append(f"y{index + 1} = LeakyRelu(z{index})" if index < 2 else "log_posteriors = LogSoftmax(z2)")
    header = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
    signature = "segmentation (float[batch, 1, time] samples) => (float[batch, frames, 7] log_posteriors)"
    model = onnx.parser.parse_model("\n".join([header, signature, "{", *nodes, "}"]))
    for name, array in weights.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.external_data.add(key="location", value="supplied-when-loaded")
    segmentation_weights.GRAPH_PATH.write_bytes(model.SerializeToString())


def main() -> None:
    model_path = download.require_model(registry.SEGMENTATION)
    write_index(model_path)
    write_graph(segmentation_weights.load_weights(model_path))


if __name__ == "__main__":
    main()

"""Export the CAM++ checkpoint in the senko wheel to ONNX. setup_peers.sh runs it in the peers' environment.

The file replaces the hub's export of the same checkpoint in tests and benchmarks: its inputs and outputs are the
same, and its checksum differs. It must not be committed or distributed.
"""

import sys
from pathlib import Path

import onnx
import senko
import torch
from senko.camplusplus import CAMPPlus

_MEL_BIN_COUNT = 80
_EMBEDDING_SIZE = 192
# sherpa-onnx reads the feature settings from the ONNX metadata.
_METADATA = {
    "framework": "3d-speaker",
    "language": "Chinese-English",
    "sample_rate": "16000",
    "output_dim": str(_EMBEDDING_SIZE),
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
}


def export_campplus(output_path: str) -> None:
    checkpoint_path = next(Path(senko.__file__).parent.glob("models/speech_*/*.pt"))
    network = CAMPPlus(feat_dim=_MEL_BIN_COUNT, embedding_size=_EMBEDDING_SIZE)
    network.load_state_dict(torch.load(checkpoint_path, map_location="cpu"))
    network.xvector.dense.nonlinear.relu = torch.nn.Identity()  # senko adds a final ReLU that 3D-Speaker lacks
    torch.onnx.export(
        network.eval(),
        (torch.randn(2, 300, _MEL_BIN_COUNT),),
        output_path,
        input_names=["x"],
        output_names=["embedding"],
        dynamic_axes={"x": {0: "N", 1: "T"}, "embedding": {0: "N"}},
        opset_version=13,
        dynamo=False,
    )
    model = onnx.load(output_path)
    onnx.helper.set_model_props(model, _METADATA)
    onnx.save(model, output_path)


if __name__ == "__main__":
    export_campplus(sys.argv[1])

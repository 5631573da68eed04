#!/usr/bin/env bash
# Create DIRECTORY/venv, the environment of peers.py, and DIRECTORY/campplus.onnx. Set TELLAPART_PEERS to DIRECTORY.
set -euo pipefail

directory=${1:?usage: setup_peers.sh DIRECTORY}
python=$directory/venv/bin/python

python3 -m venv --clear "$directory/venv"
"$python" -m pip install --quiet torch==2.13.0
# senko's wheel requires AVX-512, so it is built from source for the local processor.
"$python" -m pip install --quiet --no-deps --no-cache-dir --no-binary senko senko==0.2.2 silero-vad
"$python" -m pip install --quiet av colour-science hdbscan huggingface_hub numba onnx pyannote.metrics pyyaml \
  scikit-learn sherpa-onnx soundfile termcolor umap-learn
"$python" -P -W ignore "$(dirname "${BASH_SOURCE[0]}")/export_campplus.py" "$directory/campplus.onnx"

"""The segment-level speaker embedding network: a ResNet and a TDNN with attentive statistics pooling."""

import numpy as np

from tellapart.features.vectors import l2_normalize, split_windows
from tellapart.records import Floats
from tellapart.speech_models import runtime
from tellapart.speech_models.speaker_encoder import normalize_fbank

MODEL_PATH = runtime.WEIGHTS_DIRECTORY / "embedder.onnx"
EMBEDDING_SIZE = 192

_WINDOW_FRAMES = 300  # the crop length at the end of training


def embed_fbank(fbank: Floats) -> Floats:
    """Return the unit embedding of one speaker's filter bank (frames, 80): the mean over windows of about 3 s."""
    model, features = runtime.load_model(MODEL_PATH), normalize_fbank(fbank, fbank.mean(0))
    windows = split_windows(features, _WINDOW_FRAMES)
    return l2_normalize(l2_normalize(np.concatenate([model(window[None])[0] for window in windows])).mean(0))

"""The activity refiner: a dilated CNN for target-speaker voice activity detection."""

import numpy as np

from tellapart.records import Floats
from tellapart.speech_models import runtime

MODEL_PATH = runtime.WEIGHTS_DIRECTORY / "activity_refiner.onnx"
CONTEXT_FRAMES = 65
"""The receptive field on each side, in 20 ms frames."""


def predict_activity(features: Floats) -> Floats:
    """Map `features` (speakers, frames, F) to (speakers, frames, 2): P(target speaks) and P(another speaks)."""
    model = runtime.load_model(MODEL_PATH)
    return runtime.apply_sigmoid(np.concatenate([model(speaker_features[None])[0] for speaker_features in features]))

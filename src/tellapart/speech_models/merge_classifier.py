"""The merge classifier: an MLP that scores a pair of clusters."""

from tellapart.records import Floats
from tellapart.speech_models import runtime

MODEL_PATH = runtime.WEIGHTS_DIRECTORY / "merge_classifier.onnx"


def predict_logits(features: Floats) -> Floats:
    """Map `features` (pairs, F) to logits (pairs, 3): same speaker; first is background; second is background."""
    return runtime.load_model(MODEL_PATH)(features)[0]

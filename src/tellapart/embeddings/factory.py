"""Construction of an extractor from the `voiceprint` option, and enrollment."""

import logging
import os
from pathlib import Path

import numpy as np

from tellapart import timeline
from tellapart.embeddings import sampling
from tellapart.embeddings.extractors import BuiltinExtractor, OnnxExtractor
from tellapart.embeddings.records import EmbeddingExtractor, SpeakerEmbedding
from tellapart.errors import InputError, TellapartError, UsageError
from tellapart.features.fbank import MEL_BIN_COUNT
from tellapart.records import AudioStream, Diarization
from tellapart.speech_models import download, registry

_logger = logging.getLogger(__name__)

_MIN_ENROLLMENT_SECONDS = 3
_MIN_MAIN_SPEAKER_FRACTION = 2 / 3


def create_extractor(name: str = "auto", model_directory: Path | None = None) -> EmbeddingExtractor:
    """Return the extractor for `name`: `auto`, `builtin`, `campplus` or the path of an ONNX model."""
    if name == "auto":
        return _create_best_available_extractor(model_directory)
    if name == "builtin":
        return BuiltinExtractor()
    if name == "campplus":
        return _create_campplus_extractor(download.require_model(registry.CAMPPLUS, model_directory))
    if not (path := Path(os.path.expanduser(name)).absolute()).is_file():  # noqa: PTH111
        raise UsageError(f"voiceprint must be auto, builtin, campplus or a file, and there is no file {path}.")
    return _validate_extractor(OnnxExtractor(str(path), path))


def _create_best_available_extractor(model_directory: Path | None) -> EmbeddingExtractor:
    try:
        path = download.find_model(registry.CAMPPLUS, model_directory)
        return _create_campplus_extractor(path) if path else BuiltinExtractor()
    except TellapartError as error:
        _logger.warning("%s Speakers will be linked with the built-in voiceprint.", error)
        return BuiltinExtractor()


def _create_campplus_extractor(path: Path) -> OnnxExtractor:
    if not (extractor := _validate_extractor(OnnxExtractor("campplus", path))).is_campplus:
        raise TellapartError(f"{path} does not reproduce the CAM++ reference embedding on this machine.")
    return extractor


def _validate_extractor(extractor: OnnxExtractor) -> OnnxExtractor:
    noise = np.random.default_rng(0).normal(size=(sampling.WINDOW_FRAMES, MEL_BIN_COUNT)).astype(np.float32)
    try:
        long_output, short_output = extractor.embed_window(noise), extractor.embed_window(noise[: sampling.MIN_FRAMES])
    except Exception as error:  # onnxruntime's exceptions share no base class
        raise UsageError(f"{extractor.path} is not an ONNX speaker model with an 80-bin filter bank input.") from error
    if long_output.shape != short_output.shape or not np.isfinite(long_output).all():
        raise UsageError(f"{extractor.path} does not output one finite, fixed-size embedding per input.")
    return extractor


def extract_enrollment_embedding(
    extractor: EmbeddingExtractor, audio: AudioStream, diarization: Diarization
) -> SpeakerEmbedding:
    """Return the embedding of the main speaker of an enrollment recording. A second speaker may speak briefly."""
    seconds = {speaker: timeline.sum_durations(diarization.spans(speaker)) for speaker in diarization.speakers}
    main_speaker = max(seconds, key=seconds.__getitem__, default="")
    embedding = extractor(audio, diarization).get(main_speaker)
    hint = "Provide 20 s or more of that person alone."
    if not embedding or embedding.seconds < _MIN_ENROLLMENT_SECONDS:
        raise InputError(f"It contains under {_MIN_ENROLLMENT_SECONDS} s of clear speech. {hint}")
    if seconds[main_speaker] < _MIN_MAIN_SPEAKER_FRACTION * sum(seconds.values()) or embedding.is_multi_speaker:
        raise InputError(f"It seems to contain several people. {hint}")
    return embedding

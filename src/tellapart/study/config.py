"""The stored options of a study, and the models that they select."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from tellapart.errors import UsageError
from tellapart.records import AudioKind, DiarizationMethod, IdentityMethod, OverlapMode, Role, SpeakerRange, SpeechTask
from tellapart.study.sources import to_absolute_path

if TYPE_CHECKING:
    from tellapart.diarization import Diarizer
    from tellapart.embeddings import EmbeddingExtractor


class StudyOptions(msgspec.Struct, frozen=True):
    """The options of `run`, which apply to later commands too. The field names are stored."""

    method: DiarizationMethod = "neural"
    identity: IdentityMethod = "evidence"
    speakers: SpeakerRange | None = None
    voiceprint: str = "auto"
    """The name of the embedding extractor that links speakers. The first run resolves `auto`."""
    trained: Path | None = None
    """An i-vector extractor written by `train`, used for diarization only."""
    trust_timing: bool = False
    overlap: OverlapMode = "drop"
    audio: tuple[AudioKind, ...] = ("joined", "visits")
    models: Path | None = None
    """An offline model directory."""
    roles: tuple[Role, ...] | None = None
    """The roles whose audio is written; None for all."""
    task: SpeechTask | None = None


@dataclass(frozen=True)
class ModelConfig:
    """The models that `options` selects. Each is loaded on first use, because most corrections need none."""

    options: StudyOptions

    @cached_property
    def diarizer(self) -> "Diarizer":
        from tellapart.diarization.methods import create_diarizer

        return create_diarizer(self.options.method, self.options.models, self.options.trained)

    @cached_property
    def linking_extractor(self) -> "EmbeddingExtractor":
        from tellapart.embeddings import create_extractor

        return create_extractor(self.options.voiceprint, self.options.models)

    @cached_property
    def extractor(self) -> "EmbeddingExtractor":
        """The extractor whose embeddings are stored. The baseline identity method has its own."""
        if self.options.identity != "paper":
            return self.linking_extractor
        from tellapart.identity.baseline import EXTRACTOR

        return EXTRACTOR


def is_trained_model(voiceprint: str) -> bool:
    """Return whether the `voiceprint` option is the path of a file written by `train`."""
    return zipfile.is_zipfile(to_absolute_path(voiceprint))


def resolve_models(stored_options: StudyOptions | None, overrides: Mapping[str, Any]) -> ModelConfig:
    """Apply `overrides` to `stored_options` and load every model, so that a missing one fails before any write."""
    options = replace(stored_options or StudyOptions(), **overrides)
    if "voiceprint" in overrides:
        options = replace(options, trained=None)
    if is_trained_model(options.voiceprint):
        from tellapart.speech_models import ivector

        ivector.load_extractor(trained_path := to_absolute_path(options.voiceprint))
        options = replace(options, voiceprint="auto", trained=trained_path)
    if options.voiceprint == "auto":
        default_name = "builtin" if options.method == "classic" else "auto"
        options = replace(options, voiceprint=stored_options.voiceprint if stored_options else default_name)
    model_config = ModelConfig(options)
    # The diarizer comes first: CAM++ is downloaded together with the segmentation model.
    _, extractor = model_config.diarizer, model_config.linking_extractor
    if stored_options and extractor.name != stored_options.voiceprint:
        raise UsageError(
            f"This study links speakers with voiceprint={stored_options.voiceprint}. "
            f"To change it, use: tellapart relink STUDY --voiceprint {options.voiceprint}"
        )
    return model_config

"""Construction of a `Diarizer` from a method name."""

import logging
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

from tellapart import timeline
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization import Diarizer
from tellapart.diarization.multichannel import refine_with_channels
from tellapart.errors import TellapartError, UsageError
from tellapart.records import AudioStream, Diarization, SpeakerRange
from tellapart.speech_models import download, registry

_logger = logging.getLogger(__name__)

_VERSION = 5  # of decoding, track alignment, downmixing and multichannel refinement


@dataclass(frozen=True)
class _MultichannelDiarizer:
    """Runs `mono_diarizer` on the downmix, then applies a `Mixdown`'s channel evidence and damaged intervals."""

    mono_diarizer: Diarizer
    channel_diarizer: Diarizer | None = None
    """Run on each separate microphone, to find speakers who share it."""

    @property
    def fingerprint(self) -> str:
        return f"{self.mono_diarizer.fingerprint} channels-{_VERSION}"

    def __call__(self, audio: AudioStream, speakers: SpeakerRange | None = None, *, threads: int = 1) -> Diarization:
        diarization = self.mono_diarizer(audio, speakers, threads=threads)
        if not isinstance(audio, Mixdown):
            return diarization
        diarization = refine_with_channels(
            diarization, audio, speakers, channel_diarizer=self.channel_diarizer, thread_count=threads
        )
        unsure = timeline.to_tuples(timeline.union(diarization.unsure, audio.channels.get_damaged_spans()))
        return replace(diarization, unsure=unsure, doubts=(*audio.channels.describe_damage(), *diarization.doubts))


def _find_campplus(model_directory: Path | None) -> Path | None:
    try:
        return download.find_model(registry.CAMPPLUS, model_directory)
    except TellapartError as error:
        _logger.warning("%s Clusters will not be checked with CAM++.", error)
        return None


def create_diarizer(method: str, model_directory: Path | None = None, ivector_path: Path | None = None) -> Diarizer:
    """Return the diarizer for `method`, downloading its model if necessary. `ivector_path` is a file from `train`."""
    if method == "neural":
        from tellapart.diarization.neural import NeuralDiarizer

        download.require_model(registry.SEGMENTATION, model_directory)
        diarizer = NeuralDiarizer(model_directory, ivector_path, _find_campplus(model_directory))
        # The default prior is two speakers, but one microphone usually has one, and faint speech on it is bleed.
        channel_config = replace(diarizer.config, last_pair_thresholds=(0.07, 0.07), unexplained_sound_fraction=inf)
        return _MultichannelDiarizer(diarizer, channel_diarizer=replace(diarizer, config=channel_config))
    if method == "classic":
        from tellapart.diarization.classic import ClassicDiarizer

        return _MultichannelDiarizer(ClassicDiarizer(ivector_path))
    raise UsageError(f"method must be neural or classic, got {method!r}.")

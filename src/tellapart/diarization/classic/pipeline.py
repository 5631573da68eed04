"""The classic method from audio to turns (figure 2 of the paper)."""

from dataclasses import dataclass
from pathlib import Path

from tellapart import timeline
from tellapart.diarization.classic.config import DEFAULT_CONFIG, ClassicConfig
from tellapart.diarization.classic.frontend import SpeechSteps
from tellapart.diarization.classic.speakers import SpeakerClusterer
from tellapart.records import AudioStream, Diarization, Indices, SpeakerRange
from tellapart.speech_models import ivector

_VERSION = 1  # increment when the algorithm or a default of ClassicConfig changes


def build_diarization(
    steps: SpeechSteps, labels: Indices, warnings: tuple[str, ...] = (), config: ClassicConfig = DEFAULT_CONFIG
) -> Diarization:
    """Convert step `labels` to turns. Speakers are numbered in order of first appearance."""
    ordered_labels = dict.fromkeys(labels.tolist())
    speaker_spans = {str(number): steps.spans[labels == label] for number, label in enumerate(ordered_labels, 1)}
    padded_spans = (timeline.dilate(spans, config.boundary_margin_seconds) for spans in speaker_spans.values())
    unsure = timeline.to_tuples(timeline.find_overlap(*padded_spans, min_count=2))
    return Diarization(Diarization.build_turns(speaker_spans), steps.recording_seconds, unsure, doubts=warnings)


@dataclass(frozen=True)
class ClassicDiarizer:
    """A `Diarizer` that needs no download. `ivector_path` is a model from `train`."""

    ivector_path: Path | None = None
    config: ClassicConfig = DEFAULT_CONFIG

    @property
    def fingerprint(self) -> str:
        overrides = "" if self.config == DEFAULT_CONFIG else f"-{self.config}"
        return f"classic{_VERSION}-{ivector.load_extractor(self.ivector_path).checksum[:12]}{overrides}"

    def __call__(self, audio: AudioStream, speakers: SpeakerRange | None = None, *, threads: int = 1) -> Diarization:
        steps = SpeechSteps.from_audio(audio, ivector.load_extractor(self.ivector_path), self.config)
        if not steps:
            return Diarization((), steps.recording_seconds)
        labels, warnings = SpeakerClusterer(steps, self.config).select_speakers(speakers)
        return build_diarization(steps, labels, warnings, self.config)

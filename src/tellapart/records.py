"""The data types shared by all packages. Times are seconds from the start of the recording.

The CLI imports this module to build its help page, so NumPy and `timeline` are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from tellapart.errors import UsageError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    from tellapart.timeline import Spans

    Floats = NDArray[np.float32]
    Indices = NDArray[np.int64]
else:
    Floats = Indices = Any

Role = Literal["doctor", "patient", "other", "unknown"]
DiarizationMethod = Literal["neural", "classic"]
IdentityMethod = Literal["evidence", "paper"]
OverlapMode = Literal["drop", "keep", "dominant", "separate"]
DominanceMethod = Literal["separator", "gu-stern", "bic"]
AudioKind = Literal["joined", "visits", "timeline"]
AnnotationFormat = Literal["rttm", "textgrid", "eaf", "audacity", "json"]
SpeechTask = Literal["conversation", "monologue", "reading", "vowel", "ddk"]

Times = TypeVar("Times", float, "Spans")

ProgressCallback = Callable[[str, float, float], None]
"""Called with the name of the step, the completed amount, and the total in the same unit."""

SAMPLE_RATE = 16_000
"""The sample rate of all analysis, in Hz."""


def ignore_progress(step: str, completed: float, total: float) -> None:
    """The no-op `ProgressCallback`."""


@dataclass(frozen=True, eq=False)
class Audio:
    """In-memory audio of shape (samples,) or (channels, samples), in the range -1 to 1."""

    samples: Floats
    rate: int

    def __post_init__(self) -> None:
        import numpy as np

        if np.ndim(self.rate):
            raise UsageError("Pass the samples first: Audio(samples, rate). SciPy returns them in the reverse order.")


@dataclass(frozen=True)
class TrackAlignment:
    """The measured difference between the clock of a track's recorder and the recording's."""

    has_bleed: bool = False
    """Whether it has sound in common with another track. Without any, nothing can be measured."""
    delay: float = 0.0
    """The seconds by which the track starts after its declared offset."""
    scale: float = 1.0
    """The seconds of the recording in one second of the file."""
    misaligned_spans: tuple[tuple[float, float], ...] = ()
    """The intervals of the file to which `delay` and `scale` may not apply."""


@dataclass(frozen=True)
class Track:
    """One file of a recording, which is declared to start `offset` seconds into the recording."""

    path: Path
    offset: float = 0.0
    alignment: TrackAlignment = TrackAlignment()

    @property
    def start(self) -> float:
        """The time of the file's first sample in the recording."""
        return self.offset + self.alignment.delay

    def to_recording_time(self, file_time: Times) -> Times:
        return self.start + file_time * self.alignment.scale

    def to_file_time(self, recording_time: Times) -> Times:
        return (recording_time - self.start) / self.alignment.scale


class AudioStream(Protocol):
    """Mono audio at `SAMPLE_RATE` that can be iterated any number of times."""

    def iter_blocks(self) -> Iterator[Floats]:
        """Yield consecutive blocks of samples, of any length, from the start."""


@dataclass(frozen=True, order=True)
class Turn:
    """An interval of one speaker's speech. Turns of different speakers may overlap."""

    start: float
    end: float
    speaker: str


@dataclass(frozen=True)
class SpeakerRange:
    """Inclusive bounds on the speaker count of a recording."""

    minimum: int
    maximum: int


@dataclass(frozen=True)
class Diarization:
    """The speaker turns of one recording."""

    turns: tuple[Turn, ...]
    seconds: float
    """The duration of the recording."""
    unsure: tuple[tuple[float, float], ...] = ()
    """Intervals whose speaker label is uncertain. They are excluded from audio, embeddings and voice measures."""
    channels: Mapping[str, int] = field(default_factory=dict)
    """The channel index of each speaker who has a dedicated microphone."""
    impurity: float | None = None
    """The estimated percentage of each speaker's speech that belongs to another speaker."""
    doubts: tuple[str, ...] = ()
    """Warning messages: reasons to review this recording."""
    phonation: tuple[tuple[float, float], ...] = ()
    """Intervals of sustained vowels or syllable repetition: voice, but not speech. Speaker embeddings omit them."""

    @staticmethod
    def build_turns(spans_by_speaker: Mapping[str, ArrayLike]) -> tuple[Turn, ...]:
        """Convert each speaker's spans to turns, sorted by time."""
        from tellapart.timeline import union

        turns = (
            Turn(start, end, speaker)
            for speaker, spans in spans_by_speaker.items()
            for start, end in union(spans).tolist()
        )
        return tuple(sorted(turns))

    @property
    def speakers(self) -> tuple[str, ...]:
        """The speaker labels, in order of first turn."""
        return tuple(dict.fromkeys(turn.speaker for turn in sorted(self.turns)))

    def spans(self, speaker: str) -> Spans:
        """Return all speech of `speaker`, as an array (n, 2) of start and end."""
        from tellapart.timeline import union

        return union([(turn.start, turn.end) for turn in self.turns if turn.speaker == speaker])

    def overlap(self) -> Spans:
        """Return the intervals in which two or more speakers are active."""
        from tellapart.timeline import find_overlap

        return find_overlap(*map(self.spans, self.speakers), min_count=2)

    def alone(self, speaker: str) -> Spans:
        """Return the speech of `speaker`, excluding overlapped and `unsure` intervals."""
        from tellapart.timeline import subtract, union

        return subtract(self.spans(speaker), union(self.overlap(), self.unsure))

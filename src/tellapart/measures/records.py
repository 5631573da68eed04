"""The configuration, inputs and results of the measures stage."""

import math
from dataclasses import dataclass

import msgspec

from tellapart.errors import UsageError
from tellapart.records import Floats, SpeechTask

MeasureValues = dict[str, int | float | str]
"""Maps a column name to its value, or to the reason why the value is missing."""

MEASURES_VERSION = 7
"""Part of the cache key. Increment it whenever the value of any measure changes."""
OLDEST_MEASURES_VERSION = 3
"""That of study format 1, which did not store it."""

DEFAULT_PAUSE_SECONDS = 0.25
"""Shorter silences are mostly stop closures, and count as speech."""

MAX_SPEECH_SECONDS = 300.0
"""Per speaker and section, for the voice measures."""
MAX_EGEMAPS_SECONDS = 60.0

UNVOICED_REASON = "too little voiced speech"
NO_PRAAT_REASON = "needs the praat extra"

UNASSIGNED_SPEAKER = ""
"""The key for a sustained vowel or syllable repetition that lies in nobody's turn."""

_MIN_PAUSE_SECONDS = 0.05
_MAX_PAUSE_SECONDS = 10.0


@dataclass(frozen=True)
class MeasureConfig:
    """The options that affect a measure's value."""

    shortest_pause: float = DEFAULT_PAUSE_SECONDS
    """Minimum duration of a pause, in seconds."""
    praat: bool = True
    egemaps: bool = False

    def __post_init__(self) -> None:
        if not _MIN_PAUSE_SECONDS <= self.shortest_pause <= _MAX_PAUSE_SECONDS:
            raise UsageError(
                f"shortest_pause must be in seconds, from {_MIN_PAUSE_SECONDS:g} to {_MAX_PAUSE_SECONDS:g},"
                f" got {self.shortest_pause:g}."
            )


@dataclass(frozen=True)
class MeasuredSection:
    """An interval of a recording, in seconds, that is measured separately. Sections with equal names are pooled."""

    name: str = ""
    start: float = 0.0
    end: float = math.inf
    task: SpeechTask | None = None
    """None is a conversation, unless the section contains only sustained vowels."""


@dataclass(frozen=True, eq=False)
class Segment:
    """An interval of one speaker's audio at 16 kHz, `start` seconds into the recording."""

    start: float
    samples: Floats


@dataclass(frozen=True)
class FloorTurn:
    """A conversational turn: one speaker's speech from its first to its last sound, pauses included."""

    speaker: str
    start: float
    end: float
    pauses: tuple[float, ...] = ()
    """The duration of each pause, in seconds."""
    backchannel: bool = False
    """True if it lies entirely within another speaker's turn."""
    latency: float | None = None
    """Seconds from the end of the previous turn; negative if the turns overlap."""
    interrupts: str | None = None
    """The interrupted speaker."""
    pause_starts: tuple[float, ...] = ()
    skipped_seconds: float = 0.0
    """The duration of sustained vowels between `start` and `end`, which are not part of the turn."""
    pitch_hz: float | None = None
    intensity_db: float | None = None
    articulation_rate: float | None = None

    @property
    def seconds(self) -> float:
        return self.end - self.start - self.skipped_seconds


class SectionMeasures(msgspec.Struct, frozen=True, omit_defaults=True, rename={"speakers": "voices"}):
    """The measures of each speaker in one section, and the turns from which the timing measures derive."""

    name: str
    speakers: dict[str, MeasureValues]
    turns: tuple[FloorTurn, ...] = ()
    task: SpeechTask = "conversation"
    is_embedded: bool = False
    """True for the sustained vowels that were detected within the speech of the section `name`."""
    version: int = OLDEST_MEASURES_VERSION

    @property
    def display_name(self) -> str:
        return f"{self.name} {self.task}".lstrip() if self.is_embedded else self.name

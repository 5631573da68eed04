"""Speaker diarization of one recording: the `Diarizer` interface and the warnings that a diarizer can report."""

from enum import StrEnum
from typing import Protocol

from tellapart.records import AudioStream, Diarization, SpeakerRange


class WarningCode(StrEnum):
    """A reason to review a diarization."""

    HIGH_IMPURITY = "high_impurity"
    SPLIT_SPEAKER = "split_speaker"
    EXTRA_SPEAKER = "extra_speaker"
    BACKGROUND_SPEECH = "background_speech"
    SINGLE_SPEAKER = "single_speaker"
    FAINT_SPEAKER = "faint_speaker"

    @property
    def message(self) -> str:
        """The text that represents this code in `Diarization.doubts`."""
        return _MESSAGES[self]


# Studies store these texts, so rewording one requires a migration.
_MESSAGES = {
    WarningCode.HIGH_IMPURITY: "the voices may hold much of someone else",
    WarningCode.SPLIT_SPEAKER: "two of the voices may be one person",
    WarningCode.EXTRA_SPEAKER: "a few seconds may be a further person's, and are left out of the audio",
    WarningCode.BACKGROUND_SPEECH: "a voice was taken for background, such as a television, and is left out",
    WarningCode.SINGLE_SPEAKER: "only one voice was found",
    WarningCode.FAINT_SPEAKER: "one voice is very faint, and may be background talk",
}


def has_warning(diarization: Diarization, code: WarningCode) -> bool:
    """Return whether `diarization` carries the warning `code`."""
    return code.message in diarization.doubts


class Diarizer(Protocol):
    """A frozen, picklable configuration that loads its models on first use."""

    @property
    def fingerprint(self) -> str:
        """A cache key that changes with the algorithm, its configuration and its weights."""

    def __call__(self, audio: AudioStream, speakers: SpeakerRange | None = None, *, threads: int = 1) -> Diarization:
        """Label speakers "1", "2", ... in order of first appearance. The result does not depend on `threads`."""

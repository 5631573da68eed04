"""Conversion and validation of the arguments that several public functions take.

Heavy modules are imported on first use, so that `run` can start its worker processes before loading them.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, get_args, runtime_checkable

from tellapart.errors import UsageError
from tellapart.parallel import resolve_thread_count
from tellapart.records import Audio, Diarization, Role, SpeakerRange, Track, Turn

if TYPE_CHECKING:
    from tellapart.audio.mixdown import Mixdown
    from tellapart.formats.spreadsheet import DataFrame, TableSource


@runtime_checkable
class PyannoteAnnotation(Protocol):
    def itertracks(self, yield_label: bool = ...) -> Iterable[Any]: ...


StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
Annotation = StrPath | Diarization | Sequence[Turn] | PyannoteAnnotation
"""The turns of one recording: an annotation file, or an object that holds them."""
Speakers = int | tuple[int, int] | list[int] | str
"""A speaker count or range, such as `2`, `(2, 4)` or `"2-4"`. `"auto"` estimates the count."""
Tiers = str | Sequence[str] | None
"""The name of each TextGrid or ELAN tier that holds speakers. None selects them automatically."""


def expand_path(path: StrPath) -> Path:
    """Return `path` with `~` expanded, as a shell would."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path.expanduser raises for a name such as ~visit.wav


def resolve_table_source(table: "StrPath | DataFrame") -> "TableSource":
    """Return the absolute path of a file, or a DataFrame unchanged."""
    return expand_path(table).absolute() if isinstance(table, str | os.PathLike) else table


def list_paths(paths: Paths) -> list[StrPath]:
    """Return one path or several as a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def validate_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raise `UsageError` unless `value`, given for the parameter `name`, is in `choices`."""
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, got {value!r}.")


def parse_roles(roles: str | Sequence[str]) -> tuple[Role, ...] | None:
    """Parse a list of roles, or a text with commas between them. Return None for "all"."""
    names = {name.strip().casefold() for name in (roles.split(",") if isinstance(roles, str) else roles)}
    if names == {"all"}:
        return None
    if not names or not names <= {*get_args(Role)}:
        raise UsageError(f"roles must be all, or a comma-separated list of {', '.join(get_args(Role))}, got {roles!r}.")
    return tuple(role for role in get_args(Role) if role in names)


def parse_speaker_range(speakers: Speakers | None) -> SpeakerRange | None:
    """Return the range that `speakers` specifies, or None if the count is to be estimated."""
    from tellapart.formats import cells

    if speakers is None or speakers == "auto":
        return None
    text = "-".join(map(str, speakers)) if isinstance(speakers, tuple | list) else str(speakers)
    try:
        return cells.parse_speaker_range(text)
    except ValueError as error:
        raise UsageError(f"{text!r} {error}.") from error


def open_audio(audio: StrPath | Audio) -> "Mixdown":
    """Return the mono stream of a file or of samples in memory."""
    from tellapart.audio.mixdown import Mixdown

    if isinstance(audio, Audio):
        return Mixdown(audio)
    if not isinstance(audio, str | os.PathLike):
        raise UsageError(f"audio must be a path or Audio(array, rate), got {type(audio).__name__}.")
    return Mixdown([Track(expand_path(audio))])


def log_damage(audio: "Mixdown") -> None:
    """Log a warning for the parts of `audio` that could not be decoded. Call it after reading the stream."""
    for description in audio.channels.describe_damage():
        logging.getLogger(__name__).warning("Check %r: %s.", Path(audio.channels.name).name, description)


@contextmanager
def limit_threads(jobs: int | None) -> Iterator[int]:
    """Yield the thread count for `jobs`. BLAS is limited to one thread, because its sums depend on the count."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield resolve_thread_count(jobs)


def load_diarization(
    annotation: Annotation,
    recording_name: str = "",
    *,
    encoding: str | None = None,
    tiers: Tiers = None,
    media: Path | None = None,
) -> Diarization:
    """Convert `annotation`, whose duration is its last turn's end. `recording_name` selects within an RTTM file."""
    from tellapart.formats.annotations import read_annotation

    if isinstance(annotation, Diarization):
        return annotation
    if isinstance(annotation, str | os.PathLike):
        path = expand_path(annotation)
        turns = read_annotation(path, recording_name or path.stem, encoding=encoding, tiers=tiers, media=media)
    elif isinstance(annotation, PyannoteAnnotation):
        tracks = annotation.itertracks(yield_label=True)
        turns = tuple(Turn(segment.start, segment.end, str(label)) for segment, _, label in tracks)
    else:
        turns = tuple(annotation) if isinstance(annotation, Iterable) else (annotation,)
    if not all(isinstance(turn, Turn) for turn in turns):
        raise UsageError(
            "Expected the Diarization that `diarize` returns, a list of Turn, an annotation's path or a pyannote "
            f"Annotation, got {type(annotation).__name__}."
        )
    return Diarization(tuple(sorted(turns)), max((turn.end for turn in turns), default=0.0))

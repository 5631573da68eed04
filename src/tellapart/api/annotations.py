"""Functions on annotations: scoring, saving, plotting and conversion."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tellapart.api.arguments import Annotation, StrPath, Tiers, expand_path, load_diarization
from tellapart.errors import InputError, TellapartError, UsageError
from tellapart.formats.annotations import (
    FORMATS_BY_SUFFIX,
    normalize_recording_name,
    read_annotations,
    write_annotation,
)
from tellapart.metrics import DiarizationErrors, compute_diarization_errors, sum_errors
from tellapart.records import Turn

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COLLAR_SECONDS = 60
_IGNORED_STEMS = ("readme", "notes", "license")

_TurnsByRecording = dict[str, tuple[str, Sequence[Turn]]]
"""Each recording's name and turns, by its normalised name."""


@dataclass(frozen=True)
class Score:
    """Errors with the collar, and without one."""

    errors: DiarizationErrors
    strict: DiarizationErrors


@dataclass(frozen=True)
class Scores:
    recordings: Mapping[str, Score]
    total: Score
    """Summed over the recordings' seconds."""
    failures: tuple[str, ...]
    """A message for each unreadable or conflicting file, and for each recording that the hypothesis lacks."""

    @property
    def der(self) -> float:
        """The total diarization error rate, in per cent."""
        return self.total.errors.der


def score(
    reference: Annotation,
    hypothesis: Annotation,
    *,
    collar: float = 0.25,
    tier: Tiers = None,
    encoding: str | None = None,
) -> Scores:
    """Compute the diarization error rate and its parts, ignoring `collar` seconds on each side of reference boundaries.

    Either argument may also be a directory of annotations or a study. Recordings are paired by name. One that the
    hypothesis lacks counts as missed speech, unless the hypothesis is a single recording. `tier` applies to the
    reference.
    """
    if not 0 <= collar <= _MAX_COLLAR_SECONDS:
        raise UsageError(f"collar must be from 0 to {_MAX_COLLAR_SECONDS} seconds, got {collar}.")
    failures: list[str] = []
    references = _load_recordings(reference, failures, encoding, tier)
    hypotheses = _load_recordings(hypothesis, failures, encoding, None, references)
    if len(references) == len(hypotheses) == 1 and not (_is_directory(reference) or _is_directory(hypothesis)):
        hypotheses = dict(zip(references, hypotheses.values(), strict=True))
    if not references.keys() & hypotheses.keys():
        raise InputError("\n".join([*failures, "No recording has the same name in the reference and the hypothesis."]))
    if len(hypotheses) == 1 and not _is_directory(hypothesis):
        references = {key: references[key] for key in hypotheses}
    scores = {}
    for key, (name, reference_turns) in references.items():
        if key not in hypotheses:
            failures.append(f"{name} is not in the hypothesis, and counts as missed speech.")
        turns = reference_turns, hypotheses[key][1] if key in hypotheses else ()
        scores[name] = Score(compute_diarization_errors(*turns, collar), compute_diarization_errors(*turns, 0))
    total = Score(
        sum_errors(result.errors for result in scores.values()), sum_errors(result.strict for result in scores.values())
    )
    return Scores(scores, total, tuple(failures))


def _is_directory(annotation: Annotation) -> bool:
    return isinstance(annotation, str | PathLike) and expand_path(annotation).is_dir()


def _load_recordings(
    annotation: Annotation, failures: list[str], encoding: str | None, tiers: Tiers, expected_keys: Container[str] = ()
) -> _TurnsByRecording:
    if not isinstance(annotation, str | PathLike):
        return {"": ("recording", load_diarization(annotation).turns)}
    if not _is_directory(annotation):
        return _read_recordings(expand_path(annotation), encoding, tiers, expected_keys)
    recordings: _TurnsByRecording = {}
    for path in _list_annotation_files(expand_path(annotation)):
        try:
            for key, (name, turns) in _read_recordings(path, encoding, tiers, expected_keys).items():
                if recordings.setdefault(key, (name, turns))[1] != turns:
                    failures.append(f"{path} conflicts with an earlier file on the turns of {name}, and is ignored.")
        except InputError as error:
            failures.append(str(error))
    return recordings


def _list_annotation_files(directory: Path) -> list[Path]:
    """Return one file per stem, preferring the formats that come first in `FORMATS_BY_SUFFIX`."""
    directory = directory / "rttm" if (directory / "rttm").is_dir() else directory
    paths = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".") and path.is_file()]
    paths_by_stem: dict[str, Path] = {}
    for suffix in FORMATS_BY_SUFFIX:
        for path in paths:
            if path.suffix.lower() == suffix and path.stem.casefold() not in _IGNORED_STEMS:
                paths_by_stem.setdefault(path.stem, path)
    if not paths_by_stem:
        raise UsageError(f"{directory} holds no annotations ({', '.join(FORMATS_BY_SUFFIX)}).")
    return sorted(paths_by_stem.values())


def _read_recordings(
    path: Path, encoding: str | None, tiers: Tiers, expected_keys: Container[str]
) -> _TurnsByRecording:
    """A single recording is named after the file, unless only the name in its RTTM lines is in `expected_keys`."""
    turns_by_name = read_annotations(path, encoding=encoding, tiers=tiers)
    if len(turns_by_name) == 1:
        [(name, turns)] = turns_by_name.items()
        if normalize_recording_name(path.stem) in expected_keys or normalize_recording_name(name) not in expected_keys:
            turns_by_name = {path.stem: turns}
    return {normalize_recording_name(name): (name, turns) for name, turns in turns_by_name.items()}


def save(diarization: Annotation, path: StrPath, *, audio: StrPath | None = None) -> None:
    """Write .rttm, .TextGrid, .eaf, .txt (Audacity) or .json. `audio` names the recording, and links it in ELAN."""
    media_path = expand_path(audio) if audio else None
    recording_name = media_path.stem if media_path else ""
    write_annotation(expand_path(path), load_diarization(diarization, recording_name), media_path)


def plot(diarization: Annotation, axes: "Axes | None" = None) -> "Axes":
    """Draw a timeline with one row per speaker and overlap shaded, on `axes` or in a new figure."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise TellapartError('plot requires matplotlib. In the clone, run: pip install ".[plot]"') from error
    diarization = load_diarization(diarization)
    speakers = diarization.speakers
    axes = axes or pyplot.subplots(figsize=(10, 0.9 + 0.45 * len(speakers)), layout="constrained")[1]
    for row, speaker in enumerate(speakers):
        bars = [(start, end - start) for start, end in diarization.spans(speaker)]
        axes.broken_barh(bars, (row - 0.35, 0.7), facecolor=f"C{row}")
    overlap_bars = [(start, end - start) for start, end in diarization.overlap()]
    axes.broken_barh(overlap_bars, (-0.5, len(speakers)), facecolor="0.8", zorder=0)
    axes.set_yticks(range(len(speakers)), speakers, parse_math=False)
    axes.set(
        xlim=(0, diarization.seconds or 1), ylim=(max(1, len(speakers)) - 0.5, -0.5), xlabel="seconds", ylabel="speaker"
    )
    return axes


def to_pyannote(diarization: Annotation, uri: str | None = None) -> Any:
    """Convert the turns to a `pyannote.core.Annotation`."""
    try:
        from pyannote import core
    except ImportError as error:
        raise TellapartError("to_pyannote requires pyannote.core: pip install pyannote.core") from error
    turns = load_diarization(diarization, uri or "").turns
    records = ((core.Segment(turn.start, turn.end), track, turn.speaker) for track, turn in enumerate(turns))
    return core.Annotation.from_records(records, uri=uri)

"""Read and write speaker turns in annotation formats. On reading, the format is detected from the content."""

from collections.abc import Sequence
from pathlib import Path

from tellapart.audio.limits import MAX_SPEAKER_COUNT
from tellapart.errors import InputError, UsageError
from tellapart.filesystem import write_text
from tellapart.formats import audacity, eaf, fields, rttm, textgrid, turns_json
from tellapart.formats.text import read_text
from tellapart.formats.tiers import extract_turns
from tellapart.records import AnnotationFormat, Diarization, Turn

FORMATS_BY_SUFFIX: dict[str, AnnotationFormat] = {
    ".rttm": "rttm",
    ".textgrid": "textgrid",
    ".eaf": "eaf",
    ".txt": "audacity",
    ".json": "json",
}

_MAX_FILE_MEGABYTES = 100  # three times a word-level annotation of 24 hours
_SUPPORTED_FORMATS = "Supported formats: RTTM, TextGrid saved as text, ELAN, Audacity labels and tellapart's JSON"


def format_annotation(
    diarization: Diarization,
    format: AnnotationFormat,
    recording: str,
    media: Path | None = None,
    output_directory: Path | None = None,
) -> str:
    """Return `diarization` as the text of a file in `format`. EAF links to `media`, relative to `output_directory`."""
    match format:
        case "rttm":
            return rttm.format_rttm(diarization.turns, recording)
        case "textgrid":
            return textgrid.format_textgrid(diarization.turns, diarization.seconds)
        case "eaf":
            return eaf.format_eaf(diarization.turns, media, output_directory)
        case "audacity":
            return audacity.format_labels(diarization.turns)
        case "json":
            return turns_json.format_json(diarization, recording)


def write_annotation(path: Path, turns: Diarization | Sequence[Turn], media: Path | None = None) -> None:
    """Write `turns` in the format given by the extension of `path`."""
    if (format := FORMATS_BY_SUFFIX.get(path.suffix.lower())) is None:
        raise UsageError(f"{path.name} has no annotation extension. Use one of {', '.join(FORMATS_BY_SUFFIX)}.")
    if not isinstance(turns, Diarization):
        turns = Diarization(tuple(turns), max((turn.end for turn in turns), default=0.0))
    write_text(path, format_annotation(turns, format, (media or path).stem, media, path.parent))


def _parse_annotations(text: str, tiers: Sequence[str], media: Path | None) -> dict[str, list[Turn]]:
    """Return the turns by recording name, which is empty in all formats but RTTM. Raise `ValueError` if invalid."""
    prefix = text.lstrip()[:100]
    if prefix.startswith("<"):
        return {"": extract_turns(eaf.parse_eaf(text, media), tiers)}
    if prefix.startswith(("{", "[")):
        return {"": turns_json.parse_json(text)}
    if "ooTextFile" in prefix:
        return {"": extract_turns(textgrid.parse_textgrid(text), tiers)}
    if rttm.LINE_START.search(text) or not any(fields.parse_lines(text, str)):
        return rttm.parse_rttm(text) or {"": []}
    try:
        return {"": audacity.parse_labels(text)}
    except ValueError as error:  # any unrecognized text arrives here
        raise ValueError(f"{error}. {_SUPPORTED_FORMATS}") from None


def _validate_turns(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    """Check the speaker labels, and return the distinct non-empty turns in time order."""
    label_by_key: dict[str, str] = {}
    for label in dict.fromkeys(turn.speaker for turn in turns):
        if (other := label_by_key.setdefault(fields.fold_label(label), label)) != label:
            raise ValueError(f"{other!r} and {label!r} may be one speaker or two; make them identical, or distinct")
    if len(label_by_key) > MAX_SPEAKER_COUNT:
        raise ValueError(
            f"it has {len(label_by_key):,} speakers in one recording, and the limit is {MAX_SPEAKER_COUNT}"
        )
    return tuple(sorted({turn for turn in turns if turn.end > turn.start}))


def read_annotations(
    path: Path, *, encoding: str | None = None, tiers: str | Sequence[str] | None = (), media: Path | None = None
) -> dict[str, tuple[Turn, ...]]:
    """Return the turns of each recording in the file, in time order.

    `encoding` applies to a file without a byte order mark. `tiers` selects the speaker tiers of a TextGrid or EAF file.
    `media` is the annotated file, if known.
    """
    tier_names = [tiers] if isinstance(tiers, str) else tiers or ()
    try:
        text = read_text(path, encoding, max_megabytes=_MAX_FILE_MEGABYTES, unicode_format="UTF-8 text")
        if not text.strip() and FORMATS_BY_SUFFIX.get(path.suffix.lower()) in ("textgrid", "eaf", "json"):
            raise ValueError("it is empty")  # in the other formats, an empty file means no speech
        annotations = _parse_annotations(text, tier_names, media)
        return {recording: _validate_turns(turns) for recording, turns in annotations.items()}
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} cannot be read as an annotation: {error}.") from error


def normalize_recording_name(recording: str) -> str:
    """Return a key that is equal for a recording's spellings in file names and RTTM lines."""
    return rttm.escape_field(fields.normalize_label(recording)).casefold()


def read_annotation(
    path: Path,
    recording: str = "",
    *,
    encoding: str | None = None,
    tiers: str | Sequence[str] | None = (),
    media: Path | None = None,
) -> tuple[Turn, ...]:
    """Return the file's turns in time order. `recording` selects from an RTTM file with several recordings."""
    annotations = read_annotations(path, encoding=encoding, tiers=tiers, media=media)
    key = normalize_recording_name(recording)
    matches = [
        turns for name, turns in annotations.items() if len(annotations) == 1 or normalize_recording_name(name) == key
    ]
    if not matches:
        examples = ", ".join(list(annotations)[:3])
        raise InputError(f"{path} contains several recordings, such as {examples}, and none is named {recording!r}.")
    return tuple(sorted(turn for turns in matches for turn in turns))

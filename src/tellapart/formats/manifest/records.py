"""The parsed manifest, and the matching of its file names to paths."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, TypeVar

from tellapart import timeline
from tellapart.errors import UsageError
from tellapart.formats.cells import normalize_text
from tellapart.records import Role, SpeakerRange, SpeechTask

RowKey = TypeVar("RowKey", bound=Hashable)


@dataclass(frozen=True)
class ManifestFile:
    """A file name as written in the manifest."""

    name: str
    part: int = 1
    """Parts are consecutive, in numerical order. Files with the same part are simultaneous tracks."""
    offset: float | None = None
    """Seconds from the start of its part, or None if the manifest gives none."""


@dataclass(frozen=True)
class ManifestSection:
    """An interval of a recording that is measured separately."""

    name: str = ""
    start: float = 0.0
    end: float | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    """The pass-through columns of the section's row."""
    task: SpeechTask | None = None


@dataclass(frozen=True)
class ManifestEntry:
    """The manifest's rows for one recording."""

    files: tuple[ManifestFile, ...]
    name: str | None = None
    """Set only if the manifest has both a `recording` and a `file` column."""
    doctor: str | None = None
    patient: str | None = None
    visit: str | None = None
    date: str | None = None
    """In ISO 8601 if the cell held a complete date."""
    speakers: SpeakerRange | None = None
    sections: tuple[ManifestSection, ...] = ()
    """Empty if the whole recording is included."""
    values: Mapping[str, str] = field(default_factory=dict)
    """The pass-through columns, which are copied to the study's tables. Empty where the recording's rows differ."""
    index: int = 0
    """The 0-based position of the recording in the manifest."""
    task: SpeechTask | None = None
    """None if it is not given, or if the sections have different tasks."""
    role: Role | None = None
    """The role of the only speaker."""
    first_speaker: Role | None = None
    """The role of the speaker who opens the recording."""

    @property
    def parts_with_zero_offset(self) -> list[int]:
        """The parts whose tracks are declared to start together."""
        return sorted({file.part for file in self.files if file.offset == 0})

    @property
    def excluded_spans(self) -> tuple[tuple[float, float], ...]:
        """The intervals outside all sections. The last may end at infinity."""
        included = [(section.start, section.end or math.inf) for section in self.sections]
        return timeline.to_tuples(timeline.subtract([(0, math.inf)], included)) if included else ()


class FileMatch(NamedTuple):
    entry: ManifestEntry
    file: ManifestFile


_PathIndex = Mapping[tuple[str, ...], Sequence[tuple[str, FileMatch]]]
"""From trailing path components to the matching files, each with its case-folded base name."""


@dataclass(frozen=True)
class Manifest:
    entries: tuple[ManifestEntry, ...] = ()

    def to_json(self) -> str:
        """Return the JSON that a study stores. Its keys are part of the study format."""
        return json.dumps({"columns": [], "entries": list(map(_encode_entry, self.entries))})

    @classmethod
    def from_json(cls, text: str) -> "Manifest":
        return cls(tuple(map(_decode_entry, json.loads(text)["entries"])))

    def match_paths(self, paths: Iterable[Path]) -> dict[Path, FileMatch]:
        """Return the entry and file for each path. A name may omit directories and differ in case or extension."""
        index = self._build_index()
        matches = {path: match for path in paths if (match := _find_match(index, path))}
        paths_by_file = defaultdict(list)
        for path, match in matches.items():
            paths_by_file[match.file].append(path)
        for file, file_paths in paths_by_file.items():
            if other := next((path for path in file_paths if path.parent != file_paths[0].parent), None):
                raise UsageError(
                    f"The manifest's {file.name} may be {file_paths[0]} or {other}. Put the directory before the name."
                )
            # On a case-sensitive file system, aB3x.wav and Ab3X.wav are different recordings.
            stem = _strip_extension(_split_path(file.name)[-1])
            inexact = [path for path in file_paths if _strip_extension(normalize_text(path.name)) != stem]
            if len(inexact) < len(file_paths):
                for path in inexact:
                    del matches[path]
        return matches

    def _build_index(self) -> _PathIndex:
        index = defaultdict(list)
        for entry in self.entries:
            for file in entry.files:
                *directories, base_name = _split_path(file.name.casefold())
                # An absolute path may come from another machine, so only its last directory has to match.
                min_depth = min(len(directories), 1) if PureWindowsPath(file.name).root else len(directories)
                for depth in range(min_depth, len(directories) + 1):
                    for name in {base_name, _strip_extension(base_name)}:
                        index[*directories[len(directories) - depth :], name].append(
                            (base_name, FileMatch(entry, file))
                        )
        return index


def _encode_file(file: ManifestFile) -> dict[str, Any]:
    """Stored studies have 0 for a missing offset, so an explicit 0 needs a key of its own."""
    stored = {"name": file.name, "part": file.part, "offset": file.offset or 0.0}
    return stored | {"has_offset": True} if file.offset == 0 else stored


def _decode_file(stored: Mapping[str, Any]) -> ManifestFile:
    return ManifestFile(stored["name"], stored["part"], stored["offset"] or (0.0 if "has_offset" in stored else None))


def _encode_entry(entry: ManifestEntry) -> dict[str, Any]:
    sections = [
        {"name": item.name, "start": item.start, "end": item.end, "values": dict(item.values), "task": item.task}
        for item in entry.sections
    ]
    return {
        "files": list(map(_encode_file, entry.files)),
        "name": entry.name,
        "doctor": entry.doctor,
        "patient": entry.patient,
        "visit": entry.visit,
        "date": entry.date,
        "speakers": entry.speakers and {"fewest": entry.speakers.minimum, "most": entry.speakers.maximum},
        "sections": sections,
        "values": dict(entry.values),
        "task": entry.task,
        "role": entry.role,
        "first_speaker": entry.first_speaker,
        "position": entry.index,
    }


def _decode_entry(stored: Mapping[str, Any]) -> ManifestEntry:
    """Study format 1 has no `task`, `role` or `first_speaker`."""
    return ManifestEntry(
        files=tuple(map(_decode_file, stored["files"])),
        name=stored["name"],
        doctor=stored["doctor"],
        patient=stored["patient"],
        visit=stored["visit"],
        date=stored["date"],
        speakers=stored["speakers"] and SpeakerRange(stored["speakers"]["fewest"], stored["speakers"]["most"]),
        sections=tuple(
            ManifestSection(item["name"], item["start"], item["end"], item["values"], item.get("task"))
            for item in stored["sections"]
        ),
        values=stored["values"],
        index=stored["position"],
        task=stored.get("task"),
        role=stored.get("role"),
        first_speaker=stored.get("first_speaker"),
    )


def _split_path(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", normalize_text(name)) if part not in ("", ".", "..")] or [""]


def _strip_extension(name: str) -> str:
    """An extension contains a letter, unlike the end of `visit.2`."""
    return re.sub(r"\.(?=\d*[a-zA-Z])\w{2,4}$", "", name)


def _find_match(index: _PathIndex, path: Path) -> FileMatch | None:
    """Return the file that shares the most directories with `path`, then the one with the closest base name."""
    *directories, base_name = _split_path(str(path.absolute()).casefold())
    stem = _strip_extension(base_name)
    for start in range(len(directories) + 1):
        candidates = [pair for name in {base_name, stem} for pair in index.get((*directories[start:], name), ())]
        matches = (
            [match for name, match in candidates if name == base_name]
            or [match for name, match in candidates if name == stem]
            or [match for name, match in candidates if _strip_extension(name) == stem]
        )
        if rival := next((match for match in matches if match.entry is not matches[0].entry), None):
            raise UsageError(
                f"The manifest's {matches[0].file.name} and {rival.file.name} both match {path}. Keep one of them."
            )
        if matches:
            return matches[0]
    return None


def merge_row_order(previous_keys: Sequence[RowKey], current_keys: Sequence[RowKey]) -> list[RowKey]:
    """Return the order of all rows after a further manifest, whose rows are `current_keys`.

    Rows that it repeats take each other's positions, in its order. A new row goes before the next repeated row of the
    manifest, or at the end if none follows.
    """
    previous, current = set(previous_keys), set(current_keys)
    remaining = iter(dict.fromkeys(current_keys))
    merged = []
    for key in dict.fromkeys(previous_keys):
        if key not in current:
            merged.append(key)
            continue
        for current_key in remaining:
            merged.append(current_key)
            if current_key in previous:
                break
    return [*merged, *remaining]

"""Source files: discovery, content hashes and the recording names derived from their paths."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

import msgspec

from tellapart.errors import InputError
from tellapart.filesystem import compute_sha256

DATABASE_FILENAME = "study.db"
DATASET_MARKER_FILENAME = ".tellapart-dataset"
FILE_MANAGER_FILENAMES = {".DS_Store", "desktop.ini", "Thumbs.db"}

_SYSTEM_DIRECTORY_NAMES = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
_UNSAFE_CHARACTERS = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]|^[. ]|[. ]$')
_RESERVED_NAMES = re.compile(r"^(con|prn|aux|nul|conin\$|conout\$|com[\d¹²³]|lpt[\d¹²³])(?= *(\.|$))", re.IGNORECASE)
_MAX_NAME_LENGTH = 80  # keeps output paths within the 260 characters of Windows
_MAX_NAME_BYTES = 200  # leaves room for an extension within the 255-byte limit of most file systems


class SourceFile(msgspec.Struct, frozen=True):
    """One file of a recording, as it was when last hashed."""

    path: Path | None
    """None after a person in the recording has been erased."""
    digest: str = ""
    """The SHA-256 of the content; empty if the file was unreadable."""
    size: int = 0
    mtime_ns: int = 0
    seconds: float = 0.0
    """The duration that the header declares, used for scheduling."""
    part: int = 1
    """Parts are consecutive. The files of one part are simultaneous tracks."""
    offset: float = 0.0
    """Seconds from the start of the part."""

    def is_unmodified(self) -> bool:
        """Return whether the file still has the stored `size` and `mtime_ns`."""
        try:
            stat = self.path.stat() if self.path else None
        except OSError:
            return False
        return stat is not None and (stat.st_size, stat.st_mtime_ns) == (self.size, self.mtime_ns)

    def is_available(self) -> bool:
        """Return whether `path` still has the content `digest`. Only a modified file is hashed."""
        try:
            return self.is_unmodified() or (self.path is not None and hash_file(self.path).digest == self.digest)
        except InputError:
            return False


@dataclass(frozen=True)
class DiscoveredFiles:
    paths: list[Path]
    """Absolute and unique, in input order, and sorted by name within a directory."""
    failures: list[str]
    """One message per missing input or unreadable directory."""


def hash_file(path: Path) -> SourceFile:
    """Return the digest, size and modification time of `path`. Raise `InputError` if it is unreadable."""
    try:
        stat = path.stat()
        digest = _compute_cached_digest(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    return SourceFile(path, digest, stat.st_size, stat.st_mtime_ns)


@lru_cache(maxsize=1 << 14)
def _compute_cached_digest(path: Path, *stat_fields: int) -> str:
    """Cache by `stat_fields`, because one command checks each modified source several times."""
    return compute_sha256(path)


def to_absolute_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` and remove `..`, but keep symbolic links, whose names are the ones that the user knows."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111  Path.expanduser raises on "~x.mp3"


def is_study_directory(directory: Path) -> bool:
    return (directory / DATABASE_FILENAME).is_file()


def find_recordings(inputs: Iterable[str | os.PathLike[str]]) -> DiscoveredFiles:
    """List the files in `inputs`, whatever their extension, and the audio files under its directories."""
    paths: list[Path] = []
    failures: list[str] = []
    visited_directories: set[Path] = set()
    for path in map(to_absolute_path, inputs):
        if path.is_dir():
            paths += _walk_directory(path, visited_directories, failures)
        elif not path.is_file():
            failures.append(f"There is no file or directory {path}.")
        elif not path.name.startswith("._"):
            paths.append(path)
    return DiscoveredFiles(list(dict.fromkeys(paths)), failures)


def _walk_directory(directory: Path, visited_directories: set[Path], failures: list[str]) -> Iterator[Path]:
    """Yield audio files recursively, skipping hidden entries, system directories, studies and exported datasets."""
    from tellapart.audio.container import AUDIO_SUFFIXES  # imports the decoder

    if (resolved_directory := directory.resolve()) in visited_directories:
        return
    visited_directories.add(resolved_directory)
    try:
        is_output = is_study_directory(directory) or (directory / DATASET_MARKER_FILENAME).is_file()
        children = [] if is_output else sorted(directory.iterdir(), key=lambda path: path.name)
    except OSError as error:
        failures.append(f"The directory {directory} cannot be read: {error.strerror}.")
        return
    for path in children:
        if path.name.startswith(".") or path.name in _SYSTEM_DIRECTORY_NAMES:
            continue
        if path.is_dir():
            yield from _walk_directory(path, visited_directories, failures)
        elif path.suffix.lower() in AUDIO_SUFFIXES and (path.is_file() or not path.exists()):
            yield path


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that collide on Windows, on macOS or in an RTTM field."""
    return "_".join(unicodedata.normalize("NFC", name).casefold().split())


def is_same_name(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and normalize_name(first) == normalize_name(second)


def contains_name(name: str | None, names: Iterable[str | None]) -> bool:
    return any(is_same_name(name, other_name) for other_name in names)


def assign_recording_names(requests: Sequence[tuple[Path, str | None]], used_names: Iterable[str]) -> list[str]:
    """Return a unique, portable file name for each (path, requested name) in `requests`.

    The requested name, or else the stem, is preferred. Parent directories or the extension resolve a collision.
    """
    used_keys = set(map(normalize_name, used_names))
    candidate_lists = [_list_candidate_names(path, requested_name) for path, requested_name in requests]
    counts = Counter((rank, normalize_name(name)) for names in candidate_lists for rank, name in enumerate(names))
    preferred_keys = {normalize_name(candidates[0]) for candidates in candidate_lists}
    assigned_names = []
    for candidates in candidate_lists:
        unique_names = [name for rank, name in enumerate(candidates) if counts[rank, normalize_name(name)] == 1]
        for name in chain(unique_names, (f"{candidates[0]}_{number}" for number in count(1))):
            key = normalize_name(name)
            if key not in used_keys and (name == candidates[0] or key not in preferred_keys):
                assigned_names.append(name)
                used_keys.add(key)
                break
    return assigned_names


def _list_candidate_names(path: Path, requested_name: str | None) -> list[str]:
    stem, parent, extension = requested_name or path.stem, path.parent.name, path.suffix[1:]
    components = [(stem,), (parent, stem), (path.parent.parent.name, parent, stem), (stem, extension)]
    return [_sanitize_name("_".join(parts)) for parts in (*components, (parent, stem, extension))]


def _sanitize_name(text: str) -> str:
    truncated = _UNSAFE_CHARACTERS.sub("_", text)[:_MAX_NAME_LENGTH].encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return _RESERVED_NAMES.sub(r"\1_", _UNSAFE_CHARACTERS.sub("_", truncated)) or "_"

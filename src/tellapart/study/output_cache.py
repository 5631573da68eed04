"""A content-addressed cache of the study's output files.

A file is written in the staging directory under its cache key, moved to the work directory once it is complete, and
then renamed to its output path. The repository maps output paths to cache keys.

A mapping is saved before its file arrives and deleted after the file has left, so it stays valid
wherever a process is killed.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from tellapart.errors import TellapartError
from tellapart.filesystem import PARTIAL_SUFFIX
from tellapart.study.repository import WORK_DIRECTORY_NAME, StudyRepository

_RESERVED_BYTES = 20 << 20  # for the database and the tables


def restrict_permissions(path: Path) -> None:
    """Make the file at `path` accessible to its owner only."""
    with suppress(OSError):  # SMB and GVFS mounts have no modes, and raise EPERM or EOPNOTSUPP
        path.chmod(0o600)


def require_disk_space(directory: Path, required_bytes: float) -> None:
    """Raise `TellapartError` unless the file system of `directory` has room for `required_bytes`."""
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < required_bytes + _RESERVED_BYTES:
        raise TellapartError(
            f"The output disk has {free_bytes / 1e6:,.0f} MB free, and the remaining audio requires "
            f"{(required_bytes + _RESERVED_BYTES) / 1e6:,.0f} MB. Free disk space or request less --audio, then rerun."
        )


def commit_file(staged_path: Path) -> None:
    """Move a file, if it exists, from the staging directory to the work directory.

    It is flushed first, so that a power failure cannot leave a truncated file under a valid key.
    """
    with suppress(FileNotFoundError):
        with staged_path.open("r+b") as file:
            os.fsync(file.fileno())
        staged_path.replace(staged_path.parent.parent / staged_path.name)


def _is_file(directory: Path, name: str) -> bool:
    """It runs several times for every output file, so it builds no `Path`."""
    return os.path.isfile(f"{directory}/{name}")  # noqa: PTH113


class OutputCache:
    """The output files of `study`, by cache key."""

    def __init__(self, study: StudyRepository) -> None:
        self._study = study
        self.work_directory = study.directory / WORK_DIRECTORY_NAME
        self.staging_directory = study.staging_directory
        for directory in (self.work_directory, self.staging_directory):
            directory.mkdir(0o700, exist_ok=True)
        self._paths_by_key: dict[str, str] = study.get_output_paths()

    def find_file(self, cache_key: str) -> Path | None:
        """Return the current path of the file with `cache_key`, or None if there is no such file."""
        if (path := self._paths_by_key.get(cache_key)) and _is_file(self._study.directory, path):
            return self._study.directory / path
        return self.work_directory / cache_key if _is_file(self.work_directory, cache_key) else None

    def assign_paths(self, paths_by_key: Mapping[str, str]) -> None:
        """Set each cache key's path within the study. Files at any other path return to the work directory."""
        directory = self._study.directory
        removed = {key: path for key, path in self._paths_by_key.items() if paths_by_key.get(key) != path}
        added = {key: path for key, path in paths_by_key.items() if self._paths_by_key.get(key) != path}
        for cache_key, path in removed.items():
            with suppress(FileNotFoundError):
                (directory / path).replace(self.work_directory / cache_key)
            with suppress(OSError):  # rmdir fails at the first directory that is not empty
                for parent in Path(path).parents[:-1]:
                    (directory / parent).rmdir()
        for path in added.values():
            if (directory / path).exists():  # an untracked file must not be taken for the cached one
                (directory / path).unlink()
        with self._study.transaction():
            self._study.update_output_paths(list(removed.values()), added)
        self._paths_by_key = dict(paths_by_key)

    def publish_file(self, cache_key: str) -> None:
        """Move the file with `cache_key` from the work directory to its assigned path, if it has one."""
        if not _is_file(self.work_directory, cache_key):
            return
        work_path = self.work_directory / cache_key
        if cache_key in self._paths_by_key and self.find_file(cache_key) == work_path:
            path = Path(self._paths_by_key[cache_key])
            for parent in reversed(path.parents[:-1]):
                (self._study.directory / parent).mkdir(0o700, exist_ok=True)
            restrict_permissions(work_path)
            work_path.replace(self._study.directory / path)

    def flush_file(self, cache_key: str) -> None:
        """Add the staging directory's file with `cache_key` to the cache."""
        commit_file(self.staging_directory / cache_key)

    def remove_stale_files(self, retained_keys: Collection[str]) -> None:
        """Delete unpublished files other than `retained_keys`, and the partial files of killed processes."""
        for path in [*self.work_directory.iterdir(), *self._study.directory.glob(f".*{PARTIAL_SUFFIX}")]:
            if path.is_dir():  # such as the @eaDir that a file server adds
                if path != self.staging_directory:
                    shutil.rmtree(path)
            elif path.name not in retained_keys or self.find_file(path.name) != path:
                path.unlink(missing_ok=True)

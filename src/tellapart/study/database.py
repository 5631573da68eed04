"""Open study.db: format checks, creation, migration, and the lock that admits one writer."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tellapart.errors import TellapartError, UsageError
from tellapart.study.sources import DATABASE_FILENAME, FILE_MANAGER_FILENAMES, is_study_directory

FORMAT_VERSION = 2

_APPLICATION_ID = int.from_bytes(b"TlAp")
_LOCK_FILENAME = ".lock"
INTERNAL_FILENAMES = {_LOCK_FILENAME, DATABASE_FILENAME, f"{DATABASE_FILENAME}-journal", *FILE_MANAGER_FILENAMES}
_BUSY_TIMEOUT_SECONDS = 60  # for another connection to finish one transaction


class ConflictError(UsageError):
    """Another process is changing the study, or has changed it since the caller read it."""


@contextmanager
def connect_reader(directory: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection with an open read transaction, which is a consistent snapshot.

    A study of an earlier format is migrated in memory, and its file is left unchanged.
    """
    _require_study(directory)
    with _connect(directory) as connection:
        connection.execute("BEGIN")
        if (version := _read_format_version(connection, directory)) == FORMAT_VERSION:
            yield connection
            return
        with closing(sqlite3.connect(":memory:")) as copy:
            connection.backup(copy)
            _upgrade_schema(copy, version)
            yield copy


@contextmanager
def connect_writer(directory: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    """Yield a connection under the writer lock. With `create`, an empty or absent `directory` becomes a study."""
    if not create:
        _require_study(directory)
    elif is_unused_directory(directory):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(OSError):  # some network drives have no modes
            directory.chmod(0o700)
        (directory / DATABASE_FILENAME).touch(0o600)
    with _acquire_lock(directory), _connect(directory) as connection:
        if (version := _read_format_version(connection, directory)) < FORMAT_VERSION:
            _upgrade_schema(connection, version)
        try:
            yield connection
        except OSError as error:
            raise TellapartError(f"{describe_write_error(error, directory)}, then run again to finish.") from error


def describe_write_error(error: OSError, directory: Path) -> str:
    """Return the path, cause and remedy of a failed write, without a final period."""
    remedy = "Close any program that has it open" if isinstance(error, PermissionError) else "Check the disk"
    return f"{error.filename or directory} could not be written: {error.strerror or error}. {remedy}"


def is_unused_directory(directory: Path) -> bool:
    """Return whether `directory` is not yet a study. Raise `UsageError` if it holds unrelated files."""
    if _has_schema(directory):
        return False
    if directory.exists() and (not directory.is_dir() or {p.name for p in directory.iterdir()} - INTERNAL_FILENAMES):
        raise UsageError(f"{directory} holds other files and is not a study. Give --out a new or empty directory.")
    return True


def _has_schema(directory: Path) -> bool:
    if not is_study_directory(directory):
        return False
    with _connect(directory) as connection:
        return bool(_read_format_version(connection, directory))


def _require_study(directory: Path) -> None:
    if not _has_schema(directory):
        raise UsageError(f"{directory} is not a study. Create one with: tellapart run RECORDINGS --out STUDY")


def _upgrade_schema(connection: sqlite3.Connection, version: int) -> None:
    """Atomically bring a database of format `version`, or an empty one if it is 0, to `FORMAT_VERSION`."""
    script = Path(__file__).with_name("schema.sql").read_text("utf-8")
    script += f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
    if version:
        from tellapart.study.migrations import migrate_format_1

        migrate_format_1(connection, script)
    else:
        connection.executescript(f"BEGIN; {script} COMMIT;")


def _read_format_version(connection: sqlite3.Connection, directory: Path) -> int:
    """Return 0 for a database without tables. Raise `UsageError` for a foreign or newer database."""
    query = "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_master)"
    application_id, version, table_count = connection.execute(query).fetchone()
    if table_count and application_id != _APPLICATION_ID:
        raise UsageError(f"{directory / DATABASE_FILENAME} was not created by tellapart. Choose another directory.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{directory} has study format {version}, which is newer than the supported format {FORMAT_VERSION}. "
            "Upgrade tellapart."
        )
    return int(version) if table_count else 0


@contextmanager
def _connect(directory: Path) -> Iterator[sqlite3.Connection]:
    path = directory / DATABASE_FILENAME
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("PRAGMA temp_store = MEMORY")  # keeps embeddings out of the temporary directory
            yield connection
    except sqlite3.DatabaseError as error:
        raise TellapartError(f"{path} cannot be used: {error}. Check the disk, then run again.") from error


@contextmanager
def _acquire_lock(directory: Path) -> Iterator[None]:
    import filelock  # slow to import, and readers do not need it

    if not (path := directory / _LOCK_FILENAME).exists():
        path.touch(0o600)  # filelock's own `mode` calls chmod, which some network drives reject
    try:
        # The fallback for a file system without flock takes the existing file for a held lock.
        lock = filelock.FileLock(path, fallback_to_soft=False).acquire(blocking=False)
    except filelock.Timeout:
        message = f"{directory} is busy: another tellapart process is changing it. Retry when that process ends."
        raise ConflictError(message) from None
    except OSError as error:
        remedy = "Keep the study on a writable disk that supports file locks"
        raise TellapartError(f"{directory} cannot be locked: {error.strerror}. {remedy}.") from error
    with lock:
        yield

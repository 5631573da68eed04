"""Atomic file writes and file hashing."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tellapart.errors import UsageError

PARTIAL_SUFFIX = ".partial"
"""The suffix of a temporary file or directory that is being written, or that a killed process left behind."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` on success.

    Close the file within the block: Windows cannot rename an open file.
    """
    try:
        if path.parent.suffix != PARTIAL_SUFFIX:  # once a temporary directory is deleted, writes into it must fail
            path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise UsageError(f"{error.filename} is a file, but a directory is required. Choose another path.") from error
    temporary_path = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if str(error.filename) != str(temporary_path):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # report the path that the user knows
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    """Write `text` atomically, without newline translation, so that the bytes are the same on every platform."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode(encoding, "backslashreplace"))


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of the file's content as a hexadecimal string."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

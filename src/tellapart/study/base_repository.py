"""The connection, transactions and query cache of a study's database, and the SQL for its state and settings."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tellapart.study.config import StudyOptions
from tellapart.study.row_encoding import decode_path, encode_json

Value = TypeVar("Value")


class BaseRepository:
    """The first base class of `StudyRepository`. Call the methods that write inside `with study.transaction():`."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self.directory = directory
        self._connection = connection
        self._execute = connection.execute
        self._cache: dict[str, Any] = {}
        self._stale_keys: set[str] = set()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit on success, and roll back on an exception."""
        try:
            with self._connection:
                yield
        except BaseException:
            self._cache.clear()
            raise

    def _get_cached(self, name: str, load_value: Callable[[], Value]) -> Value:
        """Memoize a query. No other connection's write is visible to a reader, or possible beside the writer."""
        if name not in self._cache:
            self._cache[name] = load_value()
        value: Value = self._cache[name]
        return value

    def _insert_rows(self, table: str, rows: Iterable[Sequence[object]], conflict: str = "ABORT") -> None:
        if row_list := list(rows):
            placeholders = ", ".join("?" * len(row_list[0]))
            self._connection.executemany(f"INSERT OR {conflict} INTO {table} VALUES ({placeholders})", row_list)

    def _replace_rows(self, table: str, key: str, rows: Iterable[Sequence[object]]) -> None:
        """Replace the rows of recording `key` in `table`. `rows` omit the first column, which is `key`."""
        self._execute(f"DELETE FROM {table} WHERE recording = ?", (key,))
        self._insert_rows(table, ((key, *row) for row in rows))

    # State and settings

    def _get_state(self, column: str) -> Any:
        return self._execute(f"SELECT {column} FROM state").fetchone()[0]

    def _set_state(self, **values: object) -> None:
        for column, value in values.items():
            self._execute(f"UPDATE state SET {column} = ? WHERE {column} IS NOT ?", (value, value))

    def get_revision(self) -> int:
        """Return a counter that increases with every change to the decisions or the identities."""
        return int(self._get_state("revision"))

    def increment_revision(self) -> None:
        self._execute("UPDATE state SET revision = revision + 1")

    def has_pending_work(self) -> bool:
        """Return whether a stored change has not reached every output yet."""
        return bool(self._get_state("has_pending_work"))

    def mark_pending_work(self) -> None:
        self._set_state(has_pending_work=True)

    def clear_pending_work(self) -> None:
        self._set_state(has_pending_work=False, pending_decision=None)

    def get_setting(self, name: str, value_type: type[Value]) -> Value | None:
        row = self._execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0], type=value_type, dec_hook=decode_path) if row else None

    def save_setting(self, name: str, value: object) -> None:
        query = (
            "INSERT INTO settings VALUES (:name, :text) "
            "ON CONFLICT (name) DO UPDATE SET value = :text WHERE value != :text"
        )
        self._execute(query, {"name": name, "text": encode_json(value)})

    def get_options(self) -> StudyOptions:
        return self.get_setting("options", StudyOptions) or StudyOptions()

    def save_options(self, options: StudyOptions) -> None:
        if options != self.get_setting("options", StudyOptions):
            self.save_setting("options", options)
            self.mark_pending_work()
            self._cache.clear()

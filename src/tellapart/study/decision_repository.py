"""The SQL for the log of the decisions of a study's users."""

import getpass
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from tellapart.study.base_repository import BaseRepository
from tellapart.study.corrections import Action, Correction, get_recording_keys, is_expired
from tellapart.study.row_encoding import (
    ACTION_DECODER,
    encode_json,
)


class DecisionRepository(BaseRepository):
    def list_corrections(self) -> list[Correction]:
        """Return the corrections that have not been revoked, oldest first."""
        return list(self._get_cached("corrections", self._load_corrections))

    def _load_corrections(self) -> list[Correction]:
        actions = defaultdict(list)
        query = "SELECT decision, body FROM decision_actions WHERE decision NOT IN (SELECT decision FROM revocations)"
        for number, body in self._execute(f"{query} ORDER BY decision, position"):
            actions[number].append(ACTION_DECODER.decode(body))
        rows = self._execute("SELECT number, description, author, created_at FROM decisions ORDER BY number")
        return [Correction(number, tuple(actions[number]), *fields) for number, *fields in rows if number in actions]

    def list_actions(self) -> list[Action]:
        """Return the actions in force, oldest first: neither revoked nor outdated by a new analysis."""
        return list(self._get_cached("actions", self._load_actions))

    def _load_actions(self) -> list[Action]:
        query = "SELECT cache_key FROM analyses JOIN recordings ON key = recording"
        query += " WHERE analysis_speaker_count = speaker_count AND key = ?"

        def get_analysis_key(action: Action) -> str:
            row = self._execute(query, (getattr(action, "recording", None),)).fetchone()
            return str(row[0]) if row else ""

        actions = (action for correction in self.list_corrections() for action in correction.actions)
        return [action for action in actions if not is_expired(action, get_analysis_key(action))]

    def append_correction(self, actions: Sequence[Action], description: str = "") -> int:
        """Log `actions` as one decision, and return its number."""
        query = "INSERT INTO decisions (created_at, author, description) VALUES (?, ?, ?)"
        number = self._execute(query, (get_timestamp(), get_author(), description)).lastrowid or 0
        self._insert_rows("decision_actions", ((number, *row) for row in enumerate(map(encode_json, actions))))
        self._register_decision(actions, number)
        return number

    def _register_decision(self, actions: Sequence[Action], pending_decision: int | None) -> None:
        self._cache.pop("corrections", None)
        self._cache.pop("actions", None)
        self._stale_keys.update(*map(get_recording_keys, actions))
        self._set_state(has_pending_work=True, pending_decision=pending_decision)
        self.increment_revision()


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def get_author() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""

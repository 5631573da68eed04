"""The SQL that logs an erasure, redacts the decision log and recognizes erased identifiers."""

import hashlib
import os
import secrets
from collections.abc import Callable

from tellapart.study.corrections import Action
from tellapart.study.decision_repository import DecisionRepository, get_author, get_timestamp
from tellapart.study.row_encoding import ACTION_DECODER


class ErasureRepository(DecisionRepository):
    def append_erasure(self, recording_count: int) -> None:
        """Log an erasure, which allows `redact_decisions` until the next `compact`."""
        self._insert_rows("erasures", [(None, get_timestamp(), get_author(), recording_count)])
        salt = self._get_state("salt") or secrets.token_bytes(16)
        self._set_state(has_pending_erasure=True, has_pending_work=True, identity_cache_key="", salt=salt)
        self.increment_revision()

    def redact_decisions(self, is_erased: Callable[[Action], bool], redact_text: Callable[[str], str]) -> None:
        """Delete the actions for which `is_erased` holds and rewrite the descriptions, in revoked decisions too."""
        for number, position, body in self._execute("SELECT * FROM decision_actions").fetchall():
            if is_erased(ACTION_DECODER.decode(body)):
                self._execute("DELETE FROM decision_actions WHERE decision = ? AND position = ?", (number, position))
        query = (
            "SELECT number, CASE WHEN number IN (SELECT decision FROM decision_actions) THEN description ELSE '' END "
            "FROM decisions"
        )
        rows = [(redact_text(description), number) for number, description in self._execute(query)]
        self._connection.executemany("UPDATE decisions SET description = ? WHERE number = ?", rows)
        self._cache.clear()

    def erase_identifier(self, kind: str, identifier: str) -> None:
        """Store a salted hash by which `is_erased` recognizes `identifier`. It follows an `append_erasure`."""
        self._insert_rows("erased_identifiers", [(self._hash_identifier(kind, identifier),)], "IGNORE")
        if kind == "patient":
            self._execute("DELETE FROM participants WHERE patient_id = ?", (identifier,))
            self._cache.clear()

    def is_erased(self, kind: str, identifier: str) -> bool:
        query = "SELECT 1 FROM erased_identifiers WHERE salted_hash = ?"
        return bool(self._execute(query, (self._hash_identifier(kind, identifier),)).fetchone())

    def has_erasures(self) -> bool:
        return self._get_state("salt") is not None

    def _hash_identifier(self, kind: str, identifier: str) -> str:
        salt = self._get_state("salt") or b""
        return hashlib.blake2b(os.fsencode(f"{kind}:{identifier}"), key=salt, digest_size=16).hexdigest()

    def compact(self) -> None:
        """Rebuild the file, so that its bytes depend on neither deleted rows nor the order of writes."""
        if self._connection.total_changes or self.has_pending_erasure():
            self._execute("VACUUM")
            with self.transaction():
                self._set_state(has_pending_erasure=False)

    def has_pending_erasure(self) -> bool:
        return bool(self._get_state("has_pending_erasure"))

"""The SQL for what a study is given: recordings, their sources, manifest rows and participants."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from tellapart.errors import UsageError
from tellapart.features.audio_fingerprint import AudioFingerprint
from tellapart.formats.manifest import ManifestEntry
from tellapart.identity.records import Check, RetainedRole
from tellapart.study.corrections import Edit, SetSpeakerCount, get_recording_keys
from tellapart.study.decision_repository import get_author, get_timestamp
from tellapart.study.erasure_repository import ErasureRepository
from tellapart.study.records import Recording, Withheld
from tellapart.study.row_encoding import (
    ANALYSIS_COLUMNS,
    decode_analysis,
    decode_entry,
    encode_analysis,
    encode_entry,
    encode_json,
)
from tellapart.study.sources import SourceFile

_EXCLUSIONS_STAGE = "inherited_exclusions"


class InputRepository(ErasureRepository):
    # Recordings

    def list_recordings(self) -> list[Recording]:
        """Return all recordings in the order in which they were added."""
        return list(self._get_recordings().values())

    def get_recording(self, key: str) -> Recording:
        recordings = self._get_recordings() if "recordings" in self._cache else self._load_recordings(key)
        if key not in recordings:
            raise UsageError(f"{self.directory} has no recording with key {key!r}.")
        return recordings[key]

    def _get_recordings(self) -> dict[str, Recording]:
        if (
            "recordings" not in self._cache
            or len(self._stale_keys) > 10
            or self._stale_keys - self._cache["recordings"].keys()
        ):
            self._cache["recordings"], self._stale_keys = self._load_recordings(), set()
        recordings: dict[str, Recording] = self._cache["recordings"]
        while self._stale_keys:
            recordings |= self._load_recordings(self._stale_keys.pop())
        return recordings

    def _load_recordings(self, only_key: str | None = None) -> dict[str, Recording]:
        def select_rows(query: str, key_column: str = "recording") -> sqlite3.Cursor:
            if only_key is None:
                return self._execute(f"{query} ORDER BY 1, 2")
            return self._execute(f"{query} WHERE {key_column} = ? ORDER BY 1, 2", (only_key,))

        files, actions = defaultdict(list), defaultdict(list)
        retained_roles: dict[int, dict[str, RetainedRole]] = defaultdict(dict)
        for key, _, path, *fields in select_rows("SELECT * FROM source_files"):
            files[key].append(SourceFile(path and Path(os.fsdecode(path)), *fields))
        for key, speaker, *fields in select_rows("SELECT * FROM retained_roles"):
            retained_roles[key][speaker] = RetainedRole(*fields)
        rows = self._execute("SELECT recording, body FROM stage_results WHERE stage = ?", (_EXCLUSIONS_STAGE,))
        inherited = {key: msgspec.json.decode(body, type=tuple[tuple[float, float], ...]) for key, body in rows}
        for action in self.list_actions():
            for action_key in get_recording_keys(action):
                actions[int(action_key)].append(action)
        query = (
            "SELECT key, name, entry, failure, withheld_spans, embedding_cache_key, audio_cache_key, "
            f"{ANALYSIS_COLUMNS} FROM recordings "
            "LEFT JOIN analyses ON recording = key AND speaker_count = analysis_speaker_count"
        )
        recordings, participants, default_task = {}, self.get_participants(), self.get_options().task
        for key, name, entry, failure, withheld_spans, embedding_key, audio_key, *analysis in select_rows(query, "key"):
            entry = entry and decode_entry(entry)
            counts = [action.diarizer_speaker_count for action in actions[key] if isinstance(action, SetSpeakerCount)]
            recordings[str(key)] = Recording(
                str(key),
                name,
                tuple(files[key]),
                entry,
                failure and os.fsdecode(failure),
                Withheld(msgspec.json.decode(withheld_spans)) if withheld_spans else None,
                None if analysis[0] is None else decode_analysis(analysis),
                embedding_key,
                audio_key,
                edits=tuple(action for action in actions[key] if isinstance(action, Edit)),
                is_checked=any(isinstance(action, Check) for action in actions[key]),
                speaker_count=counts[-1] if counts else None,
                has_decisions=bool(actions[key]),
                retained_roles=retained_roles[key],
                participant_values=participants.get(entry.patient or "", {}) if entry else {},
                default_task=default_task,
                inherited_exclusions=inherited.get(key, ()),
            )
        return recordings

    def get_next_recording_key(self) -> int:
        row = self._execute("SELECT seq FROM sqlite_sequence WHERE name = 'recordings'").fetchone()
        return int(row[0]) + 1 if row else 1

    def save_recording(self, recording: Recording) -> None:
        key, analysis = recording.key, recording.analysis
        row = {
            "name": recording.name,
            "entry": recording.entry and encode_entry(recording.entry),
            "failure": recording.failure and os.fsencode(recording.failure),
            "withheld_spans": recording.withheld and encode_json(recording.withheld.spans),
            "analysis_speaker_count": analysis and (analysis.speaker_count or 0),
            "embedding_cache_key": recording.embedding_cache_key,
            "audio_cache_key": recording.audio_cache_key,
        }
        values, updates = ", ".join(f":{name}" for name in row), ", ".join(f"{name} = :{name}" for name in row)
        query = f"INSERT INTO recordings VALUES (:key, {values}) ON CONFLICT (key) DO UPDATE SET {updates}"
        self._execute(query, row | {"key": key})
        file_rows = (
            (position, file.path and bytes(file.path), *msgspec.structs.astuple(file)[1:])
            for position, file in enumerate(recording.files)
        )
        self._replace_rows("source_files", key, file_rows)
        self._replace_rows("retained_roles", key, ((name, *role) for name, role in recording.retained_roles.items()))
        if analysis:
            self._insert_rows("analyses", [(key, *encode_analysis(analysis))], "REPLACE")
        self._stale_keys.add(key)
        self._cache.pop("actions", None)  # a new analysis makes some expire
        self.mark_pending_work()

    def save_inherited_exclusions(self, key: str, spans: Sequence[tuple[float, float]]) -> None:
        self._insert_rows("stage_results", [(_EXCLUSIONS_STAGE, key, "", msgspec.json.encode(spans))], "REPLACE")
        self._stale_keys.add(key)
        self.mark_pending_work()

    def delete_recording(self, key: str) -> None:
        self._execute("DELETE FROM recordings WHERE key = ?", (key,))
        self._cache.clear()
        self.mark_pending_work()

    def revoke_correction(self, number: int) -> None:
        """Log the undo of correction `number`, and return to the analysis that preceded it."""
        [actions] = (correction.actions for correction in self.list_corrections() if correction.number == number)
        self._insert_rows("revocations", [(number, get_timestamp(), get_author())])
        self._register_decision(actions, None)
        for key in {action.recording for action in actions if isinstance(action, SetSpeakerCount)}:
            recording = self.get_recording(key)
            query = f"SELECT {ANALYSIS_COLUMNS} FROM analyses WHERE recording = ? AND speaker_count = ?"
            if recording.analysis and (row := self._execute(query, (key, recording.speaker_count or 0)).fetchone()):
                analysis = decode_analysis(row)
                former_spans = recording.analysis.get_speaker_spans() | dict(analysis.former_speaker_spans)
                self.save_recording(replace(recording, analysis=replace(analysis, former_speaker_spans=former_spans)))

    def list_source_copies(self) -> list[tuple[str, SourceFile]]:
        """Return (recording key, file) for each earlier source and each unused copy of a recording."""
        rows = self._execute("SELECT * FROM source_copies")
        return [(str(key), SourceFile(Path(os.fsdecode(path)), *fields)) for key, path, *fields in rows]

    def save_source_copy(self, key: str, file: SourceFile) -> None:
        row = key, bytes(file.path or Path()), file.digest, file.size, file.mtime_ns, file.seconds
        self._insert_rows("source_copies", [row], "REPLACE")

    def list_fingerprint_keys(self) -> set[tuple[str, str]]:
        """Return (recording key, digest) for each stored fingerprint."""
        return {(str(key), digest) for key, digest in self._execute("SELECT recording, digest FROM fingerprints")}

    def get_fingerprint(self, key: str, digest: str) -> AudioFingerprint | None:
        query = "SELECT signs FROM fingerprints WHERE recording = ? AND digest = ?"
        row = self._execute(query, (key, digest)).fetchone()
        return AudioFingerprint.from_bytes(row[0]) if row else None

    def save_fingerprint(self, key: str, digest: str, fingerprint: AudioFingerprint) -> None:
        self._insert_rows("fingerprints", [(key, digest, fingerprint.to_bytes())], "REPLACE")

    # Manifest and participants

    def list_pending_entries(self) -> list[ManifestEntry]:
        """Return the manifest entries whose files have not been added yet."""
        return [decode_entry(text) for (text,) in self._execute("SELECT entry FROM pending_entries ORDER BY position")]

    def save_pending_entries(self, entries: Iterable[ManifestEntry]) -> None:
        if (entry_list := list(entries)) != self.list_pending_entries():
            self._execute("DELETE FROM pending_entries")
            self._insert_rows("pending_entries", enumerate(map(encode_entry, entry_list)))

    def list_manifest_entries(self) -> list[ManifestEntry]:
        """Return the entries of all recordings, then the pending entries."""
        entries = [recording.entry for recording in self.list_recordings() if recording.entry]
        return entries + self.list_pending_entries()

    def get_participants(self) -> dict[str, dict[str, str]]:
        """Return the cells of the participants table, by patient id and column name."""
        query = "SELECT * FROM participants"
        return self._get_cached(query, lambda: {id_: msgspec.json.decode(cells) for id_, cells in self._execute(query)})

    def save_participants(self, rows: Mapping[str, Mapping[str, str]]) -> None:
        """Add or replace the rows of these patient ids, except those of erased patients."""
        kept_rows = ((id_, encode_json(cells)) for id_, cells in rows.items() if not self.is_erased("patient", id_))
        self._insert_rows("participants", kept_rows, "REPLACE")
        self._cache.clear()
        self.mark_pending_work()

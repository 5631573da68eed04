"""Convert the database of an earlier study format. The literals in this module are those of the stored formats."""

import json
import os
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tellapart.identity.records import SpeakerKey
from tellapart.study.corrections import decode_action, describe_actions
from tellapart.study.records import hash_inputs

_FORMAT_1_TABLES = (
    "settings",
    "recordings",
    "prints",
    "cuts",
    "samples",
    "corrections",
    "voices",
    "measures",
    "outputs",
)
_FORMAT_1_RETAINED_CONFIDENCE = 0.8  # format 1 overwrote the value with 1, so a low one is assumed


def migrate_format_1(connection: sqlite3.Connection, schema_script: str) -> None:
    """Replace the tables of format 1 by those that `schema_script` creates, in one transaction."""
    renames = "".join(f"ALTER TABLE {table} RENAME TO old_{table};" for table in _FORMAT_1_TABLES)
    with connection:
        connection.executescript(f"BEGIN; {renames} {schema_script}")
        settings = {name: json.loads(value) for name, value in connection.execute("SELECT * FROM old_settings")}
        _migrate_settings(connection, settings)
        _migrate_corrections(connection)
        _migrate_recordings(connection, settings.get("options") or {})
        _migrate_identities(connection, settings)
        for statement in (
            "INSERT INTO embeddings SELECT * FROM old_prints",
            "INSERT INTO speaker_audio SELECT * FROM old_cuts",
            "INSERT INTO measures SELECT * FROM old_measures",
            "INSERT INTO outputs SELECT * FROM old_outputs",
            "INSERT INTO enrollments (digest, name, path, embedding) SELECT * FROM old_samples",
            "DELETE FROM sqlite_sequence WHERE name IN ('recordings', 'decisions')",
            "UPDATE sqlite_sequence SET name = CASE name WHEN 'old_recordings' THEN 'recordings' ELSE 'decisions' END",
            *(f"DROP TABLE old_{table}" for table in reversed(_FORMAT_1_TABLES)),
        ):
            connection.execute(statement)


def _insert_rows(connection: sqlite3.Connection, table: str, rows: Iterable[Sequence[object]]) -> None:
    for row in rows:
        connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _migrate_settings(connection: sqlite3.Connection, settings: Mapping[str, Any]) -> None:
    """Format 1 did not record whether its outputs were current, so the migrated study has pending work."""
    has_erasures = connection.execute("SELECT 1 FROM old_recordings WHERE withheld NOT NULL").fetchone()
    connection.execute(
        "UPDATE state SET revision = ?, embedding_model = ?, has_pending_work = 1, has_pending_erasure = ?, salt = ?",
        (
            settings.get("revision", 0),
            settings.get("fingerprint", ""),
            bool(settings.get("scrub")),
            secrets.token_bytes(16) if has_erasures else None,
        ),
    )
    kept = {name: settings[name] for name in ("options", "measuring", "wordless") if settings.get(name)}
    if speakers := kept.get("options", {}).get("speakers"):
        kept["options"] = kept["options"] | {"speakers": {"minimum": speakers["fewest"], "maximum": speakers["most"]}}
    _insert_rows(connection, "settings", ((name, json.dumps(value)) for name, value in kept.items()))
    entries = json.loads(settings.get("waiting") or "{}").get("entries", ())
    _insert_rows(connection, "pending_entries", ((None, json.dumps({"entries": [entry]})) for entry in entries))
    for old_kind, kind in {"people": "person", "recordings": "recording", "sections": "section"}.items():
        pseudonyms = settings.get("pseudonyms", {}).get(old_kind, {})
        _insert_rows(connection, "pseudonyms", ((kind, *item) for item in pseudonyms.items()))


def _migrate_corrections(connection: sqlite3.Connection) -> None:
    query = "SELECT recording, speaker, printf('%s_%03d', role, serial) FROM old_voices"
    labels = {SpeakerKey(str(key), speaker): label for key, speaker, label in connection.execute(query)}
    rows = connection.execute("SELECT key, analysis FROM old_recordings WHERE analysis NOT NULL")
    analysis_keys = {str(key): json.loads(analysis)["key"] for key, analysis in rows}
    for number, text in connection.execute("SELECT * FROM old_corrections").fetchall():
        actions = [
            action | {"analysis_key": analysis_keys.get(action["recording"])} if action["kind"] == "Check" else action
            for action in json.loads(text)
        ]
        description = describe_actions(list(map(decode_action, actions)), labels)
        _insert_rows(connection, "decisions", [(number, "", "", description)])
        _insert_rows(connection, "decision_actions", ((number, *row) for row in enumerate(map(json.dumps, actions))))


def _migrate_recordings(connection: sqlite3.Connection, options: Mapping[str, Any]) -> None:
    rows = connection.execute("SELECT body FROM decision_actions ORDER BY decision, position")
    actions = [json.loads(body) for (body,) in rows]
    speaker_counts = {int(action["recording"]): action["speakers"] for action in actions if action["kind"] == "Count"}
    for row in connection.execute("SELECT * FROM old_recordings"):
        key, name, files, entry, failure, withheld, analysis, diarization, embedding_key, audio_key = row
        withheld, speaker_count = withheld and json.loads(withheld), speaker_counts.get(key, 0)
        fields = failure and os.fsencode(json.loads(failure)), withheld and json.dumps(withheld["spans"])
        cache_keys = embedding_key, audio_key
        _insert_rows(connection, "recordings", [(key, name, entry, *fields, analysis and speaker_count, *cache_keys)])
        for position, file in enumerate(json.loads(files)):
            values = (file[field] for field in ("digest", "size", "modified", "seconds", "part", "offset"))
            _insert_rows(
                connection, "source_files", [(key, position, file["path"] and os.fsencode(file["path"]), *values)]
            )
        roles = withheld["roles"].items() if withheld else ()
        _insert_rows(
            connection,
            "retained_roles",
            ((key, *item, _FORMAT_1_RETAINED_CONFIDENCE, "retained from an earlier run") for item in roles),
        )
        if analysis := analysis and json.loads(analysis):
            limits = (entry and json.loads(entry)["entries"][0]["speakers"]) or options.get("speakers")
            speaker_range = (
                (speaker_count, speaker_count) if speaker_count else limits and (limits["fewest"], limits["most"])
            )
            request_key = hash_inputs(options.get("method"), options.get("trained"), speaker_range)
            scalars = analysis["key"], request_key, analysis["content"], "", analysis["seconds"], analysis["impurity"]
            texts = (json.dumps(analysis[field]) for field in ("starts", "damaged", "former"))
            _insert_rows(connection, "analyses", [(key, speaker_count, *scalars, *texts, diarization)])


def _migrate_identities(connection: sqlite3.Connection, settings: Mapping[str, Any]) -> None:
    connection.execute(
        "INSERT INTO speakers (position, recording, speaker, person_id, role, confidence, evidence, seconds) "
        "SELECT rowid, * FROM old_voices"
    )
    _insert_rows(connection, "review_items", enumerate(map(json.dumps, settings.get("questions", ()))))
    for role in ("doctor", "patient"):
        _insert_rows(connection, "person_names", ((id_, role, name) for id_, name in settings.get(f"{role}s", ())))
    links, speakers_by_id, max_person_id = json.loads(settings.get("memory") or "[[], [], 0]")
    connection.execute("UPDATE state SET max_person_id = ?", (max_person_id,))
    _insert_rows(connection, "links", ((None, *key, cluster_id) for key, cluster_id in links))
    # Format 1 listed a merged speaker under the lower ID too, which could pass that ID to the wrong person.
    remaining_counts = Counter(tuple(key) for _, keys in speakers_by_id for key in keys)
    for person_id, keys in sorted(speakers_by_id):
        remaining_counts.subtract(map(tuple, keys))
        rows = [
            (person_id, index, *key) for index, key in enumerate(keys) if not (index and remaining_counts[tuple(key)])
        ]
        _insert_rows(connection, "person_id_holders", rows)

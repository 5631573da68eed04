"""The repository of a study: the SQL for the stages' results and issued identifiers, and how to open it."""

import os
import secrets
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from operator import attrgetter
from pathlib import Path

import msgspec

from tellapart.embeddings import SpeakerEmbedding
from tellapart.features.audio_fingerprint import AudioFingerprint
from tellapart.filesystem import PARTIAL_SUFFIX
from tellapart.identity.records import LinkState, Merge, ReviewItem, SpeakerKey
from tellapart.study import database
from tellapart.study.config import StudyOptions
from tellapart.study.corrections import Action
from tellapart.study.decision_repository import get_timestamp
from tellapart.study.input_repository import InputRepository
from tellapart.study.records import (
    Enrollment,
    ExportRecord,
    MappedAudio,
    Person,
    SpeakerAudio,
    SpeakerRecord,
    StoredTimeMapEntry,
)
from tellapart.study.row_encoding import encode_json
from tellapart.study.sources import SourceFile

WORK_DIRECTORY_NAME = ".work"

_ERASED_FINGERPRINTS_SETTING = "erased_enrollment_fingerprints"
_SPEAKER_COLUMNS = [field.name for field in fields(SpeakerRecord)]


class StudyRepository(InputRepository):
    """The state of one study. Call the methods that write inside `with study.transaction():`."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        super().__init__(directory, connection)
        self.staging_directory = directory / WORK_DIRECTORY_NAME / f".{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
        """The only directory that workers write to. It is deleted when the command ends, so that a task on a cluster
        that outlives the command cannot add files to the study."""

    # Embeddings and enrollments

    def get_embedding_model(self) -> str:
        """Return the fingerprint of the extractor whose embeddings are compared."""
        return str(self._get_state("embedding_model"))

    def save_embedding_model(self, fingerprint: str) -> None:
        self._set_state(embedding_model=fingerprint)
        self.mark_pending_work()

    def get_embeddings(self, key: str) -> dict[str, SpeakerEmbedding]:
        rows = self._execute("SELECT speaker, embedding FROM embeddings WHERE recording = ?", (key,))
        return {speaker: SpeakerEmbedding.from_bytes(data) for speaker, data in rows}

    def get_all_embeddings(self) -> dict[str, dict[str, SpeakerEmbedding]]:
        """Return `get_embeddings` by recording key. Any other key maps to an empty dict."""
        return self._get_cached("embeddings", self._load_embeddings)

    def _load_embeddings(self) -> dict[str, dict[str, SpeakerEmbedding]]:
        embeddings: dict[str, dict[str, SpeakerEmbedding]] = defaultdict(dict)
        for key, speaker, data in self._execute("SELECT * FROM embeddings"):
            embeddings[str(key)][speaker] = SpeakerEmbedding.from_bytes(data)
        return embeddings

    def save_embeddings(self, key: str, embeddings: Mapping[str, SpeakerEmbedding]) -> None:
        self._replace_rows("embeddings", key, [(speaker, value.to_bytes()) for speaker, value in embeddings.items()])
        self._cache.pop("embeddings", None)

    def list_enrollments(self) -> list[Enrollment]:
        """Return the enrollments that have not been erased, ordered by digest."""
        enrollments = []
        for digest, name, role, path, data in self._execute("SELECT * FROM enrollments WHERE name NOT NULL"):
            file = SourceFile(Path(os.fsdecode(path)), digest)
            enrollments.append(Enrollment(name, file, data and SpeakerEmbedding.from_bytes(data), role))
        return enrollments

    def list_enrollment_digests(self) -> set[str]:
        """Return the digests of all enrollment files, including erased ones."""
        return {digest for (digest,) in self._execute("SELECT digest FROM enrollments")}

    def save_enrollment(self, name: str, file: SourceFile, role: str = "doctor") -> None:
        """Add or rename the enrollment of `file`, unless it has been erased."""
        self._execute(
            "INSERT INTO enrollments VALUES (:digest, :name, :role, :path, NULL) "
            "ON CONFLICT (digest) DO UPDATE SET name = :name, role = :role, path = :path WHERE name IS NOT NULL",
            {"digest": file.digest, "name": name, "role": role, "path": bytes(file.path or Path())},
        )
        self.mark_pending_work()

    def save_enrollment_embedding(self, digest: str, embedding: SpeakerEmbedding) -> None:
        self._execute("UPDATE enrollments SET embedding = ? WHERE digest = ?", (embedding.to_bytes(), digest))

    def delete_enrollment(self, digest: str) -> None:
        self._execute("DELETE FROM enrollments WHERE digest = ?", (digest,))
        self.mark_pending_work()

    def erase_enrollment(self, digest: str, fingerprint: AudioFingerprint | None) -> None:
        """Keep only `digest` and `fingerprint`, by which later runs withhold the file and its copies."""
        self._execute("REPLACE INTO enrollments (digest) VALUES (?)", (digest,))
        if fingerprint:
            fingerprints = [*self.list_erased_enrollment_fingerprints(), fingerprint]
            self.save_setting(_ERASED_FINGERPRINTS_SETTING, [item.to_bytes() for item in fingerprints])

    def list_erased_enrollment_fingerprints(self) -> list[AudioFingerprint]:
        return list(map(AudioFingerprint.from_bytes, self.get_setting(_ERASED_FINGERPRINTS_SETTING, list[bytes]) or ()))

    # Identities

    def get_speakers(self) -> dict[SpeakerKey, SpeakerRecord]:
        """Return all speakers, ordered by recording and then by first turn."""
        return dict(self._get_cached("speakers", self._load_speakers))

    def _load_speakers(self) -> dict[SpeakerKey, SpeakerRecord]:
        query = f"SELECT recording, speaker, {', '.join(_SPEAKER_COLUMNS)} FROM speakers ORDER BY recording, position"
        return {
            SpeakerKey(str(key), speaker): SpeakerRecord(**dict(zip(_SPEAKER_COLUMNS, values, strict=True)))
            for key, speaker, *values in self._execute(query)
        }

    def get_speakers_by_recording(self) -> dict[str, dict[SpeakerKey, SpeakerRecord]]:
        """Return `get_speakers` grouped by recording key. Any other key maps to an empty dict."""
        groups: dict[str, dict[SpeakerKey, SpeakerRecord]] = defaultdict(dict)
        for speaker_key, speaker in self.get_speakers().items():
            groups[speaker_key.recording][speaker_key] = speaker
        return groups

    def list_persons(self) -> list[Person]:
        """Return all persons, ordered by `person_id`."""
        speakers = self.get_speakers()
        names = {(person_id, role): name for person_id, role, name in self._execute("SELECT * FROM person_names")}
        keys_by_person, ids_by_recording = defaultdict(list), defaultdict(set)
        for speaker_key, speaker in speakers.items():
            keys_by_person[speaker.person_id].append(speaker_key)
            ids_by_recording[speaker_key.recording].add(speaker.person_id)
        return [
            Person(
                person_id,
                tuple(keys),
                labels=tuple(sorted({speakers[key].label for key in keys})),
                partner_ids=tuple(sorted(set().union(*(ids_by_recording[k.recording] for k in keys)) - {person_id})),
                seconds=sum(speakers[key].seconds for key in keys),
                doctor=names.get((person_id, "doctor")),
                patient=names.get((person_id, "patient")),
            )
            for person_id, keys in sorted(keys_by_person.items())
        ]

    def list_review_items(self) -> list[ReviewItem]:
        """Return the review list in descending order of severity."""
        rows = self._execute("SELECT body FROM review_items ORDER BY position")
        return [msgspec.json.decode(body, type=ReviewItem) for (body,) in rows]

    def get_link_state(self) -> LinkState:
        return self._get_cached("link_state", self._load_link_state)

    def _load_link_state(self) -> LinkState:
        rows = self._execute("SELECT recording, speaker, cluster_id FROM links ORDER BY position")
        links = {SpeakerKey(str(key), speaker): cluster_id for key, speaker, cluster_id in rows}
        speakers_by_id = defaultdict(list)
        for person_id, _, key, speaker in self._execute("SELECT * FROM person_id_holders ORDER BY 1, 2"):
            speakers_by_id[person_id].append(SpeakerKey(str(key), speaker))
        return LinkState(links, dict(speakers_by_id), self._get_state("max_person_id"))

    def save_link_state(self, link_state: LinkState) -> None:
        previous_state = self.get_link_state()
        if list(link_state.links.items()) != list(previous_state.links.items()):
            self._execute("DELETE FROM links")
            self._insert_rows("links", ((None, *key, cluster_id) for key, cluster_id in link_state.links.items()))
        if (speakers_by_id := link_state.speakers_by_person_id) != previous_state.speakers_by_person_id:
            self._execute("DELETE FROM person_id_holders")
            rows = ((id_, position, *key) for id_, keys in speakers_by_id.items() for position, key in enumerate(keys))
            self._insert_rows("person_id_holders", rows)
        self._set_state(max_person_id=link_state.max_person_id)
        self._cache["link_state"] = link_state

    def get_identity_cache_key(self) -> str | None:
        """Return None if the identity stage has not run since the study was created or migrated."""
        cache_key: str | None = self._get_state("identity_cache_key")
        return cache_key

    def save_identities(
        self,
        cache_key: str,
        speakers: Mapping[SpeakerKey, SpeakerRecord],
        review_items: Sequence[ReviewItem],
        doctor_names: Mapping[int, str],
        patient_ids: Mapping[int, str],
        link_state: LinkState,
    ) -> None:
        """Store the result of the identity stage, and increment the revision."""
        for table in ("speakers", "review_items", "person_names"):
            self._execute(f"DELETE FROM {table}")
        get_values = attrgetter(*_SPEAKER_COLUMNS)
        self._insert_rows(
            f"speakers (position, recording, speaker, {', '.join(_SPEAKER_COLUMNS)})",
            ((position, *key, *get_values(speaker)) for position, (key, speaker) in enumerate(speakers.items())),
        )
        self._cache["speakers"] = dict(speakers)
        self._insert_rows("review_items", enumerate(map(encode_json, review_items)))
        for role, names in (("doctor", doctor_names), ("patient", patient_ids)):
            self._insert_rows("person_names", ((person_id, role, name) for person_id, name in names.items()))
        self._log_link_changes(link_state.links)
        self.save_link_state(link_state)
        self._set_state(identity_cache_key=cache_key, has_pending_work=True)
        self.increment_revision()

    def _log_link_changes(self, links: Mapping[SpeakerKey, int]) -> None:
        """Links persist from run to run, so an undo has to know which ones its correction changed."""
        if decision := self._get_state("pending_decision"):
            old_links = self.get_link_state().links
            changed_keys = {key for key, _ in old_links.items() ^ links.items()}
            self._connection.executemany(
                "INSERT INTO link_changes VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (decision, recording, speaker) DO UPDATE SET new_cluster_id = excluded.new_cluster_id",
                [(decision, *key, old_links.get(key), links.get(key)) for key in changed_keys],
            )

    def append_correction(self, actions: Sequence[Action], description: str = "") -> int:
        """Log `actions` as one decision, and return its number."""
        merges = [merge for action in actions if isinstance(action, Merge) for merge in self._expand_merge(action)]
        return super().append_correction([*actions, *merges], description)

    def _expand_merge(self, merge: Merge) -> Iterator[Merge]:
        """Extend `merge` to the speakers that only a name ties to its two, so that it outlasts the loss of either."""
        speakers, links = self.get_speakers(), self.get_link_state().links
        for own_key, other_key in ((merge.first, merge.second), (merge.second, merge.first)):
            if own_key in speakers and other_key in speakers:
                person_id = speakers[own_key].person_id
                keys = {links.get(key): key for key, speaker in speakers.items() if speaker.person_id == person_id}
                if person_id != speakers[other_key].person_id:
                    yield from (Merge(key, other_key) for link, key in keys.items() if link != links.get(own_key))

    def revoke_correction(self, number: int) -> None:
        """Log the undo of correction `number`, and revert the analysis and the links that it changed."""
        super().revoke_correction(number)
        link_state = self.get_link_state()
        links = dict(link_state.links)
        for _, key, speaker, old_id, new_id in self._execute(
            "SELECT * FROM link_changes WHERE decision = ?", (number,)
        ):
            if links.get(speaker_key := SpeakerKey(str(key), speaker)) == new_id:
                links[speaker_key] = old_id
        links = {key: cluster_id for key, cluster_id in links.items() if cluster_id is not None}
        self.save_link_state(LinkState(links, link_state.speakers_by_person_id, link_state.max_person_id))

    # Audio, measures and other results

    def list_speaker_audio(self, key: str) -> list[SpeakerAudio]:
        return self.get_all_speaker_audio().get(key, [])

    def get_all_speaker_audio(self) -> Mapping[str, list[SpeakerAudio]]:
        return self._get_cached("speaker_audio", self._load_speaker_audio)

    def _load_speaker_audio(self) -> dict[str, list[SpeakerAudio]]:
        audio_by_key = defaultdict(list)
        query = "SELECT recording, speaker, cache_key, sample_rate, sample_count FROM speaker_audio ORDER BY 1, 2"
        for key, *values in self._execute(query):
            audio_by_key[str(key)].append(SpeakerAudio(*values))
        return dict(audio_by_key)

    def get_time_map(self, key: str, speaker: str) -> list[StoredTimeMapEntry]:
        query = "SELECT time_map FROM speaker_audio WHERE recording = ? AND speaker = ?"
        return msgspec.json.decode(self._execute(query, (key, speaker)).fetchone()[0], type=list[StoredTimeMapEntry])

    def save_speaker_audio(self, key: str, mapped_audio: Iterable[MappedAudio]) -> None:
        mapped_audio = sorted(mapped_audio, key=lambda item: item[0].speaker)
        rows = (
            (audio.speaker, audio.cache_key, audio.sample_rate, audio.sample_count, encode_json(time_map))
            for audio, time_map in mapped_audio
        )
        self._replace_rows("speaker_audio", key, rows)
        if "speaker_audio" in self._cache:
            self._cache["speaker_audio"][key] = [audio for audio, _ in mapped_audio]

    def get_output_paths(self) -> dict[str, str]:
        """Return the relative path of each output file, by cache key."""
        return dict(self._execute("SELECT cache_key, path FROM outputs"))

    def update_output_paths(self, removed_paths: Iterable[str], added: Mapping[str, str]) -> None:
        self._connection.executemany("DELETE FROM outputs WHERE path = ?", [(path,) for path in removed_paths])
        self._insert_rows("outputs", ((path, cache_key) for cache_key, path in added.items()))

    def get_measures(self, key: str) -> tuple[str, str] | None:
        """Return the cache key and the text last stored by `save_measures`."""
        row = self._execute("SELECT cache_key, body FROM measures WHERE recording = ?", (key,)).fetchone()
        return (row[0], row[1]) if row else None

    def save_measures(self, key: str, cache_key: str, text: str) -> None:
        self._replace_rows("measures", key, [(cache_key, text)])

    def delete_measures(self, key: str) -> None:
        self._replace_rows("measures", key, [])

    def get_stage_results(self, stage_name: str) -> dict[str, tuple[str, bytes]]:
        """Return the (cache key, body) that `save_stage_result` stored, by recording key."""
        rows = self._execute("SELECT recording, cache_key, body FROM stage_results WHERE stage = ?", (stage_name,))
        return {str(key): (cache_key, body) for key, cache_key, body in rows}

    def save_stage_result(self, stage_name: str, key: str, cache_key: str, body: bytes) -> None:
        """Store a result about recording `key`. An erasure in that recording deletes it."""
        self._insert_rows("stage_results", [(stage_name, key, cache_key, body)], "REPLACE")

    def erase_results(self, key: str, remaining_speakers: Sequence[str]) -> None:
        """Delete what is stored about recording `key`, but for `remaining_speakers`. Then call `save_recording`."""
        for table in ("analyses", "source_copies", "stage_results"):
            self._replace_rows(table, key, [])
        placeholders = ", ".join("?" * len(remaining_speakers))
        for table in ("embeddings", "speaker_audio", "speakers", "link_changes"):
            query = f"DELETE FROM {table} WHERE recording = ? AND speaker NOT IN ({placeholders})"
            self._execute(query, (key, *remaining_speakers))
        self._cache.clear()

    # Pseudonyms and exports

    def get_pseudonyms(self, kind: str) -> dict[str, str]:
        return dict(self._execute("SELECT subject, pseudonym FROM pseudonyms WHERE kind = ?", (kind,)))

    def add_pseudonyms(self, kind: str, pseudonyms: Mapping[str, str]) -> None:
        """Store `pseudonyms` by subject. A subject that already has one keeps it."""
        self._insert_rows("pseudonyms", ((kind, *item) for item in pseudonyms.items()), "IGNORE")

    def delete_pseudonyms(self, kind: str, subjects: Iterable[str]) -> None:
        query = "DELETE FROM pseudonyms WHERE kind = ? AND subject = ?"
        self._connection.executemany(query, [(kind, subject) for subject in subjects])

    def list_exports(self) -> list[ExportRecord]:
        return [
            ExportRecord(Path(os.fsdecode(path)), kind, created_at, frozenset(msgspec.json.decode(keys)))
            for path, kind, created_at, keys in self._execute("SELECT * FROM exports")
        ]

    def save_export(self, path: Path, kind: str, recording_keys: Collection[str]) -> None:
        row = bytes(path), kind, get_timestamp(), encode_json(sorted(recording_keys))
        self._insert_rows("exports", [row], "REPLACE")


@contextmanager
def open_for_reading(directory: Path) -> Iterator[StudyRepository]:
    """Yield a consistent snapshot. A writer's commit blocks until the context exits, so keep it short."""
    with database.connect_reader(directory) as connection:
        yield StudyRepository(directory.resolve(), connection)


@contextmanager
def open_for_writing(directory: Path, *, create: bool = False) -> Iterator[StudyRepository]:
    """Yield the study under the writer lock. Raise `ConflictError` if another process holds the lock."""
    with database.connect_writer(directory, create=create) as connection:
        _remove_staging_directories(directory)
        try:
            yield StudyRepository(directory.resolve(), connection)
        finally:
            _remove_staging_directories(directory)


def load_options(directory: Path) -> StudyOptions | None:
    """Return the stored options, or None if `directory` can become a new study."""
    if database.is_unused_directory(directory):
        return None
    with open_for_reading(directory) as study:
        return study.get_setting("options", StudyOptions)


def _remove_staging_directories(directory: Path) -> None:
    for path in (directory / WORK_DIRECTORY_NAME).glob(f".*{PARTIAL_SUFFIX}"):
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):  # it stays while it holds files
        (directory / WORK_DIRECTORY_NAME).rmdir()

-- Format 2 of study.db, which docs/study.md describes. Tables that are filled as workers finish have no rowid, so
-- that the file does not depend on the order of completion. Paths are BLOBs in the file system's encoding.

CREATE TABLE state (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    revision INTEGER NOT NULL DEFAULT 0,
    embedding_model TEXT NOT NULL DEFAULT '',
    identity_cache_key TEXT,
    max_person_id INTEGER NOT NULL DEFAULT 0,
    has_pending_work INTEGER NOT NULL DEFAULT 0,
    pending_decision INTEGER,
    has_pending_erasure INTEGER NOT NULL DEFAULT 0,
    salt BLOB
);
INSERT INTO state (id) VALUES (1);
CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

-- Sources

CREATE TABLE recordings (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    entry TEXT,
    failure BLOB,
    withheld_spans TEXT,
    analysis_speaker_count INTEGER,
    embedding_cache_key TEXT NOT NULL,
    audio_cache_key TEXT NOT NULL
);
CREATE TABLE source_files (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    position INTEGER NOT NULL,
    path BLOB,
    digest TEXT NOT NULL,
    size INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    seconds REAL NOT NULL,
    part INTEGER NOT NULL,
    offset REAL NOT NULL,
    PRIMARY KEY (recording, position)
) WITHOUT ROWID;
CREATE TABLE source_copies (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    path BLOB NOT NULL,
    digest TEXT NOT NULL,
    size INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    seconds REAL NOT NULL,
    PRIMARY KEY (recording, path, digest)
) WITHOUT ROWID;
CREATE TABLE fingerprints (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    digest TEXT NOT NULL,
    signs BLOB NOT NULL,
    PRIMARY KEY (recording, digest)
) WITHOUT ROWID;
CREATE TABLE pending_entries (
    position INTEGER PRIMARY KEY,
    entry TEXT NOT NULL
);
CREATE TABLE participants (
    patient_id TEXT PRIMARY KEY,
    cells TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE enrollments (
    digest TEXT PRIMARY KEY,
    name TEXT,
    role TEXT NOT NULL DEFAULT 'doctor',
    path BLOB,
    embedding BLOB
) WITHOUT ROWID;

-- The decision log. Only an erasure may change or delete its rows.

CREATE TABLE decisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at TEXT NOT NULL,
    author TEXT NOT NULL,
    description TEXT NOT NULL
);
CREATE TABLE decision_actions (
    decision INTEGER NOT NULL REFERENCES decisions,
    position INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (decision, position)
) WITHOUT ROWID;
CREATE TABLE revocations (
    decision INTEGER PRIMARY KEY REFERENCES decisions,
    created_at TEXT NOT NULL,
    author TEXT NOT NULL
);
CREATE TABLE erasures (
    number INTEGER PRIMARY KEY,
    created_at TEXT NOT NULL,
    author TEXT NOT NULL,
    recording_count INTEGER NOT NULL
);
CREATE TABLE erased_identifiers (
    salted_hash TEXT PRIMARY KEY
) WITHOUT ROWID;
CREATE TRIGGER decisions_are_permanent BEFORE DELETE ON decisions
BEGIN SELECT raise(ABORT, 'the decision log is append-only'); END;
CREATE TRIGGER decisions_are_immutable BEFORE UPDATE ON decisions WHEN NOT (SELECT has_pending_erasure FROM state)
BEGIN SELECT raise(ABORT, 'the decision log is append-only'); END;
CREATE TRIGGER actions_are_permanent BEFORE DELETE ON decision_actions WHEN NOT (SELECT has_pending_erasure FROM state)
BEGIN SELECT raise(ABORT, 'the decision log is append-only'); END;
CREATE TRIGGER actions_are_immutable BEFORE UPDATE ON decision_actions
BEGIN SELECT raise(ABORT, 'the decision log is append-only'); END;

-- Identifiers, which are issued once and then kept.

CREATE TABLE links (
    position INTEGER PRIMARY KEY,
    recording INTEGER NOT NULL,
    speaker TEXT NOT NULL,
    cluster_id INTEGER NOT NULL
);
CREATE TABLE link_changes (
    decision INTEGER NOT NULL REFERENCES decisions,
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    speaker TEXT NOT NULL,
    old_cluster_id INTEGER,
    new_cluster_id INTEGER,
    PRIMARY KEY (decision, recording, speaker)
) WITHOUT ROWID;
CREATE TABLE person_id_holders (
    person_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    recording INTEGER NOT NULL,
    speaker TEXT NOT NULL,
    PRIMARY KEY (person_id, position)
) WITHOUT ROWID;
CREATE TABLE retained_roles (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    speaker TEXT NOT NULL,
    role TEXT NOT NULL,
    confidence REAL NOT NULL,
    evidence TEXT NOT NULL,
    PRIMARY KEY (recording, speaker)
) WITHOUT ROWID;
CREATE TABLE pseudonyms (
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    pseudonym TEXT NOT NULL,
    PRIMARY KEY (kind, subject)
) WITHOUT ROWID;
CREATE TABLE exports (
    path BLOB PRIMARY KEY,
    kind TEXT NOT NULL,
    created_at TEXT NOT NULL,
    recording_keys TEXT NOT NULL
) WITHOUT ROWID;

-- Results of the stages

CREATE TABLE analyses (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    speaker_count INTEGER NOT NULL,
    cache_key TEXT NOT NULL,
    request_key TEXT NOT NULL,
    content_hash TEXT NOT NULL,
    variant_hash TEXT NOT NULL,
    seconds REAL NOT NULL,
    impurity REAL,
    file_starts TEXT NOT NULL,  -- for each file, its start or [start, has bleed, delay, scale, misaligned spans]
    damaged_spans TEXT NOT NULL,
    former_speaker_spans TEXT NOT NULL,
    diarization TEXT NOT NULL,
    PRIMARY KEY (recording, speaker_count)
) WITHOUT ROWID;
CREATE TABLE embeddings (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    speaker TEXT NOT NULL,
    embedding BLOB NOT NULL,
    PRIMARY KEY (recording, speaker)
) WITHOUT ROWID;
CREATE TABLE speakers (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    position INTEGER NOT NULL,
    speaker TEXT NOT NULL,
    person_id INTEGER NOT NULL,
    role TEXT NOT NULL,
    confidence REAL NOT NULL,
    evidence TEXT NOT NULL,
    seconds REAL NOT NULL,
    suggested_role TEXT,
    suggested_probability REAL,
    basis TEXT NOT NULL DEFAULT 'none',
    PRIMARY KEY (recording, position)
) WITHOUT ROWID;
CREATE TABLE person_names (
    person_id INTEGER NOT NULL,
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (person_id, role)
) WITHOUT ROWID;
CREATE TABLE review_items (
    position INTEGER PRIMARY KEY,
    body TEXT NOT NULL
);
CREATE TABLE speaker_audio (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    speaker TEXT NOT NULL,
    cache_key TEXT NOT NULL,
    sample_rate INTEGER NOT NULL,
    sample_count INTEGER NOT NULL,
    time_map TEXT NOT NULL,
    PRIMARY KEY (recording, speaker)
) WITHOUT ROWID;
CREATE TABLE measures (
    recording INTEGER PRIMARY KEY REFERENCES recordings ON DELETE CASCADE,
    cache_key TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE TABLE stage_results (
    stage TEXT NOT NULL,
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    cache_key TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (stage, recording)
) WITHOUT ROWID;
CREATE TABLE outputs (
    path TEXT PRIMARY KEY,
    cache_key TEXT NOT NULL
) WITHOUT ROWID;

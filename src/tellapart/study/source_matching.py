"""Recognize source files by content: by digest if the bytes are the same, and otherwise by acoustic fingerprint."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tellapart import timeline
from tellapart.audio.decode import probe_file
from tellapart.audio.mixdown import Mixdown
from tellapart.errors import InputError, TellapartError
from tellapart.features import audio_fingerprint
from tellapart.features.audio_fingerprint import MAX_DELAY_SECONDS, MAX_PADDING_SECONDS, AudioFingerprint
from tellapart.parallel import WorkerPool
from tellapart.records import Track
from tellapart.study.corrections import get_excluded_intervals
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository
from tellapart.study.sources import SourceFile, hash_file

_EXCERPT_FRAMES = 20 * audio_fingerprint.FRAME_RATE
_MAX_EXCERPT_COUNT = 8
_MIN_MATCHING_EXCERPT_COUNT = 2  # one may be a recorded announcement that different recordings have


class Relation(Enum):
    """How the audio of a file relates to that of a stored file."""

    SAME = auto()
    EXTENDED = auto()
    """It starts with all of the stored audio."""
    TRUNCATED = auto()
    """It holds only the start of the stored audio."""
    SHIFTED = auto()
    """It holds some of the stored audio, at other times."""


class Copy(NamedTuple):
    recording: Recording
    relation: Relation


@dataclass
class FileMatch:
    """One file: a stored one, wherever it now is, or one that is no recording's source."""

    file: SourceFile
    owner: Recording | None = None
    """The recording whose source it is."""
    is_present: bool = True
    """False if the stored content was not found. `file` is then the stored record."""
    copy_of: Copy | None = None
    """Set for a file without an owner that holds audio of a recording."""
    failure: str | None = None
    """Set for a stored file whose path now holds something undecodable."""
    is_erased_enrollment: bool = False
    """Whether it holds audio of a forgotten person's enrollment sample."""


def match_sources(study: StudyRepository, paths: Sequence[Path], worker_pool: WorkerPool) -> list[FileMatch]:
    """Return the stored files, in order, and then the other files at `paths` or at a stored path."""
    recordings = study.list_recordings()
    stored = [FileMatch(file, owner) for owner in recordings if not owner.withheld for file in owner.files]
    copies = study.list_source_copies()
    known_files = [*(file for _, file in copies), *(match.file for match in stored)]
    files = _inspect_files(paths, [match.file for match in stored], known_files, worker_pool)
    others = _match_by_digest(stored, files, set(paths))
    recordings_by_digest = {
        file.digest: recording
        for recording in recordings
        if recording.analysis or recording.withheld
        for file in recording.files
        if file.digest
    }
    copy_keys = {file.digest: key for key, file in copies}
    incomplete_keys = {match.owner.key for match in stored if match.owner and not match.is_present}
    for match in others:
        if recording := recordings_by_digest.get(match.file.digest):
            match.copy_of = Copy(recording, Relation.SAME)
        elif (key := copy_keys.get(match.file.digest)) and key not in incomplete_keys:
            match.copy_of = Copy(study.get_recording(key), Relation.SAME)
    enrollment_digests = study.list_enrollment_digests()
    unknown = [match for match in others if not match.copy_of and match.file.digest not in enrollment_digests]
    unknown += [match for match in others if _provides_missing_fingerprint(study, match)]
    if unknown and (recordings_by_digest or study.has_erasures()):
        _match_by_fingerprint(study, stored, unknown, worker_pool)
    _adopt_unanalyzed(stored, others)
    return [match for match in stored if match.is_present or not _has_only_failed(match.owner)] + [
        match for match in others if match.is_present
    ]


def holds_recording(study: StudyRepository, recording: Recording, file: SourceFile) -> bool:
    """Return whether the path of `file`, a source or a copy, still holds audio of `recording`."""
    if not file.path or file.is_available() or not recording.analysis:
        return True
    try:
        fingerprint = _compute_file_fingerprint(file)
    except InputError:
        return True  # the bytes may be a damaged copy
    originals = (_Original(study, FileMatch(source, recording)) for source in recording.files)
    return any(original.compare(fingerprint, is_any_offset=True) for original in originals)


def save_missing_fingerprints(study: StudyRepository, recording: Recording) -> None:
    """Fingerprint the available files of `recording` that no stage has read yet."""
    for file in recording.files:
        if not study.get_fingerprint(recording.key, file.digest) and (fingerprint := try_compute_fingerprint(file)):
            study.save_fingerprint(recording.key, file.digest, fingerprint)


def try_compute_fingerprint(file: SourceFile) -> AudioFingerprint | None:
    """Return None if `file` is missing, modified or undecodable."""
    try:
        return _compute_file_fingerprint(file) if file.is_available() else None
    except InputError:
        return None


def _provides_missing_fingerprint(study: StudyRepository, match: FileMatch) -> bool:
    """Return whether `match` has the bytes of a source that format 1 withheld, which left no fingerprint."""
    recording = match.copy_of.recording if match.copy_of else None
    return bool(recording and recording.withheld and not study.get_fingerprint(recording.key, match.file.digest))


def _has_only_failed(recording: Recording | None) -> bool:
    return recording is not None and bool(recording.failure) and not recording.analysis


def _inspect_files(
    paths: Sequence[Path], stored: Sequence[SourceFile], known: Sequence[SourceFile], worker_pool: WorkerPool
) -> list[SourceFile]:
    """Return the current state of the `stored` files and of `paths`. Only files unlike a `known` one are read."""
    known_by_path = {file.path: file for file in known}
    stored_paths = (file.path for file in stored if file.path and os.path.isfile(file.path))  # noqa: PTH113  no raise
    files = {path: known_by_path.get(path) or SourceFile(path) for path in (*stored_paths, *paths)}
    modified_paths = [path for path, file in files.items() if not file.is_unmodified()]
    for path, file in worker_pool.map("Reading", _inspect_file, modified_paths, lambda _: 1):
        if isinstance(file, SourceFile):  # an unreadable file fails later, in its recording's job
            files[path] = file
    return list(files.values())


def _inspect_file(path: Path) -> SourceFile:
    file = hash_file(path)
    with suppress(InputError):
        return replace(file, seconds=probe_file(path).seconds)
    return file


def _match_by_digest(
    stored: Sequence[FileMatch], files: Sequence[SourceFile], given: Collection[Path]
) -> list[FileMatch]:
    """Update each of `stored` with the file that has its bytes, and return the remaining `files`."""
    remaining = {file.path: file for file in files}
    stored_identities = {(match.file.path, match.file.digest) for match in stored}
    moved_files = defaultdict(list)
    for file in files:
        if file.digest and (file.path, file.digest) not in stored_identities:
            moved_files[file.digest].append(file)
    for match in stored:
        path, digest = match.file.path, match.file.digest
        unmoved_file = remaining.pop(path) if path in remaining and remaining[path].digest == digest else None
        copies = [copy for copy in moved_files[digest] if copy.path in remaining]
        same_name_copies = [copy for copy in copies if copy.path and path and copy.path.name == path.name]
        # A copy with the same name takes over if the user gave it and did not give the original.
        if unmoved_file and (path in given or not same_name_copies):
            _set_source(match, unmoved_file)
        elif copies:
            _set_source(match, remaining.pop((same_name_copies or copies)[0].path))
        else:
            match.is_present = False
    return list(map(FileMatch, remaining.values()))


def _set_source(match: FileMatch, file: SourceFile) -> None:
    match.file, match.is_present = replace(file, part=match.file.part, offset=match.file.offset), True


def _adopt_unanalyzed(stored: Sequence[FileMatch], others: Sequence[FileMatch]) -> None:
    """Give a recording without an analysis the new content at its path, as it has no results that could be wrong."""
    others_by_path = {other.file.path: other for other in others if other.is_present and not other.copy_of}
    for match in stored:
        is_replaceable = not match.is_present and match.owner and not match.owner.analysis
        if is_replaceable and (other := others_by_path.pop(match.file.path, None)):
            _set_source(match, other.file)
            other.is_present = False


def _compute_file_fingerprint(file: SourceFile) -> AudioFingerprint:
    return audio_fingerprint.compute_fingerprint(Mixdown([Track(file.path or Path())]))


def _is_edited_copy(original: AudioFingerprint, candidate: AudioFingerprint) -> bool:
    """Return whether excerpts of `candidate` are in `original`, each at its own offset, as after passages are cut."""
    frame_count = candidate.signs.shape[1]
    starts = range(0, frame_count - _EXCERPT_FRAMES + 1, max(_EXCERPT_FRAMES, frame_count // _MAX_EXCERPT_COUNT))
    excerpts = (AudioFingerprint(candidate.signs[:, start : start + _EXCERPT_FRAMES]) for start in starts)
    offsets = (audio_fingerprint.find_copy_offset(original, excerpt) for excerpt in excerpts)
    return sum(offset is not None for offset in offsets) >= _MIN_MATCHING_EXCERPT_COUNT


class _Original:
    """A stored file that other files are compared with."""

    def __init__(self, study: StudyRepository, match: FileMatch) -> None:
        assert match.owner
        self.match, self.recording = match, match.owner
        self.fingerprint = study.get_fingerprint(self.recording.key, match.file.digest)
        self.seconds = self.fingerprint.seconds if self.fingerprint else self.recording.seconds
        self.is_restricted = bool(self.recording.withheld or len(get_excluded_intervals(self.recording.edits)))
        """Whether it has speech that must reach no output, from any copy."""

    def compare(self, fingerprint: AudioFingerprint, *, is_any_offset: bool) -> Relation | None:
        if self.fingerprint:
            if not (is_any_offset or audio_fingerprint.have_similar_start(self.fingerprint, fingerprint)):
                return None
            if (offset := audio_fingerprint.find_copy_offset(self.fingerprint, fingerprint)) is None:
                is_edited_copy = is_any_offset and _is_edited_copy(self.fingerprint, fingerprint)
                return Relation.SHIFTED if is_edited_copy else None
            if abs(offset) > MAX_DELAY_SECONDS:
                return Relation.SHIFTED if self.is_restricted else None
        elif not self._has_same_speech_activity(fingerprint):
            return None
        if abs(fingerprint.seconds - self.seconds) <= MAX_PADDING_SECONDS:
            return Relation.SAME
        return Relation.EXTENDED if fingerprint.seconds > self.seconds else Relation.TRUNCATED

    def adopt_fingerprint(self, study: StudyRepository, fingerprints: Mapping[str, AudioFingerprint]) -> None:
        """Store the fingerprint of a complete copy in `fingerprints` (by digest), to recognize trimmed copies."""
        copies = (item for item in fingerprints.values() if self.compare(item, is_any_offset=False) is Relation.SAME)
        if fingerprint := fingerprints.get(self.match.file.digest) or next(copies, None):
            self.fingerprint = fingerprint
            with study.transaction():
                study.save_fingerprint(self.recording.key, self.match.file.digest, fingerprint)

    def _has_same_speech_activity(self, fingerprint: AudioFingerprint) -> bool:
        """Format 1 stored no fingerprint, so the turns stand in for it until the source has been read again."""
        if not (analysis := self.recording.analysis) or len(self.recording.files) > 1:
            return False
        turn_spans = [(turn.start, turn.end) for turn in analysis.decode_diarization().turns]
        spans = timeline.union(turn_spans, self.recording.withheld.spans if self.recording.withheld else ())
        return audio_fingerprint.matches_speech_activity(fingerprint, spans)


def _match_by_fingerprint(
    study: StudyRepository, stored: Sequence[FileMatch], unknown: Sequence[FileMatch], worker_pool: WorkerPool
) -> None:
    """Set `copy_of` in `unknown`. A complete copy of a file that is not present becomes that file's source."""
    withheld = [FileMatch(file, owner) for owner in study.list_recordings() if owner.withheld for file in owner.files]
    originals = [
        _Original(study, match)
        for match in (*withheld, *stored)
        if match.owner and (match.owner.analysis or match.owner.withheld)
    ]
    index = _OriginalIndex(originals)
    erased_enrollments = study.list_erased_enrollment_fingerprints()
    files = [match.file for match in unknown if erased_enrollments or index.may_have_original(match.file)]
    results = dict(worker_pool.map("Comparing", _compute_file_fingerprint, files, lambda file: 1 + file.seconds))
    fingerprints = {file.digest: result for file, result in results.items() if isinstance(result, AudioFingerprint)}
    for item in originals:
        if item.recording.withheld and not item.fingerprint:
            item.adopt_fingerprint(study, fingerprints)
    for match in sorted(unknown, key=lambda match: match.file.path not in index.absent_by_path):
        if isinstance(result := results.get(match.file), TellapartError):
            if original := index.absent_by_path.get(match.file.path):
                original.match.failure, match.is_present = str(result), False
        elif result:
            for original, is_any_offset in index.iter_candidates(match.file, result):
                if relation := original.compare(result, is_any_offset=is_any_offset):
                    _record_copy(original, match, relation)
                    break
            else:
                offsets = (audio_fingerprint.find_copy_offset(erased, result) for erased in erased_enrollments)
                match.is_erased_enrollment = any(offset is not None for offset in offsets)


def _record_copy(original: _Original, match: FileMatch, relation: Relation) -> None:
    recording = original.recording
    # Added audio would shift the later parts, and would escape the exclusion of a whole recording.
    can_extend = not recording.edits or (len(recording.files) == 1 and bool(recording.diarization.turns))
    if not original.match.is_present and (relation is Relation.SAME or (relation is Relation.EXTENDED and can_extend)):
        _set_source(original.match, match.file)
        original.match.failure, match.is_present = None, False
    else:
        match.copy_of = Copy(recording, relation)


class _OriginalIndex:
    """Selects the few stored files that a file has to be compared with."""

    def __init__(self, originals: Sequence[_Original]) -> None:
        self._by_duration = sorted(originals, key=lambda original: original.seconds)
        self._restricted = [original for original in originals if original.is_restricted]
        self.absent_by_path = {item.match.file.path: item for item in originals if not item.match.is_present}
        self._absent_by_stem = defaultdict(list)
        for original in originals:
            if not original.match.is_present and original.match.file.path:
                self._absent_by_stem[original.match.file.path.stem].append(original)

    def may_have_original(self, file: SourceFile) -> bool:
        """Return whether `file` is worth decoding, judging by the duration in its header."""
        return bool(self._restricted or self.absent_by_path or self._find_by_duration(file.seconds))

    def iter_candidates(self, file: SourceFile, fingerprint: AudioFingerprint) -> Iterator[tuple[_Original, bool]]:
        """Yield originals, the likeliest first, each with whether a copy at any time offset counts."""
        yield from ((original, True) for original in self._restricted if original.recording.withheld)
        same_stem = self._absent_by_stem[file.path.stem] if file.path else []
        for original in sorted(same_stem, key=lambda original: original.match.file.path != file.path):
            yield original, False
        for original in sorted(self._find_by_duration(fingerprint.seconds), key=lambda item: item.match.is_present):
            yield original, False
        yield from ((original, False) for original in self.absent_by_path.values())
        yield from ((original, True) for original in self._restricted if not original.recording.withheld)

    def _find_by_duration(self, seconds: float) -> list[_Original]:
        start, end = (
            bisect_left(self._by_duration, seconds + margin, key=lambda original: original.seconds)
            for margin in (-MAX_PADDING_SECONDS, MAX_PADDING_SECONDS)
        )
        return self._by_duration[start:end]

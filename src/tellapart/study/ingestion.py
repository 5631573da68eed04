"""Synchronize the study's recordings with the source files and the manifest.

A recording is identified by its content. Its decisions and its manifest row follow that content to any path and
through re-encoding, and never pass to other content at the same path.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from tellapart.errors import UsageError
from tellapart.formats.manifest import Manifest, ManifestEntry, ManifestFile, merge_row_order
from tellapart.parallel import WorkerPool
from tellapart.study import identity_stage
from tellapart.study.lookup import list_path_words
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository
from tellapart.study.source_matching import FileMatch, Relation, match_sources
from tellapart.study.sources import SourceFile, assign_recording_names, normalize_name

_logger = logging.getLogger(__name__)

Rows = dict[Path | None, tuple[ManifestEntry, ManifestFile]]

_MAX_LISTED_NAMES = 3


@dataclass
class _FileGroup:
    """The files of one recording, and the recordings that they have belonged to."""

    entry: ManifestEntry | None
    files: list[SourceFile] = field(default_factory=list)
    owners: list[Recording] = field(default_factory=list)
    failure: str | None = None


def sync_recordings(
    study: StudyRepository, paths: Sequence[Path], manifest: Manifest | None, worker_pool: WorkerPool
) -> tuple[set[str], list[str]]:
    """Store the files at `paths`. Return the keys of their recordings, and a message for each undecodable source."""
    paths, previous = _exclude_study_files(study, paths), study.list_recordings()
    matches = list(_exclude_enrollments(study, match_sources(study, paths, worker_pool)))
    pending_entries = study.list_pending_entries()
    rows = _match_rows(matches, manifest, Manifest(tuple(pending_entries)))
    matched_files = {file for _, file in rows.values()}
    revised_entries = _keep_rows_with_recordings(previous, matches, rows, manifest)
    with study.transaction():
        matches = list(_exclude_copies(study, _exclude_erased(study, matches, rows), rows))
        recordings = _build_recordings(_group_files(matches, rows, revised_entries), previous, study)
        matched_files.update(file for entry in revised_entries.values() for file in entry.files)
        pending_entries = [entry for entry in pending_entries if not matched_files.issuperset(entry.files)]
        if manifest:
            new_entries = [entry for entry in manifest.entries if not matched_files.issuperset(entry.files)]
            pending_entries = _update_pending_entries(study, pending_entries, new_entries, manifest)
            recordings, pending_entries = _renumber_entries(study, recordings, pending_entries, manifest)
            _warn(
                "%d recording(s) have no row in the manifest, such as %s.", (r.name for r in recordings if not r.entry)
            )
        _save_recordings(study, previous, recordings)
        study.save_pending_entries(pending_entries)
    given_paths = set(paths)
    keys = {recording.key for recording in recordings if any(file.path in given_paths for file in recording.files)}
    return keys, [match.failure for match in matches if match.failure]


def _warn(message: str, names: Iterable[object]) -> None:
    """Log `message` with the number of `names` and the first few, unless there are none."""
    if name_list := list(map(str, names)):
        _logger.warning(message, len(name_list), ", ".join(name_list[:_MAX_LISTED_NAMES]))


# Files that do not become recordings


def _exclude_study_files(study: StudyRepository, paths: Sequence[Path]) -> list[Path]:
    directories = {parent for parent in {p.parent for p in paths} if parent.resolve().is_relative_to(study.directory)}
    if directories:
        _logger.warning("Files inside the study, as in %s, are not taken as recordings.", min(directories))
    return [path for path in paths if path.parent not in directories]


def _exclude_enrollments(study: StudyRepository, matches: Iterable[FileMatch]) -> Iterator[FileMatch]:
    paths, digests = {enrollment.file.path for enrollment in study.list_enrollments()}, study.list_enrollment_digests()
    for match in matches:
        if not match.owner and (match.file.path in paths or match.file.digest in digests):
            _logger.warning("%s is an enrollment sample, so it is not taken as a recording.", match.file.path)
        else:
            yield match


def _exclude_erased(study: StudyRepository, matches: Sequence[FileMatch], rows: Rows) -> list[FileMatch]:
    """Remove the new files, and the manifest rows, that belong to an erased person."""
    if not study.has_erasures():
        return list(matches)
    kept, withheld_paths = [], []
    for match in matches:
        path, entry = match.file.path, rows[match.file.path][0] if match.file.path in rows else None
        has_erased_row = entry is not None and _names_erased_person(study, entry)
        if match.owner:
            if has_erased_row:
                _logger.warning("The manifest gives %s to a forgotten person. Its row is not stored.", match.owner.name)
                del rows[path]
            kept.append(match)
        elif has_erased_row or _is_erased_file(study, match, entry):
            withheld_paths.append(path)
            if has_erased_row and not study.is_erased("file", match.file.digest):
                study.erase_identifier("file", match.file.digest)
        else:
            kept.append(match)
    _warn("%d file(s) are withheld, because they belong to a forgotten person: %s.", withheld_paths)
    return kept


def _names_erased_person(study: StudyRepository, entry: ManifestEntry) -> bool:
    return study.is_erased("patient", entry.patient or "") or study.is_erased(
        "doctor", normalize_name(entry.doctor or "")
    )


def _is_erased_file(study: StudyRepository, match: FileMatch, entry: ManifestEntry | None) -> bool:
    if match.is_erased_enrollment or (match.copy_of and match.copy_of.recording.withheld):
        return True
    if entry and entry.patient:
        return False
    words = list_path_words(match.file.path or Path())
    return study.is_erased("file", match.file.digest) or any(study.is_erased("word", word) for word in words)


def _exclude_copies(study: StudyRepository, matches: Sequence[FileMatch], rows: Rows) -> Iterator[FileMatch]:
    """Store the copies of known recordings as such. A copy with a manifest row of its own is a new recording."""
    known_copies, duplicates = {(key, file) for key, file in study.list_source_copies()}, []
    for match in matches:
        if not match.copy_of:
            yield match
            continue
        (recording, relation), path = match.copy_of, match.file.path
        recording_files = [rows[file.path][0].files for file in recording.files if file.path in rows]
        recording_files += [recording.entry.files] if recording.entry else []
        if path in rows and rows[path][0].files not in recording_files:
            yield match
            continue
        if (recording.key, match.file) not in known_copies:
            study.save_source_copy(recording.key, match.file)
        if relation is Relation.SAME:
            duplicates.append(f"{path} ({recording.name})")
        elif relation is Relation.TRUNCATED:
            _logger.warning(
                "%s holds only the start of %s, and is not used. If it is still being copied, run again afterwards. "
                "To analyze it by itself, give it a new name and a manifest row.",
                *(path, recording.name),
            )
        else:
            message = "%s holds part of %s, and is not used. To analyze it by itself, give it a manifest row."
            _logger.warning(message, path, recording.name)
    _warn("%d file(s) are copies of recordings that the study has, and are not counted again: %s.", duplicates)


# Manifest rows


def _match_rows(matches: Sequence[FileMatch], manifest: Manifest | None, pending: Manifest) -> Rows:
    """Match paths with `manifest` and then, if they have no complete row yet, with the `pending` rows."""
    rows: Rows = {}
    if manifest:
        rows.update(
            manifest.match_paths(dict.fromkeys(match.file.path for match in matches if match.file.path)).items()
        )
    incomplete_files = {entry.files for entry in pending.entries}
    unmatched_paths = [
        match.file.path
        for match in matches
        if match.file.path and match.file.path not in rows and match.is_present
        if not (match.owner and match.owner.entry) or match.owner.entry.files in incomplete_files
    ]
    rows.update(pending.match_paths(unmatched_paths).items())
    return rows


def _keep_rows_with_recordings(
    recordings: Sequence[Recording], matches: Sequence[FileMatch], rows: Rows, manifest: Manifest | None
) -> dict[str, ManifestEntry]:
    """Remove from `rows` each that describes a stored recording but names a path that now holds other audio.

    Return, by recording key, the rows of `manifest` that describe a stored recording, wherever its files are now.
    """
    described = defaultdict(list)
    for recording in recordings:
        if recording.analysis and recording.entry and len(recording.files) == len(recording.entry.files):
            described[_get_visit_key(recording.entry)].append(recording)
    for match in matches:
        if match.is_present and not match.copy_of and match.file.path in rows:
            originals = described.get(_get_visit_key(rows[match.file.path][0]))
            if originals and not (match.owner and match.owner.entry):
                _logger.warning(
                    "%s is not the audio of %s, so it does not get that manifest row. Give it a row with its own "
                    "patient id, or another name.",
                    *(match.file.path, originals[0].name),
                )
                del rows[match.file.path]
    entries = manifest.entries if manifest else ()
    return {recording.key: entry for entry in entries for recording in described.get(_get_visit_key(entry), ())}


def _get_visit_key(entry: ManifestEntry) -> Hashable:
    """Return a key that stays the same when a row is revised, and differs for a row about another visit."""
    return entry.files, entry.name, entry.visit, entry.date, entry.patient or tuple(entry.values.items())


def _update_pending_entries(
    study: StudyRepository, old_entries: Sequence[ManifestEntry], new_entries: list[ManifestEntry], manifest: Manifest
) -> list[ManifestEntry]:
    """Return the rows to keep for later files. After an erasure, a new unmatched row may be that person's."""
    new_entries = [entry for entry in new_entries if not _names_erased_person(study, entry)]
    remedy = "Give it again when you add them" if study.has_erasures() else "They are kept for later runs"
    names = (entry.name or entry.files[0].name for entry in new_entries)
    _warn(f"The manifest lists %d recording(s) that were not found, such as %s. {remedy}.", names)
    revised_names = {file.name.casefold() for entry in manifest.entries for file in entry.files}
    kept = [entry for entry in old_entries if revised_names.isdisjoint(file.name.casefold() for file in entry.files)]
    return kept if study.has_erasures() else kept + new_entries


def _renumber_entries(
    study: StudyRepository, recordings: Sequence[Recording], pending: Sequence[ManifestEntry], manifest: Manifest
) -> tuple[list[Recording], list[ManifestEntry]]:
    """Give the rows of all manifests so far one order. A row is identified by its files."""
    current_files = {recording.key: recording.entry.files for recording in recordings if recording.entry}
    old_rows = [(entry.index, entry.files) for entry in study.list_pending_entries()]
    old_rows += [
        (recording.entry.index, current_files[recording.key])
        for recording in study.list_recordings()
        if recording.entry and recording.key in current_files
    ]
    old_order = list(dict.fromkeys(files for _, files in sorted(old_rows, key=lambda row: row[0])))
    order = merge_row_order(old_order, [entry.files for entry in manifest.entries])
    indices = {files: index for index, files in enumerate(order)}

    def renumber_entry(entry: ManifestEntry) -> ManifestEntry:
        return replace(entry, index=indices[entry.files])

    reindexed_recordings = [replace(item, entry=item.entry and renumber_entry(item.entry)) for item in recordings]
    return reindexed_recordings, list(map(renumber_entry, pending))


# Recordings


def _group_files(matches: Sequence[FileMatch], rows: Rows, revised: dict[str, ManifestEntry]) -> list[_FileGroup]:
    """Group files as `rows` say. Files without a row stay as they were."""
    groups: dict[Hashable, _FileGroup] = {}
    occupied_paths = {match.file.path for match in matches if match.is_present}
    displaced_keys = {
        match.owner.key
        for match in matches
        if match.owner and not match.is_present and match.file.path in occupied_paths
    }
    match_counts: Counter[ManifestFile] = Counter()  # a name without an extension may match two recordings
    for match in matches:
        file, owner = match.file, match.owner
        if file.path in rows and not (owner and owner.key in displaced_keys):
            entry, manifest_file = rows[file.path]
            match_counts[manifest_file] += 1
            group = groups.setdefault((entry.files, match_counts[manifest_file]), _FileGroup(entry))
            file = msgspec.structs.replace(file, part=manifest_file.part, offset=manifest_file.offset or 0.0)
        elif owner:
            group = groups.setdefault(owner.key, _FileGroup(revised.get(owner.key, owner.entry)))
        else:
            group = groups.setdefault(file.path, _FileGroup(None))
        group.files.append(file)
        group.owners += [owner] if owner else []
        group.failure = group.failure or match.failure or (owner.failure if owner and match.is_present else None)
    return list(groups.values())


def _build_recordings(
    groups: Sequence[_FileGroup], previous: Sequence[Recording], study: StudyRepository
) -> list[Recording]:
    """Continue a recording if its times stay valid in a group. Every other group becomes a new recording."""
    kept: dict[str, Recording] = {}
    new_groups = []
    for group in groups:
        group.files.sort(key=lambda file: file.part)
        owner = group.owners[0] if len({owner.key for owner in group.owners}) == 1 else None
        if owner and owner.key not in kept and (not owner.analysis or _keeps_times(owner, group)):
            kept[owner.key] = replace(owner, files=tuple(group.files), entry=group.entry, failure=group.failure)
        else:
            new_groups.append(group)
    renamed = {old.key: new for old in previous if (new := kept.get(old.key)) and _has_new_name(old, new)}
    requests = [(new.files[0].path or Path(), new.entry.name if new.entry else None) for new in renamed.values()]
    for key, name in zip(renamed, assign_recording_names(requests, (old.name for old in previous)), strict=True):
        kept[key] = replace(kept[key], name=name)
    used_names = [*(old.name for old in previous if old.withheld or old.key in kept), *(kept[k].name for k in renamed)]
    requests = [(group.files[0].path or Path(), group.entry.name if group.entry else None) for group in new_groups]
    named_groups = zip(new_groups, assign_recording_names(requests, used_names), strict=True)
    numbered_groups = enumerate(named_groups, study.get_next_recording_key())
    added = [Recording(str(key), name, tuple(group.files), group.entry) for key, (group, name) in numbered_groups]
    return [*kept.values(), *added]


def _keeps_times(recording: Recording, group: _FileGroup) -> bool:
    """Return whether `group` starts with all files of `recording`, at their old offsets."""
    if len(group.owners) != len(recording.files):
        return False
    old_files, new_files = recording.files, group.files[: len(recording.files)]
    added_digests = {file.digest for file in group.files[len(old_files) :]}
    is_reordered = any(old.digest in added_digests for old in old_files) or any(
        old.digest != new.digest and new.digest in {file.digest for file in old_files}
        for old, new in zip(old_files, new_files, strict=True)
    )
    old_layout, new_layout = (
        [(file.part == files[0].part, file.offset) for file in files] for files in (old_files, new_files)
    )
    return not is_reordered and old_layout == new_layout


def _has_new_name(old: Recording, new: Recording) -> bool:
    name = new.entry and new.entry.name
    return bool(name and name != (old.entry and old.entry.name) and normalize_name(name) != normalize_name(old.name))


def _save_recordings(study: StudyRepository, previous: Sequence[Recording], recordings: Sequence[Recording]) -> None:
    previous_by_key, keys = {recording.key: recording for recording in previous}, {item.key for item in recordings}
    removed = [old for old in previous if old.key not in keys and not old.withheld]
    for old in sorted(removed, key=lambda old: bool(old.get_tracks())):  # a missing source is the first thing to report
        _delete_recording(study, old)
    for recording in recordings:
        if recording != (old_recording := previous_by_key.get(recording.key)):
            study.save_recording(recording)
            current = {(file.path, file.digest) for file in recording.files}
            for file in old_recording.files if old_recording else ():
                if (file.path, file.digest) not in current:
                    study.save_source_copy(recording.key, file)


def _delete_recording(study: StudyRepository, recording: Recording) -> None:
    """Delete a recording whose files the manifest has rearranged, or one that only failed and has gone."""
    problem = f"The manifest rearranges the files of {recording.name}"
    if recording.analysis and not recording.get_tracks():
        raise UsageError(f"{problem}, and they are missing. Give them too.")
    if recording.has_decisions:
        raise UsageError(f"{problem}, so its corrections would not apply. Undo them first, with tellapart fix --undo.")
    if recording.analysis:
        _logger.warning("%s, so they are analyzed as a new recording.", problem)
    identity_stage.release_speakers(study, lambda key: key.recording == recording.key)
    study.delete_recording(recording.key)

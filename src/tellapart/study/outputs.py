"""Write the study directory from the repository. A file is rewritten only if its content changes."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tellapart.audio.splice import TimeMapEntry
from tellapart.audio.write import concatenate_files, try_extend_concatenation
from tellapart.errors import InputError, TellapartError
from tellapart.filesystem import write_atomically, write_text
from tellapart.formats.rttm import format_rttm
from tellapart.formats.tables import TIME_MAP_COLUMNS, format_time_map_row, write_table, write_time_map
from tellapart.parallel import WorkerPool
from tellapart.records import AudioKind
from tellapart.study.output_cache import OutputCache, require_disk_space
from tellapart.study.output_tables import build_tables
from tellapart.study.prosody_audio import get_prosody_paths
from tellapart.study.records import Recording, hash_inputs
from tellapart.study.repository import StudyRepository
from tellapart.study.speaker_audio import Visit, compute_joined_key, compute_visit_offsets, group_visits_by_label

_MAX_APPENDED_VISITS = 64  # bounds the search for an earlier joined file; a larger batch amortizes a rewrite
_MAX_IN_PROCESS_BYTES = 64 << 20  # copying this much takes less time than starting a worker


class _Prefix(NamedTuple):
    """An earlier version of a joined file, which holds the first visits."""

    path: Path
    visit_count: int


@dataclass(frozen=True)
class _OutputFile:
    path: str
    """Relative to the study directory."""
    cache_key: str
    write: Callable[[Path], None] | None = None
    """Set for a text file, which the main process writes."""
    part_keys: Sequence[str] = ()
    """Set for joined audio: the cache keys of its visits."""


@dataclass(frozen=True)
class _JoinTask:
    part_paths: Sequence[Path]
    output_path: Path
    byte_counts: Sequence[int]
    """The size of each of `part_paths`."""
    prefix: _Prefix | None

    @property
    def new_byte_count(self) -> int:
        """The size of the parts that `prefix` lacks."""
        return sum(self.byte_counts[self.prefix.visit_count if self.prefix else 0 :])


def publish_outputs(
    study: StudyRepository, output_cache: OutputCache, recordings: Sequence[Recording], worker_pool: WorkerPool
) -> None:
    """Write, rename and delete files until the study directory matches the repository."""
    outputs = list(_list_outputs(study, output_cache, recordings))
    output_cache.assign_paths({output.cache_key: output.path for output in outputs})
    for output in outputs:
        if output.write and not output_cache.find_file(output.cache_key):
            output.write(output_cache.work_directory / output.cache_key)
        output_cache.publish_file(output.cache_key)
    missing_joins = [output for output in outputs if output.part_keys and not output_cache.find_file(output.cache_key)]
    _join_visits(missing_joins, output_cache, worker_pool)
    part_keys = (key for output in outputs for key in output.part_keys)
    output_cache.remove_stale_files({*part_keys, *_list_undo_keys(study, recordings)})


def describe_removed_audio(study: StudyRepository, previous_paths: Mapping[str, str]) -> Iterator[str]:
    """Say what a change of the options `audio` or `roles` removed. `previous_paths` are the outputs before it."""
    paths = study.get_output_paths()
    current_paths = set(paths.values())
    removed_count = sum(
        path.endswith(".wav") and key not in paths and path not in current_paths for key, path in previous_paths.items()
    )
    if removed_count:
        yield (
            f"Removed {removed_count:,} audio files that --audio or --roles no longer asks for. "
            "A run with the earlier options writes them again from the sources."
        )
    audio_by_recording = study.get_all_speaker_audio()
    if kept_count := sum(
        any(key in paths for audio in audio_by_recording.get(recording.key, ()) for key in audio.cache_keys)
        for recording in study.list_recordings()
        if not recording.get_tracks()
    ):
        yield f"Recordings whose audio stays, because their sources are missing or withheld: {kept_count:,}."


def _list_undo_keys(study: StudyRepository, recordings: Sequence[Recording]) -> Iterator[str]:
    """Yield the cache keys of the audio of edited recordings that have no source, which an undo would need."""
    for recording in recordings:
        if recording.edits and not recording.get_tracks():
            yield from (key for audio in study.list_speaker_audio(recording.key) for key in audio.cache_keys)


def _find_prefix(output_cache: OutputCache, visit_count: int, compute_key: Callable[[int], str]) -> _Prefix | None:
    """Return the longest cached file among those that `compute_key` gives for fewer than `visit_count` visits."""
    for count in range(visit_count - 1, 0, -1)[:_MAX_APPENDED_VISITS]:
        if path := output_cache.find_file(compute_key(count)):
            return _Prefix(path, count)
    return None


def _plan_join(output: _OutputFile, output_cache: OutputCache) -> _JoinTask:
    part_paths = list(filter(None, map(output_cache.find_file, output.part_keys)))
    byte_counts = [path.stat().st_size for path in part_paths]
    prefix = _find_prefix(output_cache, len(part_paths), lambda count: hash_inputs(output.part_keys[:count]))
    return _JoinTask(part_paths, output_cache.staging_directory / output.cache_key, byte_counts, prefix)


def _join_visits(outputs: Sequence[_OutputFile], output_cache: OutputCache, worker_pool: WorkerPool) -> None:
    if tasks := [_plan_join(output, output_cache) for output in outputs]:
        require_disk_space(output_cache.work_directory, sum(sum(task.byte_counts) for task in tasks))
    get_size = attrgetter("new_byte_count")
    in_process = sum(map(get_size, tasks)) <= _MAX_IN_PROCESS_BYTES
    for task, error in worker_pool.map("Joining", _write_joined_audio, tasks, get_size, in_process=in_process):
        if isinstance(error, TellapartError):
            raise TellapartError(f"Joined audio could not be written. {error}")
        output_cache.flush_file(task.output_path.name)
        output_cache.publish_file(task.output_path.name)


def _write_joined_audio(task: _JoinTask) -> None:
    if task.prefix and task.prefix.path.stat().st_nlink == 1:  # a hard link, as in a backup, must not change
        task.prefix.path.replace(task.output_path)
        count = task.prefix.visit_count
        with suppress(InputError):  # the earlier file is no longer audio
            if try_extend_concatenation(task.output_path, task.part_paths[:count], task.part_paths[count:]):
                return
    if len(task.part_paths) > 1:
        concatenate_files(task.part_paths, task.output_path)
        return
    with write_atomically(task.output_path) as temporary_path:
        shutil.copyfile(task.part_paths[0], temporary_path)


def _define_text_output(path: str, write: Callable[[Path], None], *inputs: object) -> _OutputFile:
    return _OutputFile(path, hash_inputs(path, *inputs), write)


def _list_outputs(
    study: StudyRepository, output_cache: OutputCache, recordings: Sequence[Recording]
) -> Iterator[_OutputFile]:
    for path, (header, rows) in build_tables(study, recordings).items():
        yield _define_text_output(path, partial(write_table, header=header, rows=rows), header, rows)
    for cache_key, path in get_prosody_paths(study, recordings).items():
        if output_cache.find_file(cache_key):
            yield _OutputFile(path, cache_key)
    speakers_by_recording = study.get_speakers_by_recording()
    for recording in recordings:
        if recording.analysis:
            labels = {key.speaker: speaker.label for key, speaker in speakers_by_recording[recording.key].items()}
            write = partial(_write_rttm, recording, labels)
            yield _define_text_output(f"rttm/{recording.name}.rttm", write, recording.diarization_hash, labels)
    audio_kinds = study.get_options().audio
    for label, visits in group_visits_by_label(study, recordings).items():
        yield from _list_audio_outputs(study, output_cache, label, visits, audio_kinds)


def _write_rttm(recording: Recording, labels: Mapping[str, str], path: Path) -> None:
    turns = [replace(turn, speaker=labels[turn.speaker]) for turn in recording.diarization.turns]
    write_text(path, format_rttm(turns, recording.name))


def _list_audio_outputs(
    study: StudyRepository, output_cache: OutputCache, label: str, visits: Sequence[Visit], kinds: Sequence[AudioKind]
) -> Iterator[_OutputFile]:
    """Audio of a kind that is no longer requested is kept if its source is missing."""
    for recording, audio in visits:
        if ("timeline" in kinds or not recording.get_tracks()) and output_cache.find_file(audio.timeline_cache_key):
            yield _OutputFile(f"timeline/{label}/{recording.name}.wav", audio.timeline_cache_key)
    spliced_visits = [visit for visit in visits if output_cache.find_file(visit.audio.cache_key)]
    for visit in spliced_visits:
        if "visits" in kinds or ("joined" not in kinds and not visit.recording.get_tracks()):
            yield from _list_visit_outputs(study, f"audio/{label}/{visit.recording.name}", visit)
    if spliced_visits and "joined" in kinds:
        yield from _list_joined_outputs(study, f"audio/{label}", spliced_visits)


def _list_visit_outputs(study: StudyRepository, stem: str, visit: Visit) -> Iterator[_OutputFile]:
    yield _OutputFile(f"{stem}.wav", visit.audio.cache_key)
    source_paths = [file.path for file in visit.recording.files]
    yield _define_text_output(
        f"{stem}.csv",
        lambda path: write_time_map(path, _load_time_map(study, visit)),
        visit.audio.cache_key,
        source_paths,
    )


def _list_joined_outputs(study: StudyRepository, stem: str, visits: Sequence[Visit]) -> Iterator[_OutputFile]:
    part_keys = [audio.cache_key for _, audio in visits]
    yield _OutputFile(f"{stem}.wav", compute_joined_key(visits), part_keys=part_keys)
    sources = [(recording.name, [file.path for file in recording.files]) for recording, _ in visits]
    yield _define_text_output(f"{stem}.csv", partial(_write_joined_time_map, study, visits), part_keys, sources)


def _write_joined_time_map(study: StudyRepository, visits: Sequence[Visit], path: Path) -> None:
    rows = (
        (visit.recording.name, *format_time_map_row(entry))
        for visit, offset in zip(visits, compute_visit_offsets(visits), strict=False)
        for entry in _load_time_map(study, visit, offset)
    )
    write_table(path, ("recording", *TIME_MAP_COLUMNS), rows)


def _load_time_map(study: StudyRepository, visit: Visit, offset: float = 0.0) -> Iterator[TimeMapEntry]:
    """Yield the time map of `visit` with current source paths, and with `offset` seconds added to each start."""
    source_paths = dict(enumerate(file.path for file in visit.recording.files))
    for entry in study.get_time_map(visit.recording.key, visit.audio.speaker):
        source_path = source_paths.get(entry.file_index)
        yield TimeMapEntry(
            entry.start + offset, source_path, entry.channel, entry.source_start, entry.source_end, entry.separated
        )

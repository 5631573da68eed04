"""A speech dataset: utterance clips under pseudonyms, split by person."""

import csv
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tellapart import timeline
from tellapart.audio.mixdown import extract_spans
from tellapart.errors import TellapartError, UsageError
from tellapart.export.clips import ClipConfig, find_free_spans, plan_clips, write_flac
from tellapart.export.dataset_formats import CARD_FILENAME, METADATA_FILENAME, write_card, write_split
from tellapart.export.dataset_table import Clip, DatasetTable, SplitTotals, build_table
from tellapart.export.open_items import describe_open_items, find_duplicates, find_subjects, find_unresolved_speakers
from tellapart.export.registration import register_export
from tellapart.export.splits import SPLITS, Ratios, update_splits
from tellapart.filesystem import PARTIAL_SUFFIX
from tellapart.identity.records import SpeakerKey
from tellapart.measures.levels import FrameLevels
from tellapart.measures.quality import measure_quality
from tellapart.parallel import WorkerPool
from tellapart.records import SAMPLE_RATE, Role
from tellapart.study.output_cache import require_disk_space
from tellapart.study.pseudonyms import KEY_FILENAME, Pseudonyms, issue_pseudonyms
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository
from tellapart.study.sources import DATASET_MARKER_FILENAME, FILE_MANAGER_FILENAMES
from tellapart.study.speaker_audio import get_sections, get_speaker_audio
from tellapart.timeline import Spans

_STAGING_NAME = f".dataset{PARTIAL_SUFFIX}"
_TOP_LEVEL_NAMES = (*SPLITS, "lhotse", "kaldi", CARD_FILENAME)
_SPLIT = f"({'|'.join(SPLITS)})"
_DATASET_PATH_PATTERN = re.compile(
    rf"{_SPLIT}/(P-[a-z]+_R-[a-z]+_\d+\.flac|{METADATA_FILENAME})"
    rf"|lhotse/(recordings|supervisions)_{_SPLIT}\.jsonl\.gz"
    rf"|kaldi/{_SPLIT}/(wav\.scp|segments|text|utt2spk|spk2utt|utt2dur|reco2dur)"
    rf"|{CARD_FILENAME}"
)
_BYTES_PER_SECOND = 2 * SAMPLE_RATE  # an upper bound for FLAC
_CONFIG = ClipConfig()


@dataclass(frozen=True)
class DatasetExport:
    directory: Path
    key: Path
    """The table that resolves the pseudonyms. It is in the study directory, and must stay there."""
    splits: Mapping[str, SplitTotals]
    """The totals of each split that has clips."""
    left_out: Mapping[str, int]
    """The number of omitted voices, by reason. A voice is one speaker in one recording."""
    notices: Sequence[str]
    """The open review items that concern exported recordings, persons who changed split, and absent classes."""
    failures: Sequence[str]


class _ClipJob(NamedTuple):
    recording: Recording
    path_prefixes: Mapping[str, Path]
    """By speaker: the path of each clip, without its start time and suffix."""


def validate_dataset_directory(directory: Path) -> None:
    """Raise `UsageError` unless `directory` is absent, empty or an earlier dataset with no file of the user's own."""
    if directory.is_file():
        raise UsageError(f"{directory} is a file. Give --out a new or empty directory.")
    is_dataset = (directory / DATASET_MARKER_FILENAME).is_file()
    for path in sorted(directory.rglob("*")):
        relative_path = path.relative_to(directory)
        if path.is_dir() or path.name in (*FILE_MANAGER_FILENAMES, DATASET_MARKER_FILENAME):
            continue
        if not (
            is_dataset
            and (relative_path.parts[0] == _STAGING_NAME or _DATASET_PATH_PATTERN.fullmatch(relative_path.as_posix()))
        ):
            raise UsageError(
                f"{directory} holds {relative_path}, which is not part of an exported dataset. "
                "Move it away, or give --out a new or empty directory."
            )


def export_dataset(
    study: StudyRepository,
    directory: Path,
    roles: Collection[Role],
    ratios: Ratios,
    class_column: str | None,
    column_names: Sequence[str],
    worker_pool: WorkerPool,
) -> DatasetExport:
    """Replace the content of `directory` with the clips of the speakers who have `roles`."""
    recordings, speakers = {recording.key: recording for recording in study.list_recordings()}, study.get_speakers()
    if class_column:
        column_names = [*(name for name in column_names if name != class_column), class_column]
    selected_keys, left_out = _select_speakers(study, roles)
    pseudonyms = issue_pseudonyms(study)
    _reject_foreign_dataset(study, directory, pseudonyms)
    persons = {speakers[key].person_id: pseudonyms.persons[str(speakers[key].person_id)] for key in selected_keys}
    splits, moved_persons = update_splits(study, persons, ratios, class_column)
    staging_directory = directory / _STAGING_NAME
    path_prefixes: dict[str, dict[str, Path]] = defaultdict(dict)
    for key in selected_keys:
        person_id = speakers[key].person_id
        stem = f"{persons[person_id]}_{pseudonyms.recordings[key.recording]}"
        path_prefixes[key.recording][key.speaker] = staging_directory / splits[person_id] / stem
    jobs = [_ClipJob(recordings[key], prefixes) for key, prefixes in path_prefixes.items()]
    with register_export(study, directory, "dataset", path_prefixes), _stage_content(directory):
        require_disk_space(staging_directory, _BYTES_PER_SECOND * sum(speakers[key].seconds for key in selected_keys))
        clips, failures = _collect_clips(jobs, directory, worker_pool)
        for key in set(selected_keys) - {clip.speaker_key for clip in clips}:
            left_out["no usable utterance" if recordings[key.recording].get_tracks() else "source file is missing"] += 1
        notices = describe_open_items(study.list_review_items(), {clip.speaker_key.recording for clip in clips})
        if moved_persons:
            notices.append(f"Persons moved to the split of a voice that may be theirs: {len(moved_persons):,}.")
        table = build_table(study, clips, pseudonyms, column_names)
        if class_column:
            notices += _describe_absent_classes(table, table.columns[-1].name)
        _write_indices(staging_directory, table, roles, left_out, notices)
    if not clips:
        failures.append(f"The dataset is empty: no usable voice has the role {' or '.join(roles)}.")
    key_path = study.directory / KEY_FILENAME
    return DatasetExport(directory, key_path, table.totals, dict(sorted(left_out.items())), notices, failures)


def _describe_absent_classes(table: DatasetTable, column_name: str) -> Iterator[str]:
    classes_by_split = {
        split: {str(row[column_name]) for row in rows if row[column_name] not in (None, "unknown")}
        for split, rows in table.rows.items()
    }
    for split, classes in classes_by_split.items():
        if absent_classes := set().union(*classes_by_split.values()) - classes:
            yield f"The {split} split has nobody with {column_name} {' or '.join(sorted(absent_classes))}."


def _reject_foreign_dataset(study: StudyRepository, directory: Path, pseudonyms: Pseudonyms) -> None:
    """Raise `UsageError` if `directory` holds another study's clips, which this study could not write again."""
    recording_names = {path.name.split("_")[1] for path in directory.glob("*/*.flac")}
    is_registered = any(export.path == directory for export in study.list_exports())
    if recording_names and recording_names.isdisjoint(pseudonyms.recordings.values()) and not is_registered:
        raise UsageError(f"{directory} holds the dataset of another study. Give --out a new or empty directory.")


def _select_speakers(study: StudyRepository, roles: Collection[Role]) -> tuple[list[SpeakerKey], Counter[str]]:
    """Return the speakers to export, and the number left out for each reason."""
    recordings, speakers, review_items = study.list_recordings(), study.get_speakers(), study.list_review_items()
    withheld_keys = {recording.key for recording in recordings if recording.withheld}
    duplicate_keys = find_duplicates(recordings, review_items)
    multi_speaker_keys = find_subjects(review_items, "blend")
    unresolved_keys = set() if "unknown" in roles else find_unresolved_speakers(speakers, review_items)
    selected_keys, left_out = [], Counter[str]()
    for key, speaker in speakers.items():
        if key.recording in withheld_keys or (speaker.role not in roles and key not in unresolved_keys):
            continue
        if key.recording in duplicate_keys:
            left_out["suspected duplicate"] += 1
        elif key in unresolved_keys:
            left_out["unsettled role"] += 1
        elif key in multi_speaker_keys:
            left_out["may hold two persons"] += 1
        else:
            selected_keys.append(key)
    return selected_keys, left_out


@contextmanager
def _stage_content(directory: Path) -> Iterator[None]:
    """Create the staging directory within `directory`. On success, its entries replace those of `directory`."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    (directory / DATASET_MARKER_FILENAME).touch()
    staging_directory = directory / _STAGING_NAME
    if staging_directory.exists():  # left by a killed export
        shutil.rmtree(staging_directory)
    for split in SPLITS:
        (staging_directory / split).mkdir(parents=True)
    try:
        yield
        for name in _TOP_LEVEL_NAMES:
            if (directory / name).exists():
                (directory / name).rename(staging_directory / f"earlier-{name}")
        for name in _TOP_LEVEL_NAMES:
            if (staging_directory / name).exists():
                (staging_directory / name).rename(directory / name)
    except BaseException:
        for name in _TOP_LEVEL_NAMES:
            if (staging_directory / f"earlier-{name}").exists() and not (directory / name).exists():
                (staging_directory / f"earlier-{name}").rename(directory / name)
        shutil.rmtree(staging_directory, ignore_errors=True)
        raise
    shutil.rmtree(staging_directory)  # an error here must surface: the earlier clips may hold an erased person


def _collect_clips(jobs: Sequence[_ClipJob], directory: Path, worker_pool: WorkerPool) -> tuple[list[Clip], list[str]]:
    """Write the clips of `jobs`. A recording that cannot be read keeps the clips that it has in `directory`."""
    clips: list[Clip] = []
    failures, unreadable_jobs = [], [job for job in jobs if not job.recording.get_tracks()]
    readable_jobs = [job for job in jobs if job.recording.get_tracks()]
    for job, result in worker_pool.map("Writing clips", _write_clips, readable_jobs, lambda job: job.recording.seconds):
        if isinstance(result, TellapartError):
            failures.append(f"{job.recording.name} could not be read: {result}")
            unreadable_jobs.append(job)
            for prefix in job.path_prefixes.values():
                for path in prefix.parent.glob(f"{prefix.name}_*"):
                    path.unlink()
        else:
            clips += result
    if unreadable_jobs:
        earlier_rows = _read_earlier_rows(directory)
        clips += (clip for job in unreadable_jobs for clip in _copy_earlier_clips(job, earlier_rows))
    return clips, sorted(failures)


def _find_free_spans(recording: Recording, speaker: str) -> Spans:
    edges = [time for section in get_sections(recording) for time in (section.start, section.end)]
    file_starts = zip(recording.files, recording.analysis.file_starts if recording.analysis else (), strict=False)
    edges += [start - file.offset for file, start in file_starts]  # unknown time passes between two parts
    boundaries = [time for time in edges if 0 < time < recording.seconds]
    return find_free_spans(recording.diarization, speaker, recording.excluded_spans, boundaries, _CONFIG)


def _get_clip_path(prefix: Path, start: float) -> Path:
    return prefix.with_name(f"{prefix.name}_{round(start * 1000):08}.flac")


def _write_clips(job: _ClipJob) -> list[Clip]:
    recording, clips = job.recording, []
    diarization, streams = recording.diarization, get_speaker_audio(recording)
    speech = [(turn.start, turn.end) for turn in diarization.turns]
    foreground = timeline.union(speech, diarization.phonation, recording.excluded_spans)
    levels_by_stream = {
        stream: FrameLevels.from_audio(stream, foreground) for stream in {streams[name] for name in job.path_prefixes}
    }
    for speaker, prefix in job.path_prefixes.items():
        levels = levels_by_stream[streams[speaker]]
        spans = plan_clips(diarization.spans(speaker), _find_free_spans(recording, speaker), levels.frames, _CONFIG)
        for (start, end), samples in zip(spans.tolist(), extract_spans(streams[speaker], spans), strict=True):
            write_flac(path := _get_clip_path(prefix, start), samples)
            measured = measure_quality([samples], levels.noise_db)
            quality = {name: value for name, value in measured.items() if isinstance(value, float)}
            clips.append(Clip(SpeakerKey(recording.key, speaker), path, start, end, quality))
    return clips


def _read_earlier_rows(directory: Path) -> dict[str, list[tuple[Path, dict[str, str]]]]:
    """Return the path and the metadata of each clip in `directory`, by the prefix of its file name."""
    rows_by_prefix = defaultdict(list)
    for path in directory.glob(f"*/{METADATA_FILENAME}"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                rows_by_prefix[row["file_name"].rpartition("_")[0]].append((path.with_name(row["file_name"]), row))
    return rows_by_prefix


def _copy_earlier_clips(job: _ClipJob, earlier_rows: Mapping[str, list[tuple[Path, dict[str, str]]]]) -> Iterator[Clip]:
    """Yield the earlier clips of `job` that the recording's current turns and exclusions still allow."""
    for speaker, prefix in job.path_prefixes.items():
        allowed_spans = timeline.dilate(_find_free_spans(job.recording, speaker), 0.0005)  # clip times are rounded
        for earlier_path, row in earlier_rows.get(prefix.name, ()):
            start, end = float(row["start"]), float(row["end"])
            if earlier_path.is_file() and not len(timeline.subtract([(start, end)], allowed_spans)):
                path = shutil.copyfile(earlier_path, _get_clip_path(prefix, start))
                quality = {name: float(row[name]) for name in ("snr", "bandwidth", "clipping") if row[name]}
                yield Clip(SpeakerKey(job.recording.key, speaker), path, start, end, quality)


def _write_indices(
    directory: Path, table: DatasetTable, roles: Collection[Role], left_out: Mapping[str, int], notices: Sequence[str]
) -> None:
    for split in SPLITS:
        if split in table.rows:
            write_split(directory, split, table.rows[split])
        else:
            (directory / split).rmdir()
    write_card(directory, table, _CONFIG, roles, left_out, notices)

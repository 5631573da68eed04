"""Match transcripts to a study's recordings, attribute them, and write the results outside the study."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tellapart.attribution.alignment import Utterance, assign_speakers, remove_excluded_tokens
from tellapart.attribution.counts import count_utterances
from tellapart.attribution.writers import FORMATTERS_BY_SUFFIX, AttributedTranscript, read_recording_key
from tellapart.errors import InputError, UsageError
from tellapart.filesystem import write_text
from tellapart.formats.annotations import normalize_recording_name
from tellapart.formats.transcripts import TRANSCRIPT_SUFFIXES, Cue, read_transcript
from tellapart.parallel import WorkerPool
from tellapart.records import Track
from tellapart.study import identity_stage
from tellapart.study.lookup import find_recording
from tellapart.study.pipeline import update_study
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository
from tellapart.study.sources import is_study_directory

_EXPORT_KIND = "attribute"
_WHOLE_RECORDING = Track(Path())
_MAX_OVERRUN_SECONDS = 30  # Whisper may place text anywhere in its last window

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttributionRequest:
    transcript_paths: Sequence[Path]
    """Files, or directories of them."""
    output_directory: Path
    recording_name: str | None = None
    role_evidence: bool | None = None
    """Whether to store the transcripts' counts, or to remove stored ones. None does neither."""
    encoding: str | None = None


@dataclass(frozen=True)
class Attribution:
    """The result of `attribute`."""

    files: Mapping[str, tuple[Path, ...]]
    """The written files, by recording name."""
    words: Mapping[str, int]
    """The number of words by role. The role is `unknown` where either the speaker or their role is."""
    excluded: int
    """The number of words in excluded intervals, which are not written."""
    failures: tuple[str, ...]
    """A message for each transcript that could not be used."""


@dataclass(frozen=True)
class _Source:
    """A transcript, and the track whose times it has."""

    path: Path
    track: Track


@dataclass(frozen=True)
class _Job:
    recording: Recording
    sources: Sequence[_Source]


def attribute_transcripts(study: StudyRepository, request: AttributionRequest, worker_pool: WorkerPool) -> Attribution:
    """Write the attributed form of each transcript. One that fails is listed in the result, and the rest continue."""
    directory, failures = request.output_directory, list[str]()
    if study_directory := next(filter(is_study_directory, [directory.resolve(), *directory.resolve().parents]), None):
        raise UsageError(
            f"{directory} is inside the study {study_directory}, which stores no words. Choose another --out."
        )
    jobs = _plan_jobs(study, request, failures)
    for job in jobs:
        _validate_overwrite(_get_output_paths(directory, job.recording.name))
    if request.role_evidence is not None:
        _update_role_evidence(study, jobs, request, worker_pool)
    _register_export(study, directory, jobs)

    files, word_counts, excluded_count = {}, Counter[str](), 0
    speakers_by_recording = study.get_speakers_by_recording()
    for index, job in enumerate(jobs):
        worker_pool.progress("Attributing", index, len(jobs))
        try:
            utterances, excluded_words = _align_transcript(job, request.encoding)
        except InputError as error:
            failures.append(str(error))
            continue
        speakers = speakers_by_recording.get(job.recording.key, {})
        identities = {key.speaker: (speaker.label, speaker.role) for key, speaker in speakers.items()}
        transcript = AttributedTranscript(job.recording.name, job.recording.key, utterances, identities)
        files[job.recording.name] = _get_output_paths(directory, job.recording.name)
        for path in files[job.recording.name]:
            write_text(path, FORMATTERS_BY_SUFFIX[path.suffix](transcript))
        for utterance in utterances:
            word_counts[transcript.get_identity(utterance)[1]] += _count_words([utterance])
        excluded_count += excluded_words
    worker_pool.progress("Attributing", len(jobs), len(jobs))
    return Attribution(files, dict(word_counts.most_common()), excluded_count, tuple(failures))


def _list_transcripts(paths: Iterable[Path]) -> Iterator[Path]:
    """Expand directories, omitting hidden files and tellapart's own output."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for child in sorted(path.rglob("*")):
            is_transcript = child.suffix.lower() in TRANSCRIPT_SUFFIXES and not child.name.startswith(".")
            if is_transcript and child.is_file() and read_recording_key(child.with_suffix(".json")) is None:
                yield child


def _index_recordings(recordings: Iterable[Recording]) -> Mapping[str, Mapping[str, tuple[Recording, Track]]]:
    """Return, for each normalized name of a recording or a source file, the (recording, track) pairs by key."""
    index: dict[str, dict[str, tuple[Recording, Track]]] = defaultdict(dict)
    for recording in recordings:
        index[normalize_recording_name(recording.name)][recording.key] = recording, _WHOLE_RECORDING
        for track in recording.list_stored_tracks():
            for name in filter(None, (track.path.stem, track.path.name)):
                index[normalize_recording_name(name)][recording.key] = recording, track
    return index


def _match_recording(path: Path, index: Mapping[str, Mapping[str, tuple[Recording, Track]]]) -> tuple[Recording, Track]:
    """Match `visit1.json`, `visit1.wav.json` or `visit1.en.vtt`; `north/visit1.json` also matches `north_visit1`."""
    stems = [path.stem, *([Path(path.stem).stem] if Path(path.stem).suffix[1:2].isalpha() else [])]
    names = [name for stem in stems for name in (f"{path.parent.name}_{stem}", stem)]
    matches = next(filter(None, (index.get(normalize_recording_name(name)) for name in names)), {})
    if len(matches) != 1:
        matched_names = " and ".join(recording.name for recording, _ in list(matches.values())[:3]) or "no recording"
        raise InputError(
            f"{path} matches {matched_names} in the study. Name it after its recording, or pass --recording."
        )
    return next(iter(matches.values()))


def _plan_jobs(study: StudyRepository, request: AttributionRequest, failures: list[str]) -> list[_Job]:
    """Group the transcripts by recording. Of one transcript in several formats, only the most precise is used."""
    paths = list(dict.fromkeys(_list_transcripts(request.transcript_paths)))
    if not paths:
        raise UsageError(f"No transcripts were found. Give {', '.join(TRANSCRIPT_SUFFIXES)} files, or their directory.")
    ranks = {suffix: rank for rank, suffix in enumerate(TRANSCRIPT_SUFFIXES)}
    paths_by_stem: dict[Path, Path] = {}
    for path in sorted(paths, key=lambda path: ranks.get(path.suffix.lower(), len(ranks))):
        paths_by_stem.setdefault(path.with_suffix(""), path)
    if request.recording_name is not None:
        if len(paths_by_stem) > 1:
            raise UsageError(f"--recording applies to one transcript, got {len(paths_by_stem)}.")
        index = None
    else:
        index = _index_recordings(study.list_recordings())
    jobs: dict[str, _Job] = {}
    for path in sorted(paths_by_stem.values()):
        try:
            recording, track = (
                (find_recording(study, request.recording_name or ""), _WHOLE_RECORDING)
                if index is None
                else _match_recording(path, index)
            )
            job = jobs.get(recording.key) or _Job(recording, [])
            _validate_source(path, job)
        except InputError as error:
            failures.append(str(error))
        else:
            jobs[recording.key] = replace(job, sources=[*job.sources, _Source(path, track)])
    return list(jobs.values())


def _validate_source(path: Path, job: _Job) -> None:
    name = job.recording.name
    if job.recording.withheld:
        raise InputError(f"{path} belongs to {name}, which is withheld because someone in it was forgotten.")
    if not job.recording.analysis:
        raise InputError(f"{path} belongs to {name}, which has not been analyzed. Run `tellapart run` first.")
    if len(job.sources) >= len(job.recording.files):
        raise InputError(f"{path} is a second transcript of {name}, after {job.sources[0].path}, and is ignored.")


def _get_output_paths(directory: Path, recording_name: str) -> tuple[Path, ...]:
    return tuple(directory / f"{recording_name}{suffix}" for suffix in FORMATTERS_BY_SUFFIX)


def _validate_overwrite(output_paths: Sequence[Path]) -> None:
    """Whisper gives its own files the same names, so only earlier output may be replaced."""
    existing_path = next(filter(Path.exists, output_paths), None)
    if existing_path and read_recording_key(existing_path.with_suffix(".json")) is None:
        raise UsageError(f"{existing_path} exists and was not written by `attribute`. Choose another --out.")


def _register_export(study: StudyRepository, directory: Path, jobs: Sequence[_Job]) -> None:
    """Record `directory` for `forget`, and delete from it the recordings that have been withheld since last time."""
    keys = {key for export in study.list_exports() if export.path == directory for key in export.recording_keys}
    withheld_keys = keys & {recording.key for recording in study.list_recordings() if recording.withheld}
    for json_path in directory.glob("*.json") if withheld_keys else ():
        if read_recording_key(json_path) in withheld_keys:
            for path in reversed(_get_output_paths(directory, json_path.stem)):
                path.unlink(missing_ok=True)
            _logger.warning("Deleted the files of %s, in which someone has been forgotten.", json_path.stem)
    with study.transaction():
        study.save_export(directory, _EXPORT_KIND, (keys - withheld_keys) | {job.recording.key for job in jobs})


def _count_words(items: Iterable[Cue | Utterance]) -> int:
    return sum(len(token.text.split()) for item in items for token in item.tokens)


def _align_transcript(job: _Job, encoding: str | None) -> tuple[list[Utterance], int]:
    """Return the utterances outside the recording's excluded intervals, and the number of words within them."""
    recording, cues = job.recording, []
    for source in job.sources:
        convert_time = source.track.to_recording_time
        for cue in read_transcript(source.path, encoding):
            tokens = [
                replace(token, start=convert_time(token.start), end=convert_time(token.end)) for token in cue.tokens
            ]
            if tokens[-1].start > recording.seconds + _MAX_OVERRUN_SECONDS:
                raise InputError(
                    f"{source.path} has text at {tokens[-1].start:.0f} s, but {recording.name} lasts "
                    f"{recording.seconds:.0f} s. Check that it is of this recording, with times in seconds."
                )
            cues.append(replace(cue, tokens=tuple(tokens)))
    cues.sort(key=lambda cue: cue.tokens[0].start)
    excluded_spans = recording.excluded_spans.copy()
    excluded_spans[excluded_spans[:, 1] >= recording.seconds - 0.01, 1] += 2 * _MAX_OVERRUN_SECONDS
    included_cues = remove_excluded_tokens(cues, excluded_spans)
    return assign_speakers(included_cues, recording.diarization), _count_words(cues) - _count_words(included_cues)


def _update_role_evidence(
    study: StudyRepository, jobs: Sequence[_Job], request: AttributionRequest, worker_pool: WorkerPool
) -> None:
    with study.transaction():
        for job in jobs:
            try:
                utterances = _align_transcript(job, request.encoding)[0] if request.role_evidence else []
            except InputError:
                continue  # reported when the transcript is read for writing
            identity_stage.save_text_counts(study, job.recording, count_utterances(utterances))
        study.mark_pending_work()
    summary = update_study(study, worker_pool)
    for change in summary.changed:
        _logger.info("%s is now %s.", change.old, change.new)
    for message in (*summary.notices, *summary.failures):
        _logger.warning("%s", message)

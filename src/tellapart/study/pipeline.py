"""Bring a study up to date: run each stale stage once, in order, and publish the outputs that changed.

Every stage stores its results as they arrive, so any command completes the work of an interrupted one.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from tellapart.errors import InputError, TellapartError, UsageError
from tellapart.formats.manifest import Manifest
from tellapart.identity.records import SpeakerKey
from tellapart.parallel import WorkerPool
from tellapart.study import identity_stage
from tellapart.study.config import ModelConfig, is_trained_model, resolve_models
from tellapart.study.ingestion import sync_recordings
from tellapart.study.measure_outputs import refresh_measures
from tellapart.study.output_cache import OutputCache
from tellapart.study.output_tables import describe_unlisted_patients
from tellapart.study.outputs import describe_removed_audio, publish_outputs
from tellapart.study.records import (
    LabelChange,
    LabelTotals,
    Recording,
    ReviewEntry,
    SpeakerRecord,
    Summary,
    retain_roles,
)
from tellapart.study.repository import StudyRepository, load_options, open_for_reading, open_for_writing
from tellapart.study.shared_audio import update_inherited_exclusions
from tellapart.study.sources import DiscoveredFiles, SourceFile, hash_file
from tellapart.study.speaker_audio import AudioStage, remove_withheld_audio, restore_visit_audio
from tellapart.study.stages import (
    DiarizationStage,
    EmbeddingStage,
    FingerprintStage,
    Job,
    compute_embedding_cache_key,
    create_diarization_stage,
)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunRequest:
    discovered_files: DiscoveredFiles | None
    """None to run on the recordings that the study already has."""
    options: Mapping[str, Any]
    """The fields of `StudyOptions` that the user gave."""
    manifest: Manifest | None
    doctors: Mapping[str, Sequence[Path]]
    """Enrollment files to add, by name. An empty sequence removes that name's enrollments."""
    patients: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """The same, by patient ID."""
    participants: Mapping[str, Mapping[str, str]] | None = None
    """The cells of the participants table, by patient id and column name."""


def run_study(directory: Path, request: RunRequest, worker_pool: WorkerPool) -> Summary:
    """Create or extend the study in `directory`. An invalid `request` raises before anything is written."""
    discovered = request.discovered_files or DiscoveredFiles([], [])
    if discovered.failures and not discovered.paths:
        raise UsageError(" ".join(discovered.failures))
    if not (stored_options := load_options(directory)) and not discovered.paths:
        raise UsageError("No recordings were found. Give audio or video files, or directories that hold them.")
    doctors, patients = (
        {name: list(map(_hash_enrollment, paths)) for name, paths in paths_by_name.items()}
        for paths_by_name in (request.doctors, request.patients)
    )
    model_config = resolve_models(stored_options, request.options)
    with open_for_writing(directory, create=True) as study:
        previous_paths = study.get_output_paths()
        _save_options(study, model_config)
        with study.transaction():
            study.save_participants(request.participants or {})
            identity_stage.save_enrollments(study, "doctor", doctors)
            identity_stage.save_enrollments(study, "patient", patients)
        requested_keys, failures = sync_recordings(study, discovered.paths, request.manifest, worker_pool)
        if not request.discovered_files:
            requested_keys = {recording.key for recording in study.list_recordings()}
        summary = update_study(study, worker_pool, model_config, requested_keys)
        notices = [*summary.notices, *describe_unlisted_patients(study)]
        options = model_config.options
        if stored_options and (stored_options.audio, stored_options.roles) != (options.audio, options.roles):
            notices += describe_removed_audio(study, previous_paths)
        study.compact()
    return replace(summary, failures=[*discovered.failures, *failures, *summary.failures], notices=notices)


def relink_study(directory: Path, voiceprint: str, model_directory: Path | None, worker_pool: WorkerPool) -> Summary:
    """Extract all embeddings again with the extractor named `voiceprint`, keeping serials and corrections."""
    if is_trained_model(voiceprint):
        raise UsageError(f"{voiceprint} is a model from `train`, which cannot link. Give it to `run --voiceprint`.")
    with open_for_writing(directory) as study:
        options = study.get_options()
        options = msgspec.structs.replace(options, voiceprint=voiceprint, models=model_directory or options.models)
        _save_options(study, model_config := ModelConfig(options))
        summary = update_study(study, worker_pool, model_config)
        study.compact()
    return summary


@contextmanager
def open_updated_study(directory: Path, worker_pool: WorkerPool) -> Iterator[StudyRepository]:
    """Yield the study under the writer lock, after completing the work of any interrupted command."""
    with open_for_writing(directory) as study:
        if study.has_pending_work():
            summary = update_study(study, worker_pool)
            for message in (*summary.notices, *summary.failures):
                _logger.warning("%s", message)
        if study.has_pending_erasure():
            study.compact()
        yield study


def finish_pending_work(directory: Path, worker_pool: WorkerPool) -> None:
    """Complete the work of any interrupted command, before a command that only reads."""
    with open_for_reading(directory) as study:
        if not (study.has_pending_work() or study.has_pending_erasure()):
            return
    try:
        with open_updated_study(directory, worker_pool):
            pass
    except (TellapartError, OSError) as error:
        _logger.warning("The files of the study do not reflect its latest changes yet. %s", error)


def update_study(
    study: StudyRepository,
    worker_pool: WorkerPool,
    model_config: ModelConfig | None = None,
    requested_keys: Collection[str] = (),
) -> Summary:
    """Run every stale stage. Only the recordings in `requested_keys` are analyzed for new options or weights."""
    previous_speakers, output_cache = study.get_speakers(), OutputCache(study)
    restore_visit_audio(study, output_cache, study.list_recordings())
    failures = []
    if _needs_extractor(study) or model_config:
        model_config = model_config or ModelConfig(study.get_options())
        failures += _adopt_extractor(study, model_config, worker_pool)
    planner = _JobPlanner(study, output_cache, model_config or ModelConfig(study.get_options()), requested_keys)
    previous_recordings = study.list_recordings()
    update_inherited_exclusions(study)
    stale_recordings = study.list_recordings()
    while True:  # a copy is found only once it has been analyzed, and then has to be cut again
        jobs = [job for recording in stale_recordings if (job := planner.plan_job(recording))]
        failures += _run_jobs(study, jobs, worker_pool)
        remove_withheld_audio(study, output_cache, study.list_recordings())
        identity_stage.update_identities(study, study.list_recordings())
        if not (stale_recordings := list(map(study.get_recording, sorted(update_inherited_exclusions(study))))):
            break
    recordings = study.list_recordings()
    if audio_jobs := planner.plan_role_audio_jobs():
        failures += _run_jobs(study, audio_jobs, worker_pool)
        recordings = study.list_recordings()
    publish_outputs(study, output_cache, recordings, worker_pool)
    refresh_measures(study, worker_pool)
    with study.transaction():
        study.clear_pending_work()
    notices = _list_notices(study, previous_recordings, recordings, planner)
    return _build_summary(study, recordings, previous_speakers, failures, list(notices))


def _hash_enrollment(path: Path) -> SourceFile:
    try:
        return hash_file(path)
    except InputError as error:
        raise UsageError(f"The enrollment sample {error}") from error


def _save_options(study: StudyRepository, model_config: ModelConfig) -> None:
    options = msgspec.structs.replace(model_config.options, voiceprint=model_config.linking_extractor.name)
    with study.transaction():
        if options.identity != study.get_options().identity:
            identity_stage.clear_links(study)
        study.save_options(options)


def _has_current_embeddings(model: str, recording: Recording) -> bool:
    return recording.embedding_cache_key == compute_embedding_cache_key(model, recording)


def _needs_extractor(study: StudyRepository) -> bool:
    """After a migration the built-in extractor may have changed, even if no embedding is otherwise stale."""
    if study.get_identity_cache_key() is None and study.get_options().voiceprint == "builtin":
        return True
    model = study.get_embedding_model()
    return any(
        _needs_requested_count(recording) or (not _has_current_embeddings(model, recording) and recording.get_tracks())
        for recording in study.list_recordings()
    )


def _needs_requested_count(recording: Recording) -> bool:
    """Return whether the analysis was not made for the number of speakers that the corrections ask for."""
    analysis = recording.analysis
    return analysis is not None and analysis.speaker_count != recording.speaker_count and bool(recording.get_tracks())


def _adopt_extractor(study: StudyRepository, model_config: ModelConfig, worker_pool: WorkerPool) -> list[str]:
    """Make the extractor the study's, and return the failures among the enrollments.

    Embeddings of different extractors are never compared. A recording without a source cannot get new ones, so its
    speakers keep their links and roles.
    """
    extractor = model_config.extractor
    if extractor.fingerprint != study.get_embedding_model():
        speakers = study.get_speakers_by_recording()
        with study.transaction():
            for recording in study.list_recordings():
                if speakers[recording.key] and not recording.get_tracks():
                    study.save_recording(replace(recording, retained_roles=retain_roles(speakers[recording.key])))
            study.save_embedding_model(extractor.fingerprint)
    if identity_stage.are_enrollments_current(study, extractor.fingerprint):
        return []
    return identity_stage.refresh_enrollments(study, model_config.diarizer, extractor, worker_pool)


class _JobPlanner:
    """Finds the stale stages of each recording. It loads a model only if a stage needs it."""

    def __init__(
        self, study: StudyRepository, cache: OutputCache, model_config: ModelConfig, requested_keys: Collection[str]
    ) -> None:
        self._study, self._output_cache, self._model_config = study, cache, model_config
        self._requested_keys, self._fingerprint_keys = requested_keys, study.list_fingerprint_keys()
        self._embedding_model, options = study.get_embedding_model(), study.get_options()
        is_spliced = bool({"joined", "visits"} & {*options.audio})
        self._audio_stage = AudioStage(
            study.staging_directory, options.overlap, is_spliced, "timeline" in options.audio
        )
        self._roles = options.roles
        self.outdated_names: list[str] = []
        """The recordings that only their decisions keep from being analyzed again."""

    @cached_property
    def _diarization_stage(self) -> DiarizationStage:
        return create_diarization_stage(self._model_config)

    def plan_job(self, recording: Recording) -> Job | None:
        is_requested = recording.key in self._requested_keys
        needs_analysis = self._needs_analysis(recording, is_requested)
        if not (needs_analysis or recording.get_tracks()):
            return None
        needs_fingerprints = any((recording.key, file.digest) not in self._fingerprint_keys for file in recording.files)
        needs_embeddings = needs_analysis or not _has_current_embeddings(self._embedding_model, recording)
        needs_audio = not self._roles and (needs_analysis or self._needs_audio(recording, self._audio_stage))
        if not (needs_fingerprints or needs_embeddings or needs_audio or (recording.failure and is_requested)):
            return None
        return Job(
            recording,
            FingerprintStage() if needs_fingerprints else None,
            self._diarization_stage if needs_analysis else None,
            EmbeddingStage(self._model_config.extractor) if needs_embeddings else None,
            self._audio_stage if needs_audio else None,
        )

    def plan_role_audio_jobs(self) -> list[Job]:
        """With the option `roles`, audio waits until the roles are assigned, so that no one else's reaches the disk."""
        if not self._roles:
            return []
        jobs, speakers = [], self._study.get_speakers_by_recording()
        for recording in self._study.list_recordings():
            selected = (key.speaker for key, speaker in speakers[recording.key].items() if speaker.role in self._roles)
            stage = replace(self._audio_stage, speakers=frozenset(selected))
            if recording.get_tracks() and not recording.failure and self._needs_audio(recording, stage):
                jobs.append(Job(recording, None, None, None, stage))
        return jobs

    def _needs_analysis(self, recording: Recording, is_requested: bool) -> bool:
        if recording.withheld or (recording.failure and not is_requested):
            return False
        if not (analysis := recording.analysis):
            return bool(self._requested_keys)
        if analysis.content_hash != recording.content_hash:
            return all(file.is_available() for file in recording.files)
        if not (is_requested and recording.get_tracks()):
            return _needs_requested_count(recording)
        if analysis.request_key != self._diarization_stage.compute_request_key(recording):
            return True
        is_outdated = analysis.cache_key != self._diarization_stage.compute_cache_key(recording)
        if is_outdated and recording.has_decisions:
            self.outdated_names.append(recording.name)
        return is_outdated and not recording.has_decisions

    def _needs_audio(self, recording: Recording, stage: AudioStage) -> bool:
        return recording.audio_cache_key != stage.compute_cache_key(recording) or not all(
            self._output_cache.find_file(cache_key)
            for speaker_audio in self._study.list_speaker_audio(recording.key)
            for cache_key in stage.get_required_keys(speaker_audio)
        )


def _run_jobs(study: StudyRepository, jobs: Sequence[Job], worker_pool: WorkerPool) -> list[str]:
    """Run `jobs`, commit each result as it arrives, and return the failure messages."""
    jobs = sorted(jobs, key=lambda job: -job.size)
    jobs = [
        replace(job, diarization_stage=job.diarization_stage and replace(job.diarization_stage, thread_count=count))
        for job, count in zip(jobs, worker_pool.allocate_threads([job.size for job in jobs]), strict=True)
    ]
    step = "Analysing" if any(job.diarization_stage for job in jobs) else "Updating"
    failures = []
    for job, result in worker_pool.map(step, Job.run_stages, jobs, lambda job: job.size):
        with study.transaction():
            if isinstance(result, TellapartError):
                failures.append(_describe_failure(job.recording, result))
                study.save_recording(replace(job.recording, failure=failures[-1]))
            else:
                job.save_results(study, result)
    return failures


def _describe_failure(recording: Recording, error: TellapartError) -> str:
    paths = [str(file.path) for file in recording.files]
    return str(error) if any(path in str(error) for path in paths) else f"{paths[0]}: {error}"


def _list_notices(
    study: StudyRepository,
    previous_recordings: Sequence[Recording],
    recordings: Sequence[Recording],
    planner: _JobPlanner,
) -> Iterator[str]:
    model = study.get_embedding_model()
    old_keys = {old.key: old.analysis.cache_key for old in previous_recordings if old.analysis}
    reanalyzed = [
        new for new in recordings if new.analysis and old_keys.get(new.key) not in (None, new.analysis.cache_key)
    ]
    old_exclusions = {old.key: old.inherited_exclusions for old in previous_recordings}
    missing = [recording for recording in recordings if recording.get_status() == "missing"]
    speakers = study.get_speakers_by_recording()
    embeddings = study.get_all_embeddings() if missing else {}
    outdated_embeddings = [
        recording.name
        for recording in missing
        if any(item.model != model for item in embeddings[recording.key].values())
    ]
    names_by_notice = {
        "contain no voice that could be found. If one is a vowel or a syllable repetition, give it a `task`": [
            recording.name
            for recording in recordings
            if recording.analysis and not (recording.withheld or recording.effective_edits or speakers[recording.key])
        ],
        "were analyzed again for their new source or options. Their corrections still apply, and their checks do not": [
            recording.name for recording in reanalyzed if recording.has_decisions
        ],
        "hold speech that is excluded in a copy, so it is excluded there too": [
            new.name for new in recordings if new.inherited_exclusions not in ((), old_exclusions[new.key])
        ],
        "keep the turns that were corrected or checked, and were not analyzed again": planner.outdated_names
        * bool(reanalyzed),
        "have corrections that their audio does not reflect, as it cannot be cut again without the source": [
            recording.name
            for recording in missing
            if recording.edits and recording.diarization.turns
            if not _has_current_embeddings(model, recording) and recording.name not in outdated_embeddings
        ],
        "have no source, and voiceprints from another model. They keep their results, but no other recording can be "
        "linked to their voices until the sources are back": outdated_embeddings,
    }
    for notice, names in names_by_notice.items():
        if names:
            yield f"{len(names)} recording(s), such as {names[0]}, {notice}."


def _build_summary(
    study: StudyRepository,
    recordings: Sequence[Recording],
    previous_speakers: Mapping[SpeakerKey, SpeakerRecord],
    failures: Sequence[str],
    notices: Sequence[str],
) -> Summary:
    names = {recording.key: recording.name for recording in recordings}
    durations, changes = defaultdict(list), defaultdict(list)
    for key, speaker in study.get_speakers().items():
        durations[label := speaker.label].append(speaker.seconds)
        if key in previous_speakers and previous_speakers[key].label != label:
            changes[previous_speakers[key].label, label].append(names[key.recording])
    return Summary(
        study.directory,
        dict(Counter(recording.get_status() for recording in recordings)),
        {label: LabelTotals(len(seconds), sum(seconds)) for label, seconds in sorted(durations.items())},
        [LabelChange(old, new, tuple(changed_names)) for (old, new), changed_names in sorted(changes.items())],
        [ReviewEntry(names[item.recording], item.reason) for item in study.list_review_items()],
        sorted(failures),
        study.get_revision(),
        notices,
        identity_stage.describe_next_step(study),
    )

"""The identity stage, which runs once for the whole study, and the enrollments that it uses."""

import logging
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from subprocess import list2cmdline

import msgspec

from tellapart import identity
from tellapart.audio.mixdown import Mixdown
from tellapart.diarization import Diarizer, WarningCode
from tellapart.embeddings import EmbeddingExtractor, SpeakerEmbedding, extract_enrollment_embedding
from tellapart.errors import InputError, TellapartError
from tellapart.identity.linking import LinkingConfig, StudyScorer
from tellapart.identity.naming import match_enrollments
from tellapart.identity.partition import SpeakerPartition
from tellapart.identity.records import (
    Constraint,
    Differ,
    IdentityResult,
    LinkState,
    RecordingInput,
    ReviewItem,
    SpeakerKey,
    TurnSummary,
    UserConstraints,
)
from tellapart.identity.roles.config import RoleConfig
from tellapart.identity.roles.graph import find_candidate_links
from tellapart.identity.roles.timing import summarize_turns
from tellapart.identity.text_evidence import TextCounts, compute_text_llrs, load_text_model
from tellapart.parallel import WorkerPool
from tellapart.records import Role, Track
from tellapart.study.corrections import encode_action, remove_dismissed
from tellapart.study.records import Enrollment, Recording, SpeakerRecord, hash_inputs
from tellapart.study.repository import StudyRepository
from tellapart.study.sources import SourceFile, is_same_name, normalize_name

_QUALITY_SEVERITY = 0.5
_SUMMARY_STAGE = "turn_summary"
_SUMMARY_VERSION = 1
_TEXT_COUNTS_STAGE = "text_counts"
_TEXT_LLRS_STAGE = "text_llrs"
_MIN_SIMILAR_PROBABILITY = 0.05
_MAX_SUGGESTED_ANSWER_COUNT = 5
_PATIENT_TASKS = ("vowel", "ddk")
"""Their speaker is the patient even without a patient ID. A monologue or a reading may be a doctor's."""


@dataclass(frozen=True)
class _IdentityStage:
    """Has the methods of `stages.Stage`, applied to all analyzed recordings at once."""

    study: StudyRepository
    recordings: Sequence[Recording]

    def compute_cache_key(self) -> str:
        options = self.study.get_options()
        return hash_inputs(
            [
                (
                    recording.key,
                    recording.diarization_hash,
                    recording.embedding_cache_key,
                    recording.retained_roles,
                    _get_manifest_fields(recording),
                )
                for recording in self.recordings
            ],
            [(key, cache_key) for key, (cache_key, _) in self.text_llrs.items()],
            list(map(encode_action, self.study.list_actions())),
            [
                (role, name, embedding.model, embedding.vector.tolist())
                for role in ("doctor", "patient")
                for name, embedding in _load_enrollments(self.study, role)
            ],
            (repr(LinkingConfig()), repr(RoleConfig())),
            (options.identity, options.trust_timing, self.study.get_embedding_model(), version("tellapart")),
        )

    @cached_property
    def text_llrs(self) -> dict[str, tuple[str, bytes]]:
        return _load_text_llrs(self.study, self.recordings)

    @cached_property
    def inputs(self) -> list[RecordingInput]:
        llrs = {key: msgspec.json.decode(body) for key, (_, body) in self.text_llrs.items()}
        inputs = _load_inputs(self.study, self.recordings)
        return [replace(item, text_llrs=llrs[item.key]) if item.key in llrs else item for item in inputs]

    def run_stage(self) -> IdentityResult:
        options = self.study.get_options()
        constraints = [action for action in self.study.list_actions() if isinstance(action, Constraint)]
        doctors, patients = _load_enrollments(self.study, "doctor"), _load_enrollments(self.study, "patient")
        user_constraints = UserConstraints(doctors, constraints, options.trust_timing, patients)
        if options.identity == "paper":
            from tellapart.identity import baseline

            return baseline.identify_speakers(self.inputs, self.study.get_link_state(), user_constraints)
        return identity.identify_speakers(self.inputs, self.study.get_link_state(), user_constraints)

    def save_result(self, cache_key: str, result: IdentityResult) -> None:
        speakers, stored_summaries = {}, self.study.get_stage_results(_SUMMARY_STAGE)
        for recording, recording_input in zip(self.recordings, self.inputs, strict=True):
            summary, summary_key = summarize_turns(recording_input.diarization), _get_summary_key(recording)
            if summary_key not in stored_summaries.get(recording.key, ()):
                data = msgspec.msgpack.encode(summary)
                self.study.save_stage_result(_SUMMARY_STAGE, recording.key, summary_key, data)
            for key in recording_input.speaker_keys:
                seconds = summary.speech_seconds[key.speaker]
                speakers[key] = SpeakerRecord(**vars(result.assignments[key]), seconds=seconds)
        for recording_key, row in self.text_llrs.items() - self.study.get_stage_results(_TEXT_LLRS_STAGE).items():
            self.study.save_stage_result(_TEXT_LLRS_STAGE, recording_key, *row)
        review_items = remove_dismissed([*result.review_items, *self._list_quality_items()], self.study.list_actions())
        review_items.sort(key=lambda item: -item.severity)
        link_state = self._retain_absent_speakers(result)
        self.study.save_identities(
            cache_key, speakers, review_items, result.doctor_names, result.patient_ids, link_state
        )

    def _list_quality_items(self) -> Iterator[ReviewItem]:
        for recording, recording_input in zip(self.recordings, self.inputs, strict=True):
            expected = WarningCode.SINGLE_SPEAKER.message if recording_input.role else None
            warnings = [warning for warning in recording_input.diarization.doubts if warning != expected]
            if warnings and not recording.is_checked:
                keys, reason = recording_input.speaker_keys, "; ".join(warnings)
                yield ReviewItem("quality", _QUALITY_SEVERITY, recording.key, keys, "Are the turns right?", reason)

    def _retain_absent_speakers(self, result: IdentityResult) -> LinkState:
        """Keep the links of speakers that an edit or a reanalysis removed, in case they return."""
        absent_links = {
            key: id_ for key, id_ in self.study.get_link_state().links.items() if key not in result.assignments
        }
        return replace(result.link_state, links={**absent_links, **result.link_state.links})


def update_identities(study: StudyRepository, recordings: Sequence[Recording]) -> None:
    """Run the identity stage and store its result, unless its inputs are unchanged."""
    stage = _IdentityStage(study, [recording for recording in recordings if recording.analysis])
    if (cache_key := stage.compute_cache_key()) != study.get_identity_cache_key():
        result = stage.run_stage()
        with study.transaction():
            stage.save_result(cache_key, result)


def _get_summary_key(recording: Recording) -> str:
    return f"{_SUMMARY_VERSION}:{recording.diarization_hash}"


def _get_manifest_fields(
    recording: Recording, is_phonation: bool = False
) -> tuple[str | None, str | None, Role | None, Role | None]:
    """Return the doctor, the patient ID, the role of the only speaker and the role of the first speaker."""
    task_role: Role | None = "patient" if recording.task in _PATIENT_TASKS else None
    if not (entry := recording.entry):
        return None, None, task_role, None
    if entry.patient and (recording.task != "conversation" if recording.task else is_phonation):
        task_role = "patient"
    return entry.doctor, entry.patient, entry.role or task_role, entry.first_speaker


def _load_inputs(study: StudyRepository, recordings: Sequence[Recording]) -> list[RecordingInput]:
    """Stored turn summaries make it unnecessary to decode the diarizations that are unchanged."""
    model, all_embeddings, inputs = study.get_embedding_model(), study.get_all_embeddings(), []
    stored_summaries = study.get_stage_results(_SUMMARY_STAGE)
    for recording in recordings:
        summary_key, data = stored_summaries.get(recording.key, ("", b""))
        if summary_key == _get_summary_key(recording):
            summary = msgspec.msgpack.decode(data, type=TurnSummary)
        else:
            summary = summarize_turns(recording.diarization)
        embeddings = {
            speaker: embedding
            for speaker, embedding in all_embeddings[recording.key].items()
            if embedding.model == model and speaker in summary.speech_seconds
        }
        fields = _get_manifest_fields(recording, summary.is_phonation)
        inputs.append(
            RecordingInput(recording.key, summary, embeddings, *fields, retained_roles=recording.retained_roles)
        )
    return inputs


def describe_next_step(study: StudyRepository) -> str | None:
    """Return the cheapest step that would name the unknown speakers, or None if no role is open."""
    items = [item for item in study.list_review_items() if item.kind == "role"]
    if not (open_count := sum(item.resolved_count for item in items)):
        return None
    best = max(items, key=lambda item: item.resolved_count)
    step = None
    if 2 * best.resolved_count < open_count:
        step = _describe_manifest_step(study, items, open_count)
    step = step or _describe_answer_step(study, best, open_count)
    roles = study.get_options().roles
    return f"{step} Until then, --roles writes no audio of them." if roles and "unknown" not in roles else step


def _describe_manifest_step(study: StudyRepository, items: Sequence[ReviewItem], open_count: int) -> str | None:
    """Return the manifest column or option that would replace many single answers to `items`, if there is one."""
    speakers = study.get_speakers_by_recording()
    recordings = [study.get_recording(item.recording) for item in items]
    conversations = [recording for recording in recordings if len(speakers[recording.key]) > 1]
    single_speaker_count = len(recordings) - len(conversations)
    unstated_count = sum(not (recording.entry and recording.entry.first_speaker) for recording in conversations)
    if max(single_speaker_count, unstated_count) <= _MAX_SUGGESTED_ANSWER_COUNT:
        return None
    if single_speaker_count > unstated_count:
        return (
            f"{single_speaker_count:,} recordings have one speaker. If they are patients' sustained vowels, run again "
            "with `--task vowel`. Otherwise give --manifest a table with the columns `recording` and `role`."
        )
    return (
        "add a `first speaker` column to the manifest, with the role of whoever opens each recording. "
        f"That should name most of the {open_count:,} unknown voices."
    )


def _describe_answer_step(study: StudyRepository, item: ReviewItem, open_count: int) -> str:
    effect = f"{item.resolved_count:,} of the {open_count:,} unknown voices"
    if item.resolved_count == open_count:
        effect = {1: "the unknown voice", 2: "both unknown voices"}.get(
            open_count, f"all {open_count:,} unknown voices"
        )
    name, label = study.get_recording(item.recording).name, study.get_speakers()[item.speaker_keys[0]].label
    arguments = list2cmdline(["--recording", name, "--role", label])  # its double quotes suit every shell
    return (
        f"confirm who is who in {name}, with `tellapart review STUDY` or `tellapart fix STUDY {arguments} ROLE`. "
        f"That should name {effect}."
    )


def find_similar_speakers(study: StudyRepository) -> list[tuple[float, SpeakerKey, SpeakerKey]]:
    """Return the probability and a speaker of each two persons who may be one, far beyond the review list's pairs."""
    scorer = StudyScorer(_load_inputs(study, study.list_recordings()), LinkingConfig())
    candidate_links = find_candidate_links(_load_partition(study), scorer, is_exhaustive=True)
    return [link for link in candidate_links if link[0] >= _MIN_SIMILAR_PROBABILITY]


def _load_partition(study: StudyRepository) -> SpeakerPartition:
    partition = SpeakerPartition({key: speaker.person_id for key, speaker in study.get_speakers().items()}, (), {})
    for action in study.list_actions():
        if isinstance(action, Differ):
            partition.apply_constraint(action)
    return partition


# Transcript counts


def save_text_counts(study: StudyRepository, recording: Recording, rows: Sequence[TextCounts]) -> None:
    """Replace the stored counts of `recording`'s transcript."""
    study.save_stage_result(_TEXT_COUNTS_STAGE, recording.key, _hash_time_axis(recording), msgspec.json.encode(rows))


def _hash_time_axis(recording: Recording) -> str:
    return hash_inputs([(file.part, file.offset) for file in recording.files])


def _load_text_llrs(study: StudyRepository, recordings: Sequence[Recording]) -> dict[str, tuple[str, bytes]]:
    """Return a cache key and the JSON of the speakers' LLRs for each conversation that has counts, by recording key."""
    stored_counts, stored_llrs = map(study.get_stage_results, (_TEXT_COUNTS_STAGE, _TEXT_LLRS_STAGE))
    results = {}
    for recording in (recording for recording in recordings if recording.key in stored_counts):
        time_axis_hash, body = stored_counts[recording.key]
        if recording.task not in (None, "conversation") or time_axis_hash != _hash_time_axis(recording):
            continue
        cache_key = hash_inputs(recording.diarization_hash, zlib.crc32(body), repr(load_text_model()))
        stored_key, llrs_json = stored_llrs.get(recording.key, ("", b""))
        if stored_key != cache_key:
            rows = msgspec.json.decode(body, type=list[TextCounts])
            llrs_json = msgspec.json.encode(compute_text_llrs(rows, recording.diarization))
        results[recording.key] = cache_key, llrs_json
    return results


# Link state


def release_speakers(study: StudyRepository, is_released: Callable[[SpeakerKey], bool]) -> None:
    """Remove the links of the speakers for which `is_released` holds, and retire the IDs that nobody else has."""
    link_state, speakers_by_person_id = study.get_link_state(), {}
    used_ids = {speaker.person_id for key, speaker in study.get_speakers().items() if not is_released(key)}
    for person_id, speaker_keys in link_state.speakers_by_person_id.items():
        remaining = [key for key in speaker_keys if not is_released(key)]
        if person_id in used_ids and not remaining:
            remaining = [key for key, speaker in study.get_speakers().items() if speaker.person_id == person_id]
        if person_id in used_ids or len(remaining) == len(speaker_keys):
            speakers_by_person_id[person_id] = [key for key in remaining if not is_released(key)]
    links = {key: cluster_id for key, cluster_id in link_state.links.items() if not is_released(key)}
    study.save_link_state(LinkState(links, speakers_by_person_id, link_state.max_person_id))


def clear_links(study: StudyRepository) -> None:
    """Remove all links made from embeddings. Person IDs are kept."""
    study.save_link_state(replace(study.get_link_state(), links={}))


# Enrollments


@dataclass(frozen=True)
class _EnrollmentJob:
    enrollment: Enrollment
    diarizer: Diarizer
    extractor: EmbeddingExtractor


def save_enrollments(study: StudyRepository, role: Role, files_by_name: Mapping[str, Sequence[SourceFile]]) -> None:
    """Add each name's enrollment files. An empty list deletes that name's enrollments."""
    for name, files in files_by_name.items():
        for enrollment in () if files else study.list_enrollments():
            is_match = is_same_name(enrollment.name, name) if role == "doctor" else enrollment.name == name
            if enrollment.role == role and is_match:
                study.delete_enrollment(enrollment.file.digest)
        if files and study.is_erased(role, name if role == "patient" else normalize_name(name)):
            logging.getLogger(__name__).warning("The sample of %s is withheld: that person was forgotten.", name)
            continue
        for file in files:
            study.save_enrollment(name, file, role)


def are_enrollments_current(study: StudyRepository, model: str) -> bool:
    return all(_has_embedding(enrollment, model) for enrollment in study.list_enrollments())


def refresh_enrollments(
    study: StudyRepository, diarizer: Diarizer, extractor: EmbeddingExtractor, worker_pool: WorkerPool
) -> list[str]:
    """Extract missing enrollment embeddings. A new enrollment that fails is deleted, and its error is returned."""
    jobs = [
        _EnrollmentJob(enrollment, diarizer, extractor)
        for enrollment in study.list_enrollments()
        if not _has_embedding(enrollment, extractor.fingerprint)
    ]
    failures = []
    for job, outcome in worker_pool.map("Embedding enrollments", _extract_embedding, jobs, lambda _: 1):
        name, file = job.enrollment.name, job.enrollment.file
        with study.transaction():
            if not isinstance(outcome, TellapartError):
                study.save_enrollment_embedding(file.digest, outcome)
                continue
            message = f"The sample of {name}, {file.path}, is not used. {outcome}"
            if job.enrollment.embedding:
                logging.getLogger(__name__).warning("%s", message)
            else:
                study.delete_enrollment(file.digest)
                failures.append(message)
    return failures


def find_matching_enrollments(study: StudyRepository, speaker_keys: Collection[SpeakerKey]) -> set[str]:
    """Return the names of the doctors' enrollments that match any of `speaker_keys`."""
    if not (enrollments := _load_enrollments(study, "doctor")):
        return set()
    inputs = _load_inputs(study, study.list_recordings())
    names = match_enrollments(enrollments, inputs, _load_partition(study), StudyScorer(inputs, LinkingConfig()))
    return {name for key, name in names.items() if key in speaker_keys}


def _load_enrollments(study: StudyRepository, role: str) -> list[tuple[str, SpeakerEmbedding]]:
    model = study.get_embedding_model()
    return [
        (enrollment.name, enrollment.embedding)
        for enrollment in study.list_enrollments()
        if enrollment.role == role and enrollment.embedding and enrollment.embedding.model == model
    ]


def _has_embedding(enrollment: Enrollment, model: str) -> bool:
    return enrollment.embedding is not None and enrollment.embedding.model == model


def _extract_embedding(job: _EnrollmentJob) -> SpeakerEmbedding:
    name, file = job.enrollment.name, job.enrollment.file
    if not file.path or not file.is_available():
        option = f"--{job.enrollment.role} {name}=none"
        raise InputError(f"The file is missing or has changed. Pass it again, or remove it with {option}.")
    audio = Mixdown([Track(file.path)])
    return extract_enrollment_embedding(job.extractor, audio, job.diarizer(audio))

"""Diarize a recording again, so that it has a given number of speakers once its edits are applied."""

from dataclasses import dataclass, replace

from tellapart.audio.mixdown import Mixdown
from tellapart.editing.requests import CorrectionPlan
from tellapart.errors import TellapartError, UsageError
from tellapart.parallel import WorkerPool
from tellapart.study.config import ModelConfig
from tellapart.study.corrections import JoinSpeakers, ReplaceTurns, SetSpeakerCount, describe_actions
from tellapart.study.records import Recording
from tellapart.study.repository import StudyRepository
from tellapart.study.stages import DiarizationStage, create_diarization_stage

_MAX_MISSED_SPEAKER_COUNT = 5
_MAX_ATTEMPT_COUNT = 3


@dataclass(frozen=True)
class _SearchJob:
    recording: Recording
    stage: DiarizationStage
    speaker_count: int


def _search_analysis(job: _SearchJob) -> Recording:
    """Return the recording with the analysis that gives `job.speaker_count` speakers, or with the last one tried.

    Edits add speakers that the diarizer did not find, and join ones that it did, so its count is offset by theirs.
    """
    recording = candidate = job.recording
    assert recording.analysis
    audio = Mixdown(recording.get_tracks())
    analysis_count = len(recording.analysis.decode_diarization().speakers)
    tried_counts: set[int] = set()
    for _ in range(_MAX_ATTEMPT_COUNT):
        analysis_count = max(1, analysis_count + job.speaker_count - len(candidate.diarization.speakers))
        if analysis_count in tried_counts:
            break
        tried_counts.add(analysis_count)
        candidate = replace(recording, speaker_count=analysis_count)
        candidate = replace(candidate, analysis=job.stage.run_stage(candidate, audio))
    return candidate


def plan_speaker_count(
    study: StudyRepository, recording: Recording, speaker_count: int, worker_pool: WorkerPool
) -> CorrectionPlan:
    """Return the plan that leaves `recording` with `speaker_count` speakers, or raise `UsageError`."""
    max_count = len(recording.diarization.speakers) + _MAX_MISSED_SPEAKER_COUNT
    if not 1 <= speaker_count <= max_count:
        raise UsageError(f"speakers must be from 1 to {max_count}, got {speaker_count}.")
    if any(isinstance(edit, ReplaceTurns) for edit in recording.edits):
        raise UsageError(
            f"That changes nothing: the turns of {recording.name} come from an annotation. Undo that correction first."
        )
    stage = replace(create_diarization_stage(ModelConfig(study.get_options())), thread_count=worker_pool.job_count)
    job = _SearchJob(recording, stage, speaker_count)
    [(_, result)] = worker_pool.map("Analysing", _search_analysis, [job], lambda _: recording.seconds)
    if isinstance(result, TellapartError):
        raise result
    speakers = result.diarization.speakers
    joins = [JoinSpeakers(recording.key, other, speakers[0]) for other in speakers[1:]] if speaker_count == 1 else []
    if len(speakers) - len(joins) != speaker_count:
        raise UsageError(
            f"A new analysis of {recording.name}, with its edits, gives {len(speakers)} voices and not "
            f"{speaker_count}, so nothing was changed. Give turns to a new voice, or join two voices, instead."
        )
    action = SetSpeakerCount(recording.key, speaker_count, result.speaker_count)
    return CorrectionPlan([action, *joins], describe_actions([action], {}), result.analysis)

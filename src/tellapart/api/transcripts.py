"""Functions on the user's own transcripts."""

from tellapart.api.arguments import Paths, StrPath, list_paths
from tellapart.attribution.pipeline import Attribution, AttributionRequest, attribute_transcripts
from tellapart.parallel import WorkerPool
from tellapart.records import ProgressCallback, ignore_progress
from tellapart.study.pipeline import open_updated_study
from tellapart.study.sources import to_absolute_path


def attribute(
    study: StrPath,
    transcripts: Paths,
    out: StrPath,
    *,
    recording: str | None = None,
    role_evidence: bool | None = None,
    encoding: str | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Attribution:
    """Give each word or cue of `transcripts` a speaker and a role, and write dialogue, WebVTT and JSON to `out`.

    `transcripts` are JSON files from Whisper, WhisperX or faster-whisper, SRT or WebVTT files, or directories of them.
    Each is matched to a recording by its name, unless `recording` is given. With `role_evidence`, the study stores
    counts of questions and pronouns, and weighs them in assigning roles; False removes them. It never stores a word.
    """
    transcript_paths = list(map(to_absolute_path, list_paths(transcripts)))
    request = AttributionRequest(transcript_paths, to_absolute_path(out), recording, role_evidence, encoding)
    with (
        WorkerPool(jobs, progress=progress) as worker_pool,
        open_updated_study(to_absolute_path(study), worker_pool) as repository,
    ):
        return attribute_transcripts(repository, request, worker_pool)

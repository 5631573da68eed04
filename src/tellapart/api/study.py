"""Functions that create a study, add to it or remove from it.

The study package is imported on first use, so that `run` can start its worker processes before loading it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from tellapart.api.arguments import (
    Paths,
    Speakers,
    StrPath,
    expand_path,
    list_paths,
    parse_roles,
    parse_speaker_range,
    resolve_table_source,
    validate_choice,
)
from tellapart.errors import UsageError
from tellapart.parallel import WorkerPool
from tellapart.records import (
    AudioKind,
    DiarizationMethod,
    IdentityMethod,
    OverlapMode,
    ProgressCallback,
    Role,
    SpeechTask,
    ignore_progress,
)

if TYPE_CHECKING:
    from tellapart.formats.spreadsheet import DataFrame
    from tellapart.study.erasure_candidates import MatchCandidate
    from tellapart.study.erasure_plan import ErasurePlan
    from tellapart.study.lookup import PersonReference
    from tellapart.study.records import Summary

_PRESTARTED_WORKER_COUNT = 2


def run(
    inputs: Paths,
    out: StrPath,
    *,
    method: DiarizationMethod | None = None,
    identity: IdentityMethod | None = None,
    speakers: Speakers | None = None,
    voiceprint: StrPath | None = None,
    trust_timing: bool | None = None,
    task: SpeechTask | None = None,
    doctors: Mapping[str, Paths] | None = None,
    patients: Mapping[str, Paths] | None = None,
    overlap: OverlapMode | None = None,
    audio: str | Sequence[AudioKind] | None = None,
    roles: str | Sequence[Role] | None = None,
    manifest: "StrPath | DataFrame | None" = None,
    participants: "StrPath | DataFrame | None" = None,
    sheet: str | None = None,
    encoding: str | None = None,
    models: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> "Summary":
    """Diarize each recording, link speakers across recordings, assign roles, and write the study directory `out`.

    `inputs` are files or directories. `doctors` maps each known doctor's name to enrolment recordings; an empty list
    removes those given before. The other arguments are the options of `tellapart run`: None keeps the study's stored
    value, or the default in a new study. An input that fails raises nothing, and is listed in the summary's `failures`.
    `patients` is like `doctors`, by patient ID. `manifest` and `participants` are files or pandas DataFrames.
    `sheet` applies to the first of them that is given.
    """
    directory = expand_path(out)
    options = _validate_choices(
        method=(method, DiarizationMethod),
        identity=(identity, IdentityMethod),
        overlap=(overlap, OverlapMode),
        task=(task, SpeechTask),
    )
    options |= {} if audio is None else {"audio": _parse_audio_kinds(audio)}
    options |= {} if roles is None else {"roles": parse_roles(roles)}
    options |= {} if trust_timing is None else {"trust_timing": trust_timing}
    options |= {} if voiceprint is None else {"voiceprint": str(voiceprint)}
    input_paths = list_paths(inputs)
    with WorkerPool(jobs, scheduler, progress) as worker_pool:
        # The workers import their libraries while this process does.
        worker_pool.start_workers(_count_prestarted_workers(input_paths, directory), "tellapart.study.stages")
        from tellapart.formats.manifest import read_manifest, read_participants

        # An invalid manifest is reported before the slower imports.
        parsed_manifest = (
            None if manifest is None else read_manifest(resolve_table_source(manifest), encoding=encoding, sheet=sheet)
        )
        from tellapart.study.pipeline import RunRequest, run_study
        from tellapart.study.sources import find_recordings, to_absolute_path

        options |= {} if speakers is None else {"speakers": parse_speaker_range(speakers)}
        options |= {} if models is None else {"models": to_absolute_path(models)}
        request = RunRequest(
            find_recordings(input_paths) if input_paths else None,
            options,
            parsed_manifest,
            _resolve_enrollments(doctors),
            _resolve_enrollments(patients),
        )
        if participants is not None:
            source, participant_sheet = resolve_table_source(participants), sheet if manifest is None else None
            request = replace(
                request, participants=read_participants(source, encoding=encoding, sheet=participant_sheet)
            )
        return run_study(directory, request, worker_pool)


def _count_prestarted_workers(input_paths: Sequence[StrPath], study_directory: Path) -> int:
    """Return the number of workers that a run is likely to need. An existing study usually gains few recordings."""
    is_batch = len(input_paths) > 1 or any(expand_path(path).is_dir() for path in input_paths)
    return _PRESTARTED_WORKER_COUNT if is_batch and not study_directory.exists() else min(1, len(input_paths))


def _resolve_enrollments(paths_by_name: Mapping[str, Paths] | None) -> dict[str, list[Path]]:
    from tellapart.study.sources import to_absolute_path

    return {name: list(map(to_absolute_path, list_paths(paths))) for name, paths in (paths_by_name or {}).items()}


def _validate_choices(**options: tuple[str | None, Any]) -> dict[str, Any]:
    """Return the options that are not None. Each is given as its value and its `Literal` type."""
    for name, (value, literal_type) in options.items():
        if value is not None:
            validate_choice(name, value, get_args(literal_type))
    return {name: value for name, (value, _) in options.items() if value is not None}


def _parse_audio_kinds(audio: str | Sequence[str]) -> tuple[str, ...]:
    kinds = {kind.strip() for kind in (audio.split(",") if isinstance(audio, str) else audio)}
    if kinds != {"none"} and not kinds <= {*get_args(AudioKind)}:
        raise UsageError(
            f"audio must be none, or a comma-separated list of {', '.join(get_args(AudioKind))}, got {audio!r}."
        )
    return tuple(kind for kind in get_args(AudioKind) if kind in kinds)


def relink(
    study: StrPath,
    voiceprint: StrPath,
    *,
    models: StrPath | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> "Summary":
    """Recompute all speaker embeddings with `auto`, `builtin`, `campplus` or an ONNX file. Corrections are kept."""
    from tellapart.study.pipeline import relink_study
    from tellapart.study.sources import to_absolute_path

    model_directory = to_absolute_path(models) if models else None
    with WorkerPool(jobs, scheduler, progress) as worker_pool:
        return relink_study(to_absolute_path(study), str(voiceprint), model_directory, worker_pool)


def forget(
    study: StrPath,
    person: "PersonReference",
    *,
    also: "PersonReference | Iterable[PersonReference]" = (),
    is_same: "Callable[[MatchCandidate], bool] | None" = None,
    confirm: "Callable[[ErasurePlan], bool]" = lambda _: True,
    jobs: int | None = None,
) -> "ErasurePlan":
    """Permanently erase a person's audio, embeddings, measures and manifest values. Source files are not modified.

    `person` is a serial, a label or a patient id, and `also` lists other references to the same person. `is_same` is
    called for each other speaker who may be that person; by default, only those that an unchecked role may have
    confused with the patient are erased too. `confirm` then receives the plan, and returns False to cancel.
    """
    from tellapart.study.erasure import erase_person
    from tellapart.study.sources import to_absolute_path

    references = (person, also) if isinstance(also, str | int) else (person, *also)
    with WorkerPool(jobs) as worker_pool:
        return erase_person(to_absolute_path(study), references, is_same, confirm, worker_pool)

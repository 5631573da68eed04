"""The commands `run`, `relink` and `forget`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import tellapart
from tellapart.cli.options import (
    EncodingOption,
    JobsOption,
    ModelsOption,
    SchedulerOption,
    SheetOption,
    SpeakersOption,
    StudyArgument,
)
from tellapart.cli.summary import print_summary
from tellapart.cli.terminal import escape_control_characters, format_count, format_duration, print_lines, show_progress
from tellapart.errors import UsageError
from tellapart.records import DiarizationMethod, IdentityMethod, OverlapMode, SpeechTask

if TYPE_CHECKING:
    from tellapart.study.erasure_candidates import MatchCandidate
    from tellapart.study.erasure_plan import ErasurePlan
    from tellapart.study.records import SpeakerRecord


def run(
    out: Annotated[Path, Option(metavar="STUDY", help="A new or empty directory, or a study to add to.")],
    inputs: Annotated[
        list[Path] | None, Argument(metavar="INPUT...", help="Recordings, or directories of them.")
    ] = None,
    method: Annotated[
        DiarizationMethod | None,
        Option(help="classic is the paper's pipeline, and downloads nothing. Default: neural."),
    ] = None,
    identity: Annotated[
        IdentityMethod | None, Option(help="paper labels the recurring speaker as the doctor. Default: evidence.")
    ] = None,
    speakers: SpeakersOption = None,
    voiceprint: Annotated[
        str | None,
        Option(metavar="auto|builtin|campplus|FILE", help="FILE is an ONNX speaker model, or comes from `train`."),
    ] = None,
    trust_timing: Annotated[
        bool | None, Option(help="These are ordinary consultations: turn timing alone may identify the doctor.")
    ] = None,
    task: Annotated[
        SpeechTask | None, Option(help="What was recorded, where the manifest does not say. Default: conversation.")
    ] = None,
    doctor: Annotated[
        list[str] | None,
        Option(metavar="NAME=AUDIO", help="A sample of a known doctor. May be repeated. NAME=none removes theirs."),
    ] = None,
    patient: Annotated[
        list[str] | None,
        Option(metavar="ID=AUDIO", help="A sample of a known patient. May be repeated. ID=none removes theirs."),
    ] = None,
    overlap: Annotated[
        OverlapMode | None, Option(help="How overlapped speech is handled in the audio. Default: drop.")
    ] = None,
    audio: Annotated[
        str | None, Option(metavar="joined,visits,timeline|none", help="Which audio to write. Default: joined,visits.")
    ] = None,
    roles: Annotated[
        str | None, Option(metavar="ROLE,...|all", help="Write the audio of these roles only. Default: all.")
    ] = None,
    manifest: Annotated[Path | None, Option(metavar="FILE", help="A table with a row for each recording.")] = None,
    participants: Annotated[Path | None, Option(metavar="FILE", help="A table with a row for each patient id.")] = None,
    sheet: SheetOption = None,
    encoding: EncodingOption = None,
    models: ModelsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write each person's speech from recordings, named by role.

    A study stores its options, manifest and samples: those that a later run omits are unchanged.
    """
    with show_progress() as progress:
        summary = tellapart.run(
            inputs or (),
            out,
            method=method,
            identity=identity,
            speakers=speakers,
            voiceprint=voiceprint,
            trust_timing=trust_timing,
            task=task,
            doctors=_parse_enrollments("--doctor", doctor or []),
            patients=_parse_enrollments("--patient", patient or []),
            overlap=overlap,
            audio=audio,
            roles=roles,
            manifest=manifest,
            participants=participants,
            sheet=sheet,
            encoding=encoding,
            models=models,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    print_summary(summary)


def _parse_enrollments(option: str, arguments: list[str]) -> dict[str, list[str]]:
    paths_by_name: dict[str, list[str]] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not name.strip() or not path:
            raise UsageError(f"{option} takes a name and a file, as in Lee=lee.wav, got {argument!r}.")
        paths = paths_by_name.setdefault(name.strip(), [])
        paths.append(path)
        if "none" in paths and len(set(paths)) > 1:
            raise UsageError(f"{option} both removes and adds samples of {name!r}. Remove them in a run of its own.")
    return {name: [] if "none" in paths else paths for name, paths in paths_by_name.items()}


def relink(
    study: StudyArgument,
    voiceprint: Annotated[str, Option(metavar="auto|builtin|campplus|FILE", help="FILE is an ONNX speaker model.")],
    models: ModelsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Move a study to another voiceprint, keeping serials and corrections."""
    with show_progress() as progress:
        summary = tellapart.relink(study, voiceprint, models=models, jobs=jobs, scheduler=scheduler, progress=progress)
    print_summary(summary)


def forget(
    study: StudyArgument,
    person: Annotated[str, Argument(metavar="PERSON", help="A serial, a label or a patient id.")],
    also: Annotated[
        list[str] | None, Option(metavar="PERSON", help="Another label of the same person. May be repeated.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    jobs: JobsOption = None,
) -> None:
    """Remove a person who has withdrawn consent. This cannot be undone."""

    def confirm_candidate(candidate: "MatchCandidate") -> bool:
        question = f"{candidate.label} may be the same person: {candidate.reason}. Forget them too?"
        return typer.confirm(escape_control_characters(question), default=bool(candidate.presumed_keys))

    def confirm_plan(plan: "ErasurePlan") -> bool:
        print_lines(*_format_erasure_plan(plan))
        return yes or typer.confirm("Forget them? This cannot be undone.", abort=True)

    is_same = confirm_candidate if sys.stdin.isatty() and not yes else None
    plan = tellapart.forget(study, person, also=also or (), is_same=is_same, confirm=confirm_plan, jobs=jobs)
    is_complete = not any(path.exists() for path in plan.foreign_files)
    print("Forgotten." if is_complete else "Erased from tellapart's files, but the study holds other files: see below.")
    if plan.sources:
        print_lines("These files still hold their voice, and are yours to delete:", *(f"  {p}" for p in plan.sources))
    if plan.exports:
        print_lines("These exports may still hold them. Export again:", *(f"  {e.path}" for e in plan.exports))
    if plan.pseudonyms:
        print_lines(
            f"Ask the recipients of earlier exports to delete the rows of: {', '.join(plan.pseudonyms)}. "
            "Note these pseudonyms now, as the study no longer has them."
        )
    if plan.summary:
        print_summary(plan.summary)


def _format_erased_speaker(speaker: "SpeakerRecord") -> str:
    caveat = "" if speaker.is_verified or speaker.role == "unknown" else "; role inferred, not checked"
    return f"{speaker.label} ({format_duration(speaker.seconds)}{caveat})"


def _format_erasure_plan(plan: "ErasurePlan") -> Iterator[str]:
    yield "This removes the audio, turns, voiceprints, measures, manifest values and pseudonym of:"
    for recording in plan.recordings:
        speakers = [speaker for key, speaker in plan.speakers.items() if key.recording == recording.key]
        speech = ", ".join(map(_format_erased_speaker, speakers))
        yield f"  {recording.name}: {speech or 'no voice, only its name and manifest values'}"
    yield f"{format_count(len(plan.recordings), 'recording')} will get a neutral name, and will not be read again."
    if plan.candidates:
        yield "These may be the same person, and stay unless you add --also SERIAL:"
    yield from (f"  {candidate.label}: {candidate.reason}" for candidate in plan.candidates)

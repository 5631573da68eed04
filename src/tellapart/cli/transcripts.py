"""The command `attribute`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tellapart
from tellapart.cli.options import EncodingOption, JobsOption, StudyArgument
from tellapart.cli.terminal import exit_on_failures, format_count, print_lines, show_progress


def attribute(
    study: StudyArgument,
    transcripts: Annotated[
        list[Path], Argument(metavar="TRANSCRIPT...", help="Whisper JSON, SRT or WebVTT files, or directories of them.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A directory outside the study.", show_default=False)],
    recording: Annotated[
        str | None, Option(metavar="NAME", help="The recording of a single transcript. Default: by its file name.")
    ] = None,
    role_evidence: Annotated[
        bool | None, Option(help="Store counts of questions and pronouns as evidence for roles, or remove them.")
    ] = None,
    encoding: EncodingOption = None,
    jobs: JobsOption = None,
) -> None:
    """Add speakers and roles to your own transcripts."""
    with show_progress() as progress:
        result = tellapart.attribute(
            study,
            transcripts,
            out,
            recording=recording,
            role_evidence=role_evidence,
            encoding=encoding,
            jobs=jobs,
            progress=progress,
        )
    if result.files:
        counts = ", ".join(f"{role} {count:,}" for role, count in result.words.items()) or "none"
        print_lines(f"Wrote {format_count(len(result.files), 'transcript')} to {out}.", f"Words by role: {counts}.")
    if result.excluded:
        print_lines(f"Left out {format_count(result.excluded, 'word')} in excluded intervals.")
    exit_on_failures(result.failures)

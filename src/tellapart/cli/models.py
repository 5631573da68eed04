"""The commands `models` and `train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tellapart
from tellapart.cli.options import JobsOption
from tellapart.cli.terminal import exit_on_failures, print_lines, show_progress


def models(to: Annotated[Path, Option(metavar="DIR", help="The directory to copy the models to.")]) -> None:
    """Fetch the models for a machine that has no network."""
    print_lines(*tellapart.models(to), f"Copy {to} to the other machine, and name it there with --models.")


def train(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Recordings, or directories of them.")],
    out: Annotated[Path, Option(metavar="FILE", help="The model file to write.", show_default=False)],
    dimensions: Annotated[
        int | None, Option(metavar="N", help="The size of an i-vector. The paper uses 400 to 600. Default: 64.")
    ] = None,
    jobs: JobsOption = None,
) -> None:
    """Fit the i-vector model to your own recordings, which need no labels."""
    with show_progress() as progress:
        result = tellapart.train(inputs, out, dimensions=dimensions, jobs=jobs, progress=progress)
    print_lines(
        f"Trained on {result.speech_seconds / 60:.0f} min of speech in {result.recordings} recording(s).",
        f"Use it on these recordings with: --voiceprint {out}",
    )
    exit_on_failures(result.failures)

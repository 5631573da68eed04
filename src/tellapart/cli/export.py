"""The commands `share`, `dataset` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import tellapart
from tellapart.cli.options import JobsOption, StudyArgument
from tellapart.cli.terminal import exit_on_failures, format_count, format_duration, print_lines, show_progress

_OutOption = Annotated[Path, Option(metavar="DIR", help="A new directory, or an earlier export.", show_default=False)]
_ColumnOption = Annotated[
    list[str] | None, Option(metavar="TITLE", help="A manifest column to add unmodified. May be repeated.")
]


def share(study: StudyArgument, out: _OutOption, column: _ColumnOption = None, jobs: JobsOption = None) -> None:
    """Export the measures under pseudonyms, with no names, dates or audio."""
    with show_progress() as progress:
        export = tellapart.share(study, out, columns=column or (), jobs=jobs, progress=progress)
    print_lines(
        f"Wrote {', '.join(path.name for path in export.files)} to {out}.",
        *export.notices,
        f"The key to the pseudonyms is {export.key}. Keep it here: pseudonymous is not anonymous.",
    )
    exit_on_failures(export.failures)


def dataset(
    study: StudyArgument,
    out: _OutOption,
    roles: Annotated[str, Option(metavar="ROLE,...|all", help="Whose speech to export.")] = "patient",
    splits: Annotated[
        str, Option(metavar="TRAIN,VALIDATION,TEST", help="The percentage of persons in each split.")
    ] = "80,10,10",
    stratify: Annotated[
        str | None, Option(metavar="TITLE", help="A manifest column to add, and to balance across the splits.")
    ] = None,
    column: _ColumnOption = None,
    jobs: JobsOption = None,
) -> None:
    """Export utterance clips for Hugging Face datasets, lhotse and Kaldi.

    Names are pseudonyms, but the audio is identifiable speech.
    """
    with show_progress() as progress:
        export = tellapart.dataset(
            study,
            out,
            roles=roles,
            splits=splits,
            stratify=stratify,
            columns=column or (),
            jobs=jobs,
            progress=progress,
        )
    print_lines(f"Wrote {format_count(sum(totals.clips for totals in export.splits.values()), 'clip')} to {out}.")
    for split, totals in export.splits.items():
        counts = f"{format_count(totals.clips, 'clip')} of {format_count(totals.persons, 'person')}"
        print(f"  {split:<11} {format_duration(totals.seconds)} in {counts}")
    print_lines(
        *(f"Voices left out ({reason}): {count:,}." for reason, count in export.left_out.items()), *export.notices
    )
    if export.notices or "unsettled role" in export.left_out:
        print("Settle what is open with `tellapart review` or `tellapart fix`, and export again.")
    if export.splits:
        print_lines(
            "This audio is identifiable speech, and its words are not removed: treat it like the recordings.",
            f"The key to the pseudonyms is {export.key}.",
        )
    exit_on_failures(export.failures)


def report(study: StudyArgument) -> None:
    """Write STUDY/report.html: quality control and a methods section."""
    print_lines(f"Wrote {tellapart.report(study)}. It names recordings; `tellapart share` writes a form that does not.")

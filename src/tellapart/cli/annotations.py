"""The command `score`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import tellapart
from tellapart.cli.options import EncodingOption
from tellapart.cli.terminal import escape_control_characters, exit_on_failures

if TYPE_CHECKING:
    from tellapart.api.annotations import Score


def score(
    reference: Annotated[Path, Argument(metavar="REFERENCE", help="The reference annotation, or a directory of them.")],
    hypothesis: Annotated[Path, Argument(metavar="HYPOTHESIS", help="An annotation, a directory or a study.")],
    collar: Annotated[float, Option(metavar="S", help="Seconds ignored on each side of a boundary.")] = 0.25,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    tier: Annotated[
        list[str] | None, Option(metavar="NAME", help="A speaker tier of the reference. May be repeated.")
    ] = None,
    encoding: EncodingOption = None,
) -> None:
    """Print the diarization error rate and its parts, in per cent."""
    scores = tellapart.score(reference, hypothesis, collar=collar, tier=tier, encoding=encoding)
    rows = {name: _get_metrics(recording_score) for name, recording_score in scores.recordings.items()}
    if as_json:
        print(json.dumps({**_get_metrics(scores.total), "recordings": rows}, indent=2))
    else:
        named_rows = [(escape_control_characters(name), metrics) for name, metrics in rows.items()]
        _print_table([*named_rows, ("total", _get_metrics(scores.total))])
    exit_on_failures(scores.failures)


def _get_metrics(score: "Score") -> dict[str, float]:
    errors = score.errors
    parts = {name: errors.to_percent(getattr(errors, name)) for name in ("missed", "false_alarm", "confusion")}
    return {"der": errors.der, **parts, "der_strict": score.strict.der, "speech_seconds": score.strict.speech}


def _print_table(rows: list[tuple[str, dict[str, float]]]) -> None:
    width = max(len("recording"), *(len(name) for name, _ in rows))
    print("recording".ljust(width), *(column.rjust(7) for column in rows[0][1]), sep="  ")
    for name, metrics in rows:
        print(name.ljust(width), *(f"{value:{max(7, len(column))}.2f}" for column, value in metrics.items()), sep="  ")

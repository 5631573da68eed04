"""The commands `fix` and `review`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tellapart
from tellapart.cli.options import EncodingOption, JobsOption, StudyArgument, TierOption
from tellapart.cli.summary import print_summary
from tellapart.cli.terminal import print_lines, show_progress
from tellapart.errors import UsageError


def fix(
    study: StudyArgument,
    recording: Annotated[str | None, Option(metavar="NAME", help="The recording to correct.")] = None,
    role: Annotated[
        tuple[str, str] | None,
        Option(metavar="PERSON ROLE", help="doctor, patient, other or unknown; in one recording, or in all of theirs."),
    ] = None,
    merge: Annotated[tuple[str, str] | None, Option(metavar="PERSON PERSON", help="They are one person.")] = None,
    differ: Annotated[tuple[str, str] | None, Option(metavar="PERSON PERSON", help="They are two people.")] = None,
    detach: Annotated[str | None, Option(metavar="PERSON", help="In this recording, it is someone else.")] = None,
    checked: Annotated[bool, Option("--checked", help="Mark this recording as correct.")] = False,
    accept_suggestions: Annotated[
        bool, Option("--accept-suggestions", help="Give every unknown voice its suggested role, unchecked.")
    ] = False,
    speakers: Annotated[int | None, Option(metavar="N", help="Diarize it again with N speakers.")] = None,
    reassign: Annotated[
        tuple[str, str, str] | None,
        Option(metavar="START END PERSON", help="Assign the speech in an interval to a person, or to `new`."),
    ] = None,
    assign: Annotated[
        tuple[str, str, str] | None,
        Option(metavar="START END PERSON", help="Make a whole interval their turn, as for speech that was missed."),
    ] = None,
    edges: Annotated[
        tuple[str, str, str, str] | None,
        Option(metavar="PERSON AT START END", help="Set the boundaries of their turn at the time AT."),
    ] = None,
    allow_overlap: Annotated[
        bool, Option("--allow-overlap", help="With --assign or --edges, leave the other voices' turns as they are.")
    ] = False,
    split: Annotated[tuple[str, str] | None, Option(metavar="PERSON AT", help="Split their turn in two.")] = None,
    exclude: Annotated[tuple[str, str] | None, Option(metavar="START END", help="Exclude an interval.")] = None,
    drop: Annotated[bool, Option("--drop", help="Exclude this whole recording, as for a duplicate.")] = False,
    annotation: Annotated[
        Path | None, Option(metavar="FILE", help="Take the turns from RTTM, TextGrid, EAF or Audacity labels.")
    ] = None,
    encoding: EncodingOption = None,
    tier: TierOption = None,
    undo: Annotated[str | None, Option(metavar="N|last", help="Undo a correction.")] = None,
    jobs: JobsOption = None,
) -> None:
    """Correct roles, links or turns.

    With no option, list the corrections so far. PERSON is a serial, a label or a patient id. Times are seconds, or
    as 1:30.5. Corrections persist through reruns and `relink`.
    """
    arguments: dict[str, Any] = {
        "role": role,
        "merge": merge,
        "differ": differ,
        "detach": detach,
        "speakers": speakers,
        "annotation": annotation,
        "checked": checked or None,
        "accept_suggestions": accept_suggestions or None,
        "drop": drop or None,
        "reassign": reassign and (*map(_parse_time, reassign[:2]), reassign[2]),
        "assign": assign and (*map(_parse_time, assign[:2]), assign[2]),
        "edges": edges and (edges[0], *map(_parse_time, edges[1:])),
        "split": split and (split[0], _parse_time(split[1])),
        "exclude": exclude and tuple(map(_parse_time, exclude)),
        "undo": int(undo) if undo and undo.isdecimal() else undo,
    }
    if all(value is None for value in arguments.values()):
        lines = [f"{number:>4}  {description}" for number, description in tellapart.corrections(study).items()]
        print_lines(*lines or ["There are no corrections yet. See `tellapart fix --help`."])
        return
    with show_progress() as progress:
        summary = tellapart.fix(
            study,
            recording=recording,
            allow_overlap=allow_overlap,
            encoding=encoding,
            tier=tier,
            jobs=jobs,
            progress=progress,
            **arguments,
        )
    print_summary(summary)


def _parse_time(text: str) -> float:
    from tellapart.formats.cells import parse_seconds

    try:
        return parse_seconds(text)
    except ValueError as error:
        raise UsageError(f"{text!r} {error}.") from error


def _interrupt_on_termination() -> None:
    """Treat a closed terminal and `kill` like Ctrl+C, so that the server finishes updating the files."""
    for name in ("SIGHUP", "SIGTERM"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def review(
    study: StudyArgument,
    wordless: Annotated[bool, Option("--wordless", help="Send the page only prosody, never speech.")] = False,
    port: Annotated[int | None, Option(metavar="N", min=1, max=65535, help="Default: any free port.")] = None,
    jobs: JobsOption = None,
) -> None:
    """Check and correct a study on a local web page."""
    _interrupt_on_termination()
    with tellapart.review(study, wordless=wordless, port=port or 0, jobs=jobs) as server, suppress(KeyboardInterrupt):
        print(f"Open this address in a browser on this machine:\n\n  {server.address}\n")
        print("Each correction is saved at once. Press Ctrl+C here when you are done.", flush=True)
        server.wait()

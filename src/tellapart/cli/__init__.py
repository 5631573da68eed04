"""The command line. Each command is the function of the same name, in the module that `COMMANDS` gives.

Exit status: 0 on success, 1 if some input failed and the rest was processed, 2 for a usage error.
"""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from glob import glob
from importlib import import_module
from typing import Annotated

import typer

from tellapart.cli.terminal import StderrHandler, print_error
from tellapart.errors import TellapartError, UsageError

COMMANDS = {
    # in the order of the help page
    "run": "study",
    "review": "corrections",
    "measure": "measures",
    "report": "export",
    "share": "export",
    "dataset": "export",
    "attribute": "transcripts",
    "fix": "corrections",
    "forget": "study",
    "relink": "study",
    "diarize": "recording",
    "cut": "recording",
    "score": "annotations",
    "train": "models",
    "models": "models",
    "dominant": "recording",
    "separate": "recording",
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print("tellapart", version("tellapart"))
        raise typer.Exit


def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Tell doctor from patient in recorded consultations, offline and without a transcript."""


def _create_application() -> typer.Typer:
    application = typer.Typer(
        callback=_handle_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, module_name in COMMANDS.items():
        command = getattr(import_module(f"{__name__}.{module_name}"), name)
        short_help = (command.__doc__ or "").partition("\n")[0]  # Typer would truncate it
        application.command(name, short_help=short_help)(command)
    return application


def _format_error(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.filename:
        return str(error)
    remedy = " If a program such as Excel has it open, close it and try again." * isinstance(error, PermissionError)
    return f"{error.filename}: {error.strerror}.{remedy}"


def expand_wildcards(arguments: Sequence[str]) -> list[str]:
    """Expand `*` and `?`, which Windows shells do not. Typer's own expansion matches visit[1].mp3 to visit1.mp3."""
    return [
        name
        for argument in arguments
        for name in sorted(glob(argument.replace("[", "[[]"))) or [argument]  # noqa: PTH207
    ]


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Always raises `SystemExit`."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the commands allocate the cores themselves
    gc.set_threshold(50_000)  # by default, the collector scans a large study's records again and again as they load
    atexit.register(gc.freeze)  # the final collection would take 0.1 s to free memory that the exit frees anyway
    logging.basicConfig(format="%(message)s", handlers=[StderrHandler()])
    logging.getLogger("tellapart").setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if arguments is None and os.name == "nt":
        arguments = expand_wildcards(sys.argv[1:])
    try:
        _create_application()(arguments, prog_name="tellapart")
    except (TellapartError, OSError) as error:
        print_error(_format_error(error))
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None

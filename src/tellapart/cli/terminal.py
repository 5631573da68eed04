"""Text formatting, and the errors, warnings and progress that go to standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from tellapart.records import ProgressCallback

_LOG_INTERVAL_SECONDS = 60
_SPEED_WINDOW_SECONDS = 3600  # for estimating the remaining time; one recording may take minutes


def escape_control_characters(text: str) -> str:
    """Escape all control characters in `text` but newlines, so that a file name cannot send terminal commands."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def format_duration(seconds: float) -> str:
    """Format `seconds` as H:MM:SS."""
    minutes, remainder = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remainder:02}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_lines(*lines: object) -> None:
    """Print `lines`, which may include users' text, to standard output."""
    for line in lines:
        print(escape_control_characters(str(line)), flush=True)


def print_error(message: str) -> None:
    print(f"Error: {escape_control_characters(message)}", file=sys.stderr)


class StderrHandler(logging.Handler):
    """Prints log records. It looks up `sys.stderr` for each, because a progress bar replaces that stream."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_characters(self.format(record)), file=sys.stderr)


def exit_on_failures(failures: Iterable[str]) -> None:
    """Print each of `failures`, and exit with status 1 if there are any."""
    messages = list(failures)
    for message in messages:
        print_error(message)
    if messages:
        raise SystemExit(1)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws progress bars on a terminal, and otherwise prints one line a minute."""
    try:
        with _show_progress_bars() if sys.stderr.isatty() else nullcontext(_ProgressLogger()) as progress:
            yield progress
    except KeyboardInterrupt:
        print("Interrupted. Completed results are kept.", file=sys.stderr)
        raise


class _ProgressLogger:
    def __init__(self) -> None:
        self._start_time = self._print_time = time.monotonic()

    def __call__(self, step: str, done: float, total: float) -> None:
        now = time.monotonic()
        if not done:
            self._start_time = now
        elif now - self._print_time >= _LOG_INTERVAL_SECONDS:
            self._print_time, remaining_seconds = now, (now - self._start_time) * (total - done) / done
            print(f"{step}: {done / total:.0%}, {format_duration(remaining_seconds)} left", file=sys.stderr, flush=True)


@contextmanager
def _show_progress_bars() -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TaskID

    columns, console = (SpinnerColumn("line"), *Progress.get_default_columns()), Console(stderr=True)
    with Progress(*columns, console=console, transient=True, speed_estimate_period=_SPEED_WINDOW_SECONDS) as bars:
        task_ids: dict[str, TaskID] = {}

        def update_bar(step: str, done: float, total: float) -> None:
            if step not in task_ids:
                task_ids[step] = bars.add_task(step, total=total)
            bars.update(task_ids[step], completed=done, total=total, visible=done < total)

        yield update_bar

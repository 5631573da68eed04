"""The summary that a command prints after changing a study: labels, output files and review items."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tellapart.cli.terminal import exit_on_failures, format_count, format_duration, print_lines

if TYPE_CHECKING:
    from tellapart.study.records import Summary

_MAX_LINE_COUNT = 10


def print_summary(summary: "Summary") -> None:
    """Print `summary`, and exit with status 1 if an input failed."""
    print_lines(*_format_results(summary), *_format_label_changes(summary), *_format_review_items(summary))
    exit_on_failures(summary.failures)


def _truncate_lines(lines: Sequence[str], table_name: str) -> list[str]:
    omitted_count = len(lines) - _MAX_LINE_COUNT
    notice = [f"... and {omitted_count:,} more, in {table_name}"] if omitted_count > 0 else []
    return [f"  {line}" for line in (*lines[:_MAX_LINE_COUNT], *notice)]


def _format_results(summary: "Summary") -> Iterator[str]:
    statuses = ", ".join(f"{count:,} {status}" for status, count in sorted(summary.statuses.items()))
    yield f"{format_count(sum(summary.statuses.values()), 'recording')}: {statuses}."
    lines = [
        f"{label:<13} {format_duration(totals.seconds)} of speech in {format_count(totals.recordings, 'recording')}"
        for label, totals in summary.labels.items()
    ]
    yield from _truncate_lines(lines, "people.csv")
    names = [f"{name}/" for name in ("audio", "timeline", "rttm") if (summary.folder / name).is_dir()]
    yield f"The files are in {summary.folder}: {', '.join([*names, 'recordings.csv', 'voices.csv', 'people.csv'])}."


def _format_label_changes(summary: "Summary") -> Iterator[str]:
    if summary.changed:
        yield "Labels that changed:"
    for old_label, new_label, recordings in summary.changed:
        location = ", ".join(recordings) if len(recordings) <= 3 else format_count(len(recordings), "recording")
        yield f"  {old_label} is now {new_label} in {location}"


def _format_review_items(summary: "Summary") -> Iterator[str]:
    yield from summary.notices
    if summary.statuses.get("missing"):
        yield "Missing recordings keep their results. If their sources have moved, run on the new directory."
    if not summary.review:
        yield "Nothing is on the review list."
        return
    yield "To check, with `tellapart review` or `tellapart fix`:"
    yield from _truncate_lines([f"{recording}: {reason}" for recording, reason in summary.review], "recordings.csv")
    if summary.next_step:
        yield f"Next: {summary.next_step}"

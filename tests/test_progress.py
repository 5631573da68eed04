"""Progress output, in a terminal and in a log."""

import sys
import time

import pytest

from tellapart.cli.terminal import show_progress


def test_log_gets_one_line_per_minute(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    with show_progress() as progress:
        for now in range(0, 150, 10):
            progress("Analysing", now / 10, 24)
    assert capsys.readouterr().err == "Analysing: 25%, 0:03:00 left\nAnalysing: 50%, 0:02:00 left\n"


def test_terminal_gets_progress_bar_and_interrupt_message(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(KeyboardInterrupt), show_progress() as progress:
        progress("Analysing", 1, 4)
        raise KeyboardInterrupt
    output = capsys.readouterr().err
    assert "Analysing" in output and "25%" in output and output.endswith("Completed results are kept.\n")

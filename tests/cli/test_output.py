"""The progress bar, on a terminal."""

import os
import pty
from contextlib import redirect_stderr, suppress

import pytest

from pumphouse.cli import output


def shown_by(total):
    ours, theirs = pty.openpty()
    with open(theirs, "w") as file, redirect_stderr(file):
        with output.progress("Deleting", total) as advance:
            advance(1_000)
            output.note("There is no job 7.")
            advance(1_500)
        output.note("Done.")
    shown = b""
    with suppress(OSError):  # Linux ends a closed terminal with EIO.
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize(("total", "count"), [(2_000, "1,500 of 2,000"), (None, "1,500")])
def test_slow_work_has_a_bar_that_gives_way_to_notes_and_is_erased(monkeypatch, total, count):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(output, "_PROGRESS_AFTER_SECONDS", 0)
    shown = shown_by(total)
    assert "Deleting" in shown and count in shown
    assert "\r\x1b[KThere is no job 7.\r\n" in shown
    assert shown.endswith("\x1b[?25h\r\n\x1b[A\r\x1b[KDone.\r\n")


@pytest.mark.parametrize(("terminal", "after"), [("xterm", 600), ("dumb", 0)])
def test_quick_work_and_a_dumb_terminal_have_no_bar(monkeypatch, terminal, after):
    monkeypatch.setenv("TERM", terminal)
    monkeypatch.setattr(output, "_PROGRESS_AFTER_SECONDS", after)
    assert shown_by(2_000) == "There is no job 7.\r\nDone.\r\n"

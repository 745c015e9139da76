"""What commands print. Records go to standard output, and everything else to standard error."""

import itertools
import os
import re
import sys
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from enum import IntEnum

import click

from pumphouse.util.humanize import plain

COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    **dict.fromkeys(("blocked", "paused"), "yellow"),
    **dict.fromkeys(("failed", "error", "timeout", "lost"), "red"),
}
_COLOURED = ("STATE", "OUTCOME")
_PROGRESS_AFTER_SECONDS = 0.4
_ERASE_LINE, _LINE_UP = "\r\x1b[K", "\x1b[A"
_bars_shown: list[object] = []
# Control and text-direction characters that a terminal acts on, and that JSON does not escape.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Status(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    NOT_FOUND = 4
    TIMED_OUT = 5
    INTERRUPTED = 130  # These two are what a shell reports for SIGINT and SIGPIPE.
    PIPE_CLOSED = 141


def note(text: str) -> None:
    print(_ERASE_LINE * len(_bars_shown) + plain(" ".join(text.splitlines())), file=sys.stderr)


def styled(text: str, colour: str | None = None, bold: bool = False) -> str:
    if (colour or bold) and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return click.style(text, fg=colour, bold=bold or None)
    return text


def terminal_width() -> int | None:
    """The width, or None for a pipe or a file, where nothing may be cut off."""
    return os.get_terminal_size(1).columns or None if sys.stdout.isatty() else None


def when(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}" if moment else None


def json_text(value: object, indent: int = 0) -> str:
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_json_list(values: Iterable[object]) -> None:
    """Print a JSON array as its values arrive, one on each line."""
    before = "[\n"
    for value in values:
        sys.stdout.write(f"{before}  {json_text(value)}")
        before = ",\n"
    print("[]" if before == "[\n" else "\n]")


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # It is slow to import.

    return wcswidth(text)


def print_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    indent: str = "",
) -> None:
    """A heading that ends in > is aligned right. Columns without any value are left out."""
    shown = [n for n in range(len(headings)) if any(row[n] is not None for row in rows)]
    titles = [headings[n].removesuffix(">") for n in shown]
    texts = [["-" if row[n] is None else plain(str(row[n])) for n in shown] for row in rows]
    widths = [max(map(_cells, column)) for column in zip(titles, *texts, strict=True)]
    if room := terminal_width():  # Only the last column shrinks, so no name is cut.
        room -= len(indent) + sum(widths[:-1]) + 2 * len(widths[:-1])
        widths[-1] = min(widths[-1], max(room, 20))

    def fitted(text: str, column: int) -> str:
        if (spare := widths[column] - _cells(text)) < 0:
            end = bisect_left(range(len(text)), widths[column], key=lambda n: _cells(text[:n]))
            return text[: end - 1] + "…"
        if headings[shown[column]].endswith(">"):
            return " " * spare + text
        return text if column == len(shown) - 1 else text + " " * spare

    print(indent + styled("  ".join(map(fitted, titles, range(len(shown)))), bold=True))
    for cells in texts:
        line = (
            styled(fitted(cell, n), COLOURS.get(cell) if titles[n] in _COLOURED else None)
            for n, cell in enumerate(cells)
        )
        print(indent + "  ".join(line))


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number done. Slow work gets a bar on a terminal."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda done: None
        return
    bar = click.progressbar(
        range(total) if total else itertools.count(),
        label=label,
        item_show_func=lambda done: f"{done or 0:,}" + (f" of {total:,}" if total else ""),
        show_percent=False,
        width=20,
        file=sys.stderr,
    )
    show_at = time.monotonic() + _PROGRESS_AFTER_SECONDS

    def update(done: int) -> None:
        if time.monotonic() < show_at:
            return
        if not _bars_shown:
            _bars_shown.append(bar)
            stack.callback(_bars_shown.clear)
            stack.callback(click.echo, _LINE_UP + _ERASE_LINE, nl=False, err=True)
            stack.enter_context(bar)
        bar.update(done - bar.pos, done)

    with ExitStack() as stack:
        yield update

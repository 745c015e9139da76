"""Jobs' args as people hand them to a command in a file of JSON Lines."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import msgspec

from pumphouse.cli.output import progress
from pumphouse.errors import InvalidInput
from pumphouse.model import payloads
from pumphouse.model.json_text import checked_json

_LONGEST_LINE = 4 * payloads.MAX_BYTES  # Spaces are removed before the limit applies.
_BLANK = " \t\n\ufeff"  # Files that were joined with cat have a byte-order mark in the middle.
_PROGRESS_EVERY = 2_000
_AN_ARRAY = (
    "is one JSON array, not JSON Lines. For a job from each of its items, pass it through"
    " `jq -c '.[]'`; for one job, give it as ARGS_JSON."
)


class Rows(NamedTuple):
    total: int
    args: Iterator[msgspec.Raw]


@contextmanager
def read_rows(path: str) -> Iterator[Rows]:
    """The whole input is checked and set aside on disk before the first row is handed out.

    That way no transaction waits for a slow pipe, and none is begun for a file with an error.
    """
    name = "Standard input" if path == "-" else path
    with tempfile.TemporaryFile() as spool:
        try:
            with (
                open(
                    sys.stdin.fileno() if path == "-" else path,
                    encoding="utf-8-sig",
                    errors="surrogateescape",  # Bad bytes are refused later, with their line.
                    closefd=path != "-",
                ) as source,
                progress("Checking") as advance,
            ):
                total = _copy(source, name, spool, advance)
            spool.seek(0)
        except OSError as error:
            raise InvalidInput(f"{name} cannot be read in: {error.strerror}.") from None
        if total == 1 and spool.read(2) == b"[{":
            raise InvalidInput(f"{name} {_AN_ARRAY}")
        spool.seek(0)
        yield Rows(total, (msgspec.Raw(line[:-1]) for line in spool))


def _copy(source: IO[str], name: str, spool: IO[bytes], advance: Callable[[int], None]) -> int:
    total = 0
    for number, line in enumerate(iter(lambda: source.readline(_LONGEST_LINE), ""), 1):
        try:
            if len(line) == _LONGEST_LINE:
                raise InvalidInput("it is far over the limit of 4 MiB for one job's args.")
            if not (text := line.strip(_BLANK)):
                continue
            spool.write(checked_json(text, "give one whole JSON value on each line") + b"\n")
        except InvalidInput as error:
            if not total and line.strip(_BLANK) == "[":
                raise InvalidInput(f"{name} {_AN_ARRAY}") from None
            raise InvalidInput(f"{name}, line {number}: {error} Nothing was enqueued.") from None
        if (total := total + 1) % _PROGRESS_EVERY == 0:
            advance(total)
    return total

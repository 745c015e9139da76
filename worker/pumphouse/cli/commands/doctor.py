"""pumphouse doctor"""

import re
import textwrap
from contextlib import closing

import click

from pumphouse.cli import options
from pumphouse.cli.options import option
from pumphouse.cli.output import Status, print_json_list, styled, terminal_width
from pumphouse.client.client import Client
from pumphouse.doctor import Finding, Level, examine
from pumphouse.model.durations import parse_duration
from pumphouse.stores.location import Location
from pumphouse.util.humanize import counted, plain

_COLOURS = {Level.OK: "green", Level.NOTE: "yellow", Level.PROBLEM: "red"}
_MARGIN = 22


@click.command()
@option("--long-transaction", "DURATION", "The age at which one counts as a problem.", default="1m")
@options.json
@options.store
@options.listen_url
def doctor(
    long_transaction: str, json: bool, url: str | None, schema: str | None, listen_url: str | None
) -> int:
    """Check the installation, and say how to fix what is wrong. Exits with 1 if anything is."""
    long, findings = parse_duration(long_transaction, "--long-transaction"), []
    location = Location(url=url, schema=schema, listen_url=listen_url)
    with closing(Client(location)) as client:  # Entering it would create an SQLite file.
        for finding in examine(client, long):
            findings.append(finding)
            if not json:
                _print(finding)
    problems = sum(each.level is Level.PROBLEM for each in findings)
    if json:
        print_json_list(findings)
    else:
        print(f"\nFound {counted(problems, 'problem')}." if problems else "\nNothing is wrong.")
    return Status.FAILED if problems else 0


def _print(finding: Finding) -> None:
    level = styled(f"{finding.level:8}", _COLOURS[finding.level], finding.level is Level.PROBLEM)
    lines = _wrapped(finding.message) + (_wrapped(f"Fix: {finding.fix}") if finding.fix else [])
    print(f"{level}{finding.check:{_MARGIN - 8}}" + f"\n{' ' * _MARGIN}".join(lines), flush=True)


def _wrapped(text: str) -> list[str]:
    if (width := terminal_width()) is None:
        return [plain(text)]
    # A command stays on one line, so that it can be copied.
    glued = re.sub("`[^`]*`", lambda match: match[0].replace(" ", "\0"), plain(text))
    room = max(min(width, 120) - _MARGIN, 30)
    lines = textwrap.wrap(glued, room, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]

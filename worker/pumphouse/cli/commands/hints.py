"""pumphouse hints"""

from pumphouse.cli import options
from pumphouse.cli.group import Group
from pumphouse.client.client import Client

hints = Group("hints")


@hints.command()
@options.store
def on(url: str | None, schema: str | None) -> None:
    """Wake workers as soon as there is work. This is the default."""
    _switch(True, url, schema, "Hints are on.")


@hints.command()
@options.store
def off(url: str | None, schema: str | None) -> None:
    """Send no hints from anywhere in this store. Jobs are then found by polling."""
    _switch(False, url, schema, "Hints are off: jobs start within a poll interval.")


def _switch(wanted: bool, url: str | None, schema: str | None, message: str) -> None:
    with Client(url, schema=schema) as client:
        client.set_hints(wanted)
        has_hints = client.inspector.hint_reach
    print(message if has_hints else "Noted, but this store has no hints: its workers poll.")

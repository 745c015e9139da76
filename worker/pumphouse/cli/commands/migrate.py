"""pumphouse migrate"""

from contextlib import closing

import click

from pumphouse.cli import options
from pumphouse.cli.options import flag, option
from pumphouse.client.client import Client
from pumphouse.errors import InvalidInput
from pumphouse.util.humanize import plain


@click.command()
@flag("--sql", "Print the SQL instead, without connecting.")
@option("--from-version", "N", "With --sql: upgrade a store that is at this version.", type=int)
@options.store
def migrate(sql: bool, from_version: int | None, url: str | None, schema: str | None) -> None:
    """Create or upgrade the store's tables. It is safe to run at any time, and many at once."""
    if from_version is not None and not sql:
        raise InvalidInput("--from-version is for a printed script: add --sql, or leave it out.")
    with closing(Client(url, schema=schema)) as client:  # Entering it would migrate SQLite.
        inspector = client.inspector
        if sql:
            print(inspector.migration_script(from_version or 0), end="")
            return
        verb = "is now" if client.migrate(repair=True) else "is already"
        place, version = plain(inspector.describe()), inspector.schema_version()
        print(f'The schema "{inspector.schema}" in {place} {verb} at version {version}.')

"""Builds the indexes of stores/indexes.sql on a store that is in use, without blocking its work."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing

from pumphouse.stores.base import Mode, Store
from pumphouse.stores.postgres.connection import PgConnection
from pumphouse.stores.sql_template import Statement, Statements

log = logging.getLogger("pumphouse.store")
_sql = Statements(__file__)

_DAY = 86_400.0


def statements(store: Store, indexes: Sequence[Statement]) -> list[str]:
    """Each must run outside a transaction. They can all be run again after an interruption."""
    dialect = store.dialect.with_macros(
        create_index="CREATE INDEX CONCURRENTLY IF NOT EXISTS %s",
        index_names=", ".join(f"'{each.name}'" for each in indexes),
    )
    return [dialect.expand(each.text) for each in (_sql.drop_unfinished, *indexes)]


def build(store: Store, connect: Callable[[], PgConnection], texts: Sequence[str]) -> None:
    # A transaction holds the lock, since a pooler could leave a session's lock behind.
    with store.session(Mode.LONG, bypass_pool=True) as guard, closing(connect()) as connection:
        if not guard.run(_sql.lock, name=f"pumphouse:{store.schema}:indexes"):
            return  # Another migration is building them.
        # A build waits for every older snapshot, and a query keeps its own until the next one.
        guard.run(_sql.drop_snapshot)
        log.info("Building the indexes for searches. Jobs go on meanwhile.")
        if connection.is_direct:
            connection.script(_sql.be_patient.text.encode(), _DAY)
        for text in texts:
            connection.script(text.encode(), _DAY)

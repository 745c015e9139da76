"""Repairs a store that gave out ids twice, after a restore that left its counters behind.

Ids can be reused by an enqueue of release 0.1.0, or by a restore over live jobs.
"""

import logging

from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

log = logging.getLogger("pumphouse.store")

_sql = Statements(__file__)

_BATCH = 100


def reused(store: Store, count: int = _BATCH, after: int = 0) -> list[int]:
    """The first ids that both an unfinished job and an ended one have."""
    return store.transact(
        lambda session: session.column(_sql.reused, after=after, count=count),
        Mode.READ,
        bypass_pool=True,
    )


def advance_counters(store: Store) -> None:
    store.transact(store.take_job_id, Mode.WRITE, bypass_pool=True)


def renumber_reused(store: Store) -> None:
    """Renumber the ended job of each pair, since a worker or a waiter may hold the live one."""

    def renumber(session: Session) -> None:
        for old in session.column(_sql.lock_live, ids=ids):
            if session.run(_sql.reused, id=old, after=0, count=1):
                new = store.take_job_id(session)
                for statement in _RENUMBERING:
                    session.run(statement, old=old, olds=[old], new=new)
                log.warning("Two jobs had the id %d. The one that had ended is now %d.", old, new)

    ids = [0]
    while ids := reused(store, after=ids[-1]):
        store.transact(renumber, Mode.WRITE, bypass_pool=True)


def remember_pruned(session: Session, ids: list[int]) -> None:
    """Keep the highest id in the tables, so that a restored copy of them still shows it as used."""
    session.run(_sql.remember_pruned, id=max(ids))


_RENUMBERING = (
    _sql.move_attempts,
    _sql.move_key,
    _sql.move_tags,
    _sql.move_turn,
    _sql.move_parents,
    _sql.move_children,
    _sql.move_job,
)

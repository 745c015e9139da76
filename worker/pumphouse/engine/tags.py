"""Removes the tags of jobs that release 0.1.0 deleted, since it does not know their table."""

from pumphouse.stores.base import Session
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)

_BATCH = 1_000


def sweep(session: Session, after: int) -> tuple[int, int]:
    """Check the next batch of tags. Returns how many jobs were gone, and where to go on from."""
    if not (ids := session.column(_sql.next_batch, after=after, count=_BATCH)):
        return 0, 0
    if gone := session.column(_sql.orphans, ids=sorted(set(ids))):
        session.run(_sql.remove, ids=sorted(set(gone)))
    return len(set(gone)), ids[-1] if len(ids) == _BATCH else 0

"""Tells the store each handler's queue and `on_failure`, which its triggers need to fire a hook.

A row stays when its workers have gone, since a job can be cancelled or expire at zero pods.
"""

from collections.abc import Mapping
from functools import partial

from pumphouse.engine import workers
from pumphouse.model.declarations import HandlerSettings
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.sql_template import Statements

_sql = Statements(__file__)


def declare(
    store: Store, wanted: Mapping[str, HandlerSettings], worker: str, is_starting: bool = True
) -> None:
    """The worker that started last decides for each of its kinds, for as long as it lives.

    A running worker then takes over, so that a release which is rolled back leaves nothing behind.
    """

    def changes(session: Session, writes: bool) -> bool:
        if writes:
            session.lock("declarations")
        stored = {kind: rest for kind, *rest in session.run(_sql.declared) if kind in wanted}
        differing = [kind for kind, row in stored.items() if tuple(row[:-1]) != wanted[kind]]
        if differing and not is_starting:
            others = {each.name for each in workers.alive.within(session)} - {worker}
            differing = [kind for kind in differing if stored[kind][-1] not in others]
        missing = [kind for kind in wanted if kind not in stored]
        if writes:
            session.run_many(_sql.update, [_row(kind, wanted[kind], worker) for kind in differing])
            session.run_many(_sql.add, [_row(kind, wanted[kind], worker) for kind in missing])
        return bool(differing or missing)

    if not wanted:
        return
    # Usually nothing changes, and a read finds that out without the lock.
    if store.transact(partial(changes, writes=False), Mode.READ, bypass_pool=True):
        store.transact(partial(changes, writes=True), Mode.WRITE, bypass_pool=True)


def _row(kind: str, settings: HandlerSettings, worker: str) -> dict[str, object]:
    row = {"kind": kind, "queue": settings.queue, "precedence": -settings.priority}
    return row | {"on_failure": settings.on_failure, "worker": worker}

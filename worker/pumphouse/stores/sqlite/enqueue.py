"""Inserts an `InsertSet`, on the store's own connection or the caller's."""

import time
from typing import Any

from msgspec import structs

from pumphouse.model.inserts import InsertSet, Options, unknown_parent
from pumphouse.model.states import StoredState
from pumphouse.stores.base import Session
from pumphouse.stores.dialect import Dialect
from pumphouse.stores.sql_template import Statement, Statements
from pumphouse.stores.sqlite import hints
from pumphouse.stores.steps import Row, Steps

_sql = Statements(__file__)


def take_id(session: Session) -> int:
    return int(session.column(_sql.take_ids, count=1)[0])


def insert_batch(dialect: Dialect, insert_set: InsertSet) -> Steps[list[int]]:
    def run(statement: Statement, **parameters: object) -> Steps[list[Row]]:
        return (yield dialect.bind(statement, parameters))

    # A write comes first: it takes the lock, and makes sqlite3 open the caller's transaction, so
    # that the savepoint nests inside it. In autocommit mode the savepoint is the transaction.
    [(last_id,)] = yield from run(_sql.take_ids, count=len(insert_set.args))
    ids = list(range(last_id - len(insert_set.args) + 1, last_id + 1))
    now = time.time_ns() // 1000

    def values_of(options: Options) -> dict[str, Any]:
        values = structs.asdict(options)
        if options.expires:
            values["expires_at"] = now + options.expires
        return values | {"now": now, "due": max(options.run_at or 0, now + options.delay)}

    def insert(options: Options, first: int, end: int) -> Steps[None]:
        values = values_of(options)
        if options.ordering_key or options.parents:
            state = StoredState.BLOCKED
        elif values["due"] > now:
            state = StoredState.SCHEDULED
        else:
            state = StoredState.AWAITING_KEY_SLOT if options.concurrency_key else StoredState.READY
        # Each job's args are sent as a JSON string, so that json_each returns them as written.
        quoted = b'","'.join(
            [
                args.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
                for args in insert_set.args[first:end]
            ]
        )
        values |= {"first_id": ids[first], "state": state}
        values |= {"traceparent": insert_set.traceparent, "linked": insert_set.linked}
        yield from run(_sql.insert_jobs, **values, all_args=f'["{quoted.decode()}"]')
        if options.tags:
            yield from run(_sql.insert_tags, ids=ids[first:end], tags=options.tags)
        if options.parents:
            parents = [ids[-n - 1] if n < 0 else n for n in options.parents]
            yield from run(_sql.insert_dependencies, **{**values, "parents": parents})
            yield from run(_sql.review_job, **values)
        elif options.ordering_key or options.concurrency_key:
            yield from run(_sql.review_keys, **values)

    def merge(options: Options, n: int) -> Steps[bool]:
        """Returns whether a waiting job with the coalesce key stands for this one."""
        rows = yield from run(_sql.unstarted, kind=options.kind, key=options.coalesce_key, now=now)
        for other, queue, has_expired in rows:
            if has_expired and options.on_duplicate != "replace":
                yield from run(_sql.stop_absorbing, id=other, now=now)
                return False
            ids[n] = other
            if options.on_duplicate == "replace":
                yield from replace(options, n, queue)
        return bool(rows)

    def replace(options: Options, n: int, queue: str) -> Steps[None]:
        values = values_of(options) | {"id": ids[n], "args": insert_set.args[n].decode()}
        for statement in (_sql.replace, _sql.forget_tags, _sql.insert_tags, _sql.review_replaced):
            yield from run(statement, **values, ids=[ids[n]])
        yield from hints.wake(dialect, queue)

    def insert_unless_known(options: Options, n: int) -> Steps[None]:
        keys = {"kind": options.kind, "idempotency_key": options.idempotency_key}
        if options.idempotency_key and (known := (yield from run(_sql.first_of_key, **keys))):
            ids[n] = known[0][0]
            return
        if not (options.coalesce_key and (yield from merge(options, n))):
            yield from insert(options, n, n + 1)
        if options.idempotency_key:
            yield from run(_sql.remember_key, **keys, job_id=ids[n])

    stored = [parent for options in insert_set.options for parent in options.parents if parent > 0]
    if stored and (missing := (yield from run(_sql.unknown_parent, ids=stored))):
        raise unknown_parent(missing[0][0])
    yield "SAVEPOINT pumphouse", ()
    try:
        first = 0
        for end, index in enumerate(insert_set.option_of, 1):
            options = insert_set.options[index]
            if options.idempotency_key or options.coalesce_key:
                yield from insert_unless_known(options, first)
            elif end == len(ids) or insert_set.option_of[end] != index:
                yield from insert(options, first, end)
            else:
                continue
            first = end
    except Exception as error:
        try:
            yield "ROLLBACK TO pumphouse", ()
            yield "RELEASE pumphouse", ()
        except Exception:  # Some errors, such as a full disk, have rolled everything back already.
            raise error from None
        raise
    yield "RELEASE pumphouse", ()
    return ids

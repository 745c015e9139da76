"""A transaction on PostgreSQL, for the engine."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from operator import itemgetter
from typing import Any

import msgspec

from pumphouse.model.hints import Topic
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.dialect import Dialect, with_marks
from pumphouse.stores.postgres import planner
from pumphouse.stores.postgres.connection import PgConnection, as_text, integer_array, text_array
from pumphouse.stores.postgres.dialect import MAX_QUEUES_WOKEN_BY_NAME
from pumphouse.stores.sql_template import Statement, Statements
from pumphouse.stores.steps import Execute, Row

_sql = Statements(__file__)

_BEGIN = {
    Mode.READ: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;",
    Mode.POINT_READ: "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;",
    Mode.WRITE: "BEGIN ISOLATION LEVEL READ COMMITTED;",
    Mode.WRITE_NO_FLUSH: "BEGIN ISOLATION LEVEL READ COMMITTED;"
    " SET LOCAL synchronous_commit = off;",
    Mode.LONG: "BEGIN ISOLATION LEVEL READ COMMITTED;",
}
_PIN_PLANS = planner.for_each_setting("SET LOCAL {name} = {value};")
_UNPIN_PLANS = planner.for_each_setting("SET LOCAL {name} TO DEFAULT;")
_DAY = 86_400.0


class PostgresSession(Session):
    """The base of `OwnSession` and `CallerSession`."""

    def run(self, statement: Statement, **parameters: Any) -> list[Row]:
        # Membership in an empty list implies the condition of every partial index, and the planner
        # may then walk one from end to end. So such a list gets a number that no row has.
        padded = {name: [-1] for name, value in parameters.items() if value == []}
        return super().run(statement, **parameters | padded)

    def run_many(
        self, statement: Statement, rows: Sequence[Mapping[str, Any]], most: int | None = None
    ) -> list[Row]:
        if len(rows) < 2 or "{each}" not in statement.text:
            return super().run_many(statement, rows, most)
        arrays, types = {}, []
        for name in rows[0]:
            values = list(map(itemgetter(name), rows))
            if isinstance(next((each for each in values if each is not None), None), int):
                arrays[name] = integer_array(values).decode()
                types.append((name, "bigint"))
            else:
                arrays[name] = text_array([v if v is None else v.encode() for v in values]).decode()
                types.append((name, "text"))
        return self.run(_over_arrays(self.store.dialect, statement, *types), most=most, **arrays)

    def lock(self, name: str) -> None:
        self.run(_sql.lock, name=f"pumphouse:{self.store.schema}:{name}")

    def lock_unless_held(self, name: str) -> bool:
        return bool(self.run(_sql.lock_unless_held, name=f"pumphouse:{self.store.schema}:{name}"))

    def unseen_children_since(self) -> int:
        return self.column(_sql.unseen_children_since)[0] or self.now

    def send_hints(self) -> None:
        queues = [hint.text for hint in self.hints if hint.topic is Topic.WORK]
        others = [hint.encode() for hint in self.hints if hint.topic is not Topic.WORK]
        if len(queues) > MAX_QUEUES_WOKEN_BY_NAME:
            queues = [""]
        if self.hints:
            self._send_hints(_json(queues), _json(others))

    def _send_hints(self, queues: str, others: str) -> None:
        self.run(_sql.send_hints, queues=queues, others=others)


class OwnSession(PostgresSession):
    """A transaction on one of the store's connections."""

    def __init__(self, store: Store, connection: PgConnection, mode: Mode, timeout: float) -> None:
        super().__init__(store, 0)
        self._connection = connection
        self._timeout = _DAY if mode is Mode.LONG else timeout
        # A direct connection has its settings already, so a point read needs no transaction.
        self._is_bare = mode is Mode.POINT_READ and connection.is_direct
        if not self._is_bare:
            opening = _BEGIN[mode]
            if mode is Mode.LONG:  # A migration may read whole tables.
                opening += _UNPIN_PLANS + _sql.open_long.text
            else:
                opening += ("" if connection.is_direct else _PIN_PLANS) + _sql.open.text
            [(self.now,)] = connection.rows(connection.script(opening.encode(), timeout))

    def execute(self, sql: str, values: Sequence[Any]) -> list[Row]:
        text = (with_marks(sql, "numeric_dollar") if values else sql).encode()
        return self._connection.rows(
            self._connection.call(text, as_text(values), self._timeout, self._is_bare)
        )

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> list[Row]:
        text = with_marks(sql, "numeric_dollar").encode()
        return self._connection.call_many(text, [as_text(values) for values in rows], self._timeout)

    def commit(self) -> None:
        if not self._is_bare:
            self.send_hints()
            self._connection.script(b"COMMIT", self._timeout)


class CallerSession(PostgresSession):
    """Part of a caller's transaction, whose settings are afterwards as it found them."""

    def __init__(self, store: Store, execute: Execute, mode: Mode) -> None:
        super().__init__(store, 0)
        self._execute = execute
        if mode is not Mode.POINT_READ:
            [self.now] = self.column(_sql.clock)

    def execute(self, sql: str, values: Sequence[Any]) -> list[Row]:
        return self._execute(sql, values)

    def _send_hints(self, queues: str, others: str) -> None:
        # The locks of `wake` would keep other enqueues from notifying until the caller commits.
        self.run(_sql.defer_hints, queues=queues)
        super()._send_hints("[]", others)

    @contextmanager
    def pinning_plans(self) -> Iterator[None]:
        [theirs] = self.column(_sql.swap_settings, settings=_json(planner.SETTINGS))
        yield  # After an error, the rollback to the session's savepoint restores the settings.
        self.run(_sql.swap_settings, settings=theirs)


@lru_cache(maxsize=256)
def _over_arrays(dialect: Dialect, statement: Statement, *types: tuple[str, str]) -> Statement:
    """One statement that runs the query after {each} for every row of some arrays.

    A parameter that is NULL in every row is sent as text, so the query must cast a nullable number.
    """
    text = re.sub(rf":({'|'.join(name for name, _ in types)})\b", r"given_\1", statement.text)
    before, query = map(dialect.expand, text.split("{each}"))
    columns = ", ".join(f"unnest(:{name}::text::{kind}[]) AS given_{name}" for name, kind in types)
    if before.startswith("UPDATE"):
        return Statement(statement.name, f"{before}FROM (SELECT {columns}) given {query}")
    # OFFSET 0, like a lock, stops the planner from merging the query into the join, so it keeps the
    # plan that it has for one row.
    query += "" if query.endswith("SKIP LOCKED") else " OFFSET 0"
    return Statement(
        statement.name,
        f"{before}SELECT found.* FROM (SELECT {columns}) given, LATERAL ({query}) found"
        "\n{if :most} LIMIT :most",
    )


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()

"""The store contract on PostgreSQL."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from psycopg.pq.abc import PGresult

from pumphouse.errors import ConfigurationError, PumphouseError
from pumphouse.model.findings import HealthChecks
from pumphouse.model.hints import HintReach
from pumphouse.model.inserts import InsertSet
from pumphouse.model.step_records import NewStep
from pumphouse.stores.base import Deadlock, Mode, ScriptFraming, Session, Store
from pumphouse.stores.claim_channel import ClaimChannel
from pumphouse.stores.dialect import with_marks
from pumphouse.stores.location import Location
from pumphouse.stores.pool import Pool
from pumphouse.stores.postgres import DATABASE, caller_drivers, conninfo, enqueue, listener
from pumphouse.stores.postgres import indexes as online
from pumphouse.stores.postgres.claim import PostgresClaimChannel
from pumphouse.stores.postgres.connection import (
    PgConnection,
    Values,
    as_text,
    integer_array,
    text_array,
)
from pumphouse.stores.postgres.dialect import dialect_for
from pumphouse.stores.postgres.session import CallerSession, OwnSession
from pumphouse.stores.sql_template import Statement, Statements
from pumphouse.stores.steps import Execute, Steps, drive_async
from pumphouse.stores.subscription import Callback, Subscription

T = TypeVar("T")

_sql = Statements(__file__)

_IS_WINDOWS = sys.platform == "win32"  # Its usual event loop cannot watch a socket.
_CALL_TIMEOUT = 120.0  # An enqueue may have to wait for another transaction's key.


class PostgresStore(Store):
    database = DATABASE.name
    hint_reach = HintReach.EVERYWHERE
    script_framing = ScriptFraming(("BEGIN",), ";\n")
    hands_keys_on = True
    records_steps = True
    builds_indexes_online = True
    public_schema = "public"
    reads_in_transaction = True
    sql_folder = Path(__file__).parent

    def __init__(self, location: Location, max_connections: int) -> None:
        super().__init__(location, max_connections)
        conninfo.parameters(location)  # Refuse a malformed URL now, not at first use.
        conninfo.parameters(location, listening=True)
        self.dialect = dialect_for(self.schema)
        self._pool = Pool(self._connect, max_connections)
        self._add_job = self._hot(_sql.add_job.text)
        self._add_jobs = self._hot(_sql.add_jobs.text)
        self._record_steps = self._hot(_sql.record_steps.text)

    def _hot(self, text: str) -> bytes:
        return with_marks(self.dialect.expand(text), "numeric_dollar").encode()

    def _connect(self, spare: Callable[[], PgConnection | None] | None) -> PgConnection:
        return self.logins.connect(
            lambda login: PgConnection(conninfo.with_login(self.location, login), self.on_refusal),
            spare,
        )

    def describe(self) -> str:
        found = conninfo.parameters(self.location)
        port = f":{found['port']}" if "port" in found else ""
        return f"PostgreSQL at {found.get('host', 'localhost')}{port}/{found.get('dbname', '')}"

    def identity(self) -> object:
        with self.session(Mode.READ) as session:
            return session.run(_sql.identity)

    @contextmanager
    def session(
        self, mode: Mode, *, timeout: float = 30, bypass_pool: bool = False
    ) -> Iterator[Session]:
        connection = self._pool.take(bypass_pool)
        try:
            session = OwnSession(self, connection, mode, timeout)
            yield session
            session.commit()
        except BaseException:
            with suppress(PumphouseError):
                connection.script(b"ROLLBACK", 5)
            raise
        finally:
            self._put_back(connection)

    def _put_back(self, connection: PgConnection) -> None:
        if connection.pgconn.transaction_status:
            self._pool.discard(connection)
        else:
            self._pool.give(connection)

    def index_statements(self, indexes: Sequence[Statement]) -> list[str]:
        return online.statements(self, indexes)

    def build_indexes(self, indexes: Sequence[Statement]) -> None:
        online.build(self, partial(self._connect, None), self.index_statements(indexes))

    def claim_channel(self) -> ClaimChannel:
        if _IS_WINDOWS:
            raise ConfigurationError(
                "A worker on PostgreSQL needs Linux or macOS: use WSL or a container, or SQLite."
            )
        return PostgresClaimChannel(
            partial(self._connect, self._pool.take_spare), self._pool, self.dialect
        )

    def subscribe(self, callback: Callback) -> Subscription:
        listen = partial(listener.listen, self.location, self.logins, self.schema)
        return Subscription(listen, callback)

    def health_checks(self) -> HealthChecks:
        from pumphouse.stores.postgres.health import PostgresChecks

        return PostgresChecks(self)

    def caller_executor(self, driver: str, connection: Any) -> Execute:
        return caller_drivers.executor(driver, connection)

    async def run_on_async_driver(self, driver: str, connection: Any, steps: Steps[T]) -> T:
        return await drive_async(steps, caller_drivers.async_executor(driver, connection))

    @contextmanager
    def session_on(self, execute: Execute, mode: Mode) -> Iterator[Session]:
        session = CallerSession(self, execute, mode)
        with nullcontext() if mode in (Mode.POINT_READ, Mode.LONG) else session.pinning_plans():
            yield session
            session.send_hints()

    def close(self) -> None:
        self._pool.close()
        super().close()

    def enqueue_steps(self, insert_set: InsertSet) -> Steps[list[int]]:
        values = [value and value.decode() for value in enqueue.add_jobs_values(insert_set)]
        try:
            [(answer,)] = yield self.dialect.expand(_sql.add_jobs.text), values
        except Exception as error:
            cause = getattr(error, "orig", None) or error.__cause__ or error
            if "3F000" in (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None)):
                raise self.not_migrated() from error
            raise
        return enqueue.ids_in(answer)

    def _enqueue_call(self, insert_set: InsertSet) -> tuple[bytes, Values]:
        if (values := enqueue.add_job_values(insert_set)) is not None:
            return self._add_job, values
        return self._add_jobs, enqueue.add_jobs_values(insert_set)

    def _ids_in(self, result: PGresult, sql: bytes) -> list[int]:
        answer = result.get_value(0, 0) or b""
        return [int.from_bytes(answer)] if sql is self._add_job else enqueue.ids_in(answer)

    def _call(self, sql: bytes, values: Values) -> PGresult:
        """Run one prepared statement as a transaction of its own."""
        self.verify()
        connection = self._pool.take()
        try:
            return connection.call(sql, values, _CALL_TIMEOUT, hot=True)
        finally:
            self._put_back(connection)

    async def _call_async(self, sql: bytes, values: Values) -> PGresult:
        if _IS_WINDOWS:
            return await self.threads.run(self._call, sql, values)
        if not self.verified:
            await self.threads.run(self.verify)
        connection = await self._pool.take_async()
        try:
            return await connection.call_async(sql, values, _CALL_TIMEOUT)
        finally:
            connection.detach()
            self._put_back(connection)

    def enqueue(self, insert_set: InsertSet) -> list[int]:
        sql, values = self._enqueue_call(insert_set)
        try:
            return self._ids_in(self._call(sql, values), sql)
        except Deadlock:
            return super().enqueue(insert_set)

    async def enqueue_async(self, insert_set: InsertSet) -> list[int]:
        sql, values = self._enqueue_call(insert_set)
        try:
            return self._ids_in(await self._call_async(sql, values), sql)
        except Deadlock:
            return await self.threads.run(super().enqueue, insert_set)

    async def signal_async(self, job_id: int, name: str, value: str) -> bool | None:
        sql, values = self.dialect.bind(_sql.signal, {"id": job_id, "name": name, "value": value})
        try:
            result = await self._call_async(self._hot(sql), as_text(values))
        except Deadlock:
            return await super().signal_async(job_id, name, value)
        return None if (answer := result.get_value(0, 0)) is None else any(answer)

    def record_steps(self, steps: Sequence[NewStep]) -> list[int]:
        return _positions(self._call(self._record_steps, _step_values(steps)))

    async def record_steps_async(self, steps: Sequence[NewStep]) -> list[int]:
        return _positions(await self._call_async(self._record_steps, _step_values(steps)))


def _step_values(steps: Sequence[NewStep]) -> Values:
    ids, tokens, names, results, durations = zip(*steps, strict=True)
    texts = (text_array([each.encode() for each in column]) for column in (names, results))
    return integer_array(ids), integer_array(tokens), *texts, integer_array(durations)


def _positions(result: PGresult) -> list[int]:
    return msgspec.json.decode(text, type=list[int]) if (text := result.get_value(0, 0)) else []


open_store = PostgresStore

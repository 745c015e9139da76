"""The store contract on SQLite."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl
from weakref import WeakSet

from pumphouse.errors import (
    ConfigurationError,
    PumphouseError,
    StoreBusy,
    StoreError,
    StoreUnavailable,
)
from pumphouse.model.attempts import Outcome
from pumphouse.model.claims import Claim, ClaimRequest
from pumphouse.model.findings import HealthChecks
from pumphouse.model.hints import HintReach
from pumphouse.model.inserts import InsertSet
from pumphouse.stores import migrations
from pumphouse.stores.base import DuplicateKey, Mode, ScriptFraming, Session, Store
from pumphouse.stores.claim_channel import BlockingClaimChannel, ClaimChannel
from pumphouse.stores.dialect import Dialect
from pumphouse.stores.location import Location
from pumphouse.stores.pool import Pool
from pumphouse.stores.sql_template import Statements
from pumphouse.stores.sqlite import DATABASE, caller_drivers, claim, hints
from pumphouse.stores.sqlite.connection import Connection
from pumphouse.stores.sqlite.enqueue import insert_batch, take_id
from pumphouse.stores.sqlite.health import SqliteChecks
from pumphouse.stores.sqlite.shared_file import shared_file
from pumphouse.stores.steps import Execute, Row, Steps
from pumphouse.stores.subscription import Callback, Subscription

T = TypeVar("T")

_sql = Statements(__file__)

_MACROS = {
    "in": "IN (SELECT value FROM json_each(%s))",
    "limit": "LIMIT %s",
    "bytes": "length(CAST(%s AS blob))",
    "lower": "%s",  # LIKE ignores case already.
    "clock": ":now",
    # This is for triggers, which take no parameters. It counts whole milliseconds.
    "coarse_clock": "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer) * 1000)",
    "create_index": "CREATE INDEX {schema}.%s",
    "tags_of": "(SELECT NULLIF(json_group_object(t.name, t.value), '{}') FROM {schema}.tag t"
    " WHERE t.job_id = %s)",
}
_TRANSIENT_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")
_SCHEMA_LOCK_SECONDS = 2  # The wait is short, since the caller itself may hold the lock.


_pools: WeakSet[Pool[Connection]] = WeakSet()
# A subscriber holds this while it reads, so that its connection is idle at any fork.
_reading_hints = threading.RLock()


def _before_fork() -> None:
    """Close idle connections, so that a forked child inherits none.

    SQLite in the child would believe that it held the parent's file locks. The parent could then
    delete the write-ahead log while it held the child's commits.
    """
    _reading_hints.acquire()
    for pool in list(_pools):
        pool.before_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_reading_hints.release,
        after_in_child=_reading_hints.release,
    )


class SqliteSession(Session):
    def __init__(self, store: Store, execute: Execute) -> None:
        super().__init__(store, time.time_ns() // 1000)
        self._execute = execute
        self.new_jobs = 0

    def enqueue(self, insert_set: InsertSet) -> list[int]:
        self.new_jobs += len(insert_set.args)  # Even a duplicate takes an id.
        return super().enqueue(insert_set)

    def execute(self, sql: str, values: Sequence[Any]) -> list[Row]:
        return self._execute(sql, values)

    def lock(self, name: str) -> None:
        """A writing session holds the whole database already."""


class SqliteStore(Store):
    database = DATABASE.name
    script_framing = ScriptFraming(("BEGIN",), ";\n")
    sql_folder = Path(__file__).parent
    has_one_writer = True

    def __init__(self, location: Location, max_connections: int, path: str, listens: bool) -> None:
        super().__init__(location, max_connections)
        self.dialect = Dialect(f"{self.schema}_", _MACROS)
        self.path = path
        self.hint_reach = HintReach.EVERYWHERE if listens else HintReach.NONE
        self.migrates_itself = True
        self._has_claimed = False
        self._claimer = claim.Claimer(self)
        self._pool = Pool(lambda _: self._connect(), max_connections)
        self._subscribers_pool = Pool(lambda _: self._connect(), max_connections)
        _pools.update((self._pool, self._subscribers_pool))

    def describe(self) -> str:
        return f"SQLite at {self.path}"

    def _connect(self) -> Connection:
        return Connection(self.path)

    def verify(self) -> None:
        if self.migrates_itself and not self.verified:
            migrations.migrate(self)
            self.verified = True
        super().verify()

    def ensure_schema(self) -> None:
        if self.verified:
            return
        self.verified = self.is_current()
        try:
            if not self.verified:
                self.use_write_ahead_log(_SCHEMA_LOCK_SECONDS)
        except StoreBusy:
            raise StoreBusy(
                f"Pumphouse's tables cannot be made in {self.describe()} while a transaction is"
                " writing to it: try again, or if it is yours, run `pumphouse migrate` beforehand."
            ) from None
        self.verify()

    def use_write_ahead_log(self, timeout: float = 30) -> None:
        """Switch to WAL if that is safe, as every LONG session does. It may raise StoreBusy."""
        with self.session(Mode.LONG, timeout=timeout):
            pass

    @contextmanager
    def session(
        self, mode: Mode, *, timeout: float = 30, bypass_pool: bool = False
    ) -> Iterator[Session]:
        shared = shared_file(self.path)
        try:
            with ExitStack() as stack:
                # Writers queue up before they take a connection, so a long lock opens no more.
                if mode.writes:
                    if not shared.write_lock.acquire(timeout=timeout):
                        raise self._locked(timeout)
                    stack.callback(shared.write_lock.release)
                connection = self._pool.take(bypass_pool or mode.writes)
                stack.callback(self._pool.give, connection)
                connection.set_timeout(timeout)
                if mode is Mode.LONG:
                    connection.use_log()
                flush = mode is not Mode.WRITE_NO_FLUSH
                with connection.writing(flush) if mode.writes else connection.reading():
                    connection.drop_statistics(f"{self.schema}_*", mode.writes)
                    yield (session := SqliteSession(self, connection.rows))
                    commit = hints.append(session, session.new_jobs)
        except sqlite3.Error as error:
            raise self._translated(error, timeout) from None
        if commit:
            for tell in tuple(shared.on_hints):
                tell(commit)

    def _locked(self, timeout: float) -> StoreBusy:
        return StoreBusy(
            f"{self.describe()} stayed locked by another connection for {timeout:g} s. To enqueue"
            " from inside a transaction or a loop over a query on that file, pass connection=."
        )

    def _translated(self, error: sqlite3.Error, timeout: float) -> PumphouseError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            return self._locked(timeout)
        if name.startswith(_TRANSIENT_FAULTS):
            self.on_refusal(name == "SQLITE_FULL")
            return StoreUnavailable(
                f"{self.describe()}: {error}. Its folder must exist, be writable and have room."
            )
        is_duplicate = name in ("SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE")
        return (DuplicateKey if is_duplicate else StoreError)(f"{self.describe()}: {error}.")

    def enqueue_steps(self, insert_set: InsertSet) -> Steps[list[int]]:
        try:
            return (yield from insert_batch(self.dialect, insert_set))
        except Exception as error:
            if "no such table" in str(error):
                raise ConfigurationError(
                    f"The connection has no Pumphouse tables: is it open on {self.path}?"
                ) from error
            raise

    def signal_steps(self, job_id: int, name: str, value: str) -> Steps[bool | None]:
        values = {"id": job_id, "name": name, "value": value}
        yield self.dialect.bind(_sql.take_write_lock, values)
        if not (before := (yield self.dialect.bind(_sql.before_signal, values))):
            return None
        yield self.dialect.bind(_sql.signal, values)
        return (yield self.dialect.bind(_sql.after_signal, values)) != before

    def take_job_id(self, session: Session) -> int:
        return take_id(session)

    def claim_channel(self) -> ClaimChannel:
        return BlockingClaimChannel(self._claim, self._complete)

    def _claim(self, request: ClaimRequest) -> Claim:
        if not self._has_claimed:
            self._has_claimed = True
            with suppress(StoreBusy):  # A file restored from a dump is no longer in WAL mode.
                self.use_write_ahead_log(0)
        return self._claimer(request)

    def _complete(self, successes: Sequence[Outcome], freed: Sequence[str]) -> list[Outcome]:
        complete = partial(claim.complete, successes=successes, freed=freed)
        return self.transact(complete, Mode.WRITE, bypass_pool=True)

    def subscribe(self, callback: Callback) -> Subscription:
        from pumphouse.stores.sqlite.listener import listen  # A producer need not load ctypes.

        new_reader = partial(hints.Reader, self.schema, self._subscribers_session)
        return Subscription(partial(listen, self.path, new_reader), callback)

    @contextmanager
    def _subscribers_session(self) -> Iterator[Session]:
        """This is used on an event loop, so it waits for no lock on the file."""
        try:
            with _reading_hints:
                connection = self._subscribers_pool.take(bypass_pool=True)
                try:
                    yield SqliteSession(self, connection.rows)
                finally:
                    self._subscribers_pool.give(connection)
        except sqlite3.Error as error:
            raise self._translated(error, 0) from None

    def health_checks(self) -> HealthChecks:
        return SqliteChecks(self, self.path)

    def caller_executor(self, driver: str, connection: Any) -> Execute:
        return caller_drivers.executor(connection)

    async def run_on_async_driver(self, driver: str, connection: Any, steps: Steps[T]) -> T:
        return await caller_drivers.run_on_aiosqlite(connection, steps)

    @contextmanager
    def session_on(self, execute: Execute, mode: Mode) -> Iterator[Session]:
        session = SqliteSession(self, execute)
        if mode in (Mode.WRITE, Mode.WRITE_NO_FLUSH):
            session.run(_sql.take_write_lock)
        yield session
        hints.append(session, session.new_jobs)

    def close(self) -> None:
        self._subscribers_pool.close()
        self._pool.close()
        super().close()


def open_store(location: Location, max_connections: int) -> SqliteStore:
    rest, _, query = location.current_url().partition("://")[2].partition("?")
    if not rest.startswith("/") or rest in ("/", "/:memory:") or "\0" in rest:
        raise ConfigurationError(
            "An SQLite URL names a file: write sqlite:///relative.db or sqlite:////absolute.db."
        )
    settings = dict(parse_qsl(query, keep_blank_values=True))
    switch = settings.pop("hints", "on")
    if switch not in ("on", "off", "file", "process"):  # The last two mean the same as the first.
        raise ConfigurationError(f"hints={switch!r:.40} is unknown: write on or off.")
    # SQLAlchemy's URLs may have these two, which apply only to its own connections.
    if unknown := settings.keys() - {"check_same_thread", "timeout"}:
        raise ConfigurationError(
            f"An SQLite URL has no parameter {min(unknown)!r:.40}: it takes hints and schema."
        )
    if sqlite3.sqlite_version_info < (3, 35):
        raise ConfigurationError(f"SQLite {sqlite3.sqlite_version} is too old: install 3.35+.")
    return SqliteStore(location, max_connections, os.path.realpath(rest[1:]), switch != "off")

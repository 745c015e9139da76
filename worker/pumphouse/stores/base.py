"""What a store must provide. The engine is written against these two classes."""

import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from pumphouse.errors import PumphouseError, SchemaMismatch, StoreBusy, StoreError
from pumphouse.model.findings import HealthChecks
from pumphouse.model.hints import Hint, HintReach, Topic
from pumphouse.model.inserts import InsertSet
from pumphouse.model.step_records import NewStep
from pumphouse.stores.claim_channel import ClaimChannel
from pumphouse.stores.dialect import Dialect
from pumphouse.stores.location import DEFAULT_SCHEMA, Location
from pumphouse.stores.login import Logins
from pumphouse.stores.sql_template import Statement, Statements
from pumphouse.stores.steps import Execute, Row, Steps, drive
from pumphouse.stores.subscription import Callback, Subscription
from pumphouse.util.threads import DaemonThreadPool

T = TypeVar("T")

_sql = Statements(__file__)


class Deadlock(StoreBusy):
    """The database rolled the transaction back, and running it again should work."""


class DuplicateKey(StoreError):
    """A row's key was taken, as it can be after a restore."""


class Mode(Enum):
    READ = auto()
    # This is for a few reads by key, which need neither `now` nor a common snapshot.
    POINT_READ = auto()
    WRITE = auto()
    WRITE_NO_FLUSH = auto()  # A crash may undo the commit, so it is for work that is simply redone.
    # This write has no time limit. It is for a migration, or a stream that waits for its source.
    LONG = auto()

    @property
    def writes(self) -> bool:
        return self not in (Mode.READ, Mode.POINT_READ)


class ScriptFraming(NamedTuple):
    """How statements are written for the database's own console."""

    opening: tuple[str, ...]  # These statements come first, and begin a transaction.
    terminator: str


class Session(ABC):
    """One transaction at READ COMMITTED or stronger. A POINT_READ may use one per statement."""

    def __init__(self, store: "Store", now: int) -> None:
        self.store = store
        self.now = now  # This is the store's clock at BEGIN, in microseconds.
        self.hints: dict[Hint, None] = {}  # The store sends these if the transaction commits.

    @abstractmethod
    def execute(self, sql: str, values: Sequence[Any]) -> list[Row]: ...

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> list[Row]:
        """Run the statement for each row of values, and return all that they select, in order."""
        return [row for values in rows for row in self.execute(sql, values)]

    @abstractmethod
    def lock(self, name: str) -> None:
        """Exclude every other transaction that locks this name, until this one ends."""

    def lock_unless_held(self, name: str) -> bool:
        """As `lock`, but returns False in place of waiting for another transaction's `lock`."""
        self.lock(name)
        return True

    def unseen_children_since(self) -> int:
        """A time before the start of every open transaction that has enqueued a dependent job.

        Such a job is invisible until it commits, so pruning keeps whatever ended after this time.
        """
        return self.now

    def run(self, statement: Statement, **parameters: Any) -> list[Row]:
        parameters["now"] = self.now
        return self.execute(*self.store.dialect.bind(statement, parameters))

    def column(self, statement: Statement, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.run(statement, **parameters)]

    def run_many(
        self, statement: Statement, rows: Sequence[Mapping[str, Any]], most: int | None = None
    ) -> list[Row]:
        """Run the statement for each row in turn, or until it has selected `most` rows in all."""
        if most is not None:
            return list(islice(chain.from_iterable(self.run(statement, **r) for r in rows), most))
        bound = [self.store.dialect.bind(statement, {"now": self.now, **row}) for row in rows]
        return self.execute_many(bound[0][0], [values for _, values in bound]) if rows else []

    def hint(self, *hints: Hint) -> None:
        self.hints.update(dict.fromkeys(hints))

    def wake(self, *queues: str) -> None:
        self.hint(*(Hint(Topic.WORK, queue) for queue in queues))

    def enqueue(self, insert_set: InsertSet) -> list[int]:
        ids = drive(self.store.enqueue_steps(insert_set), self.execute)
        self.wake(*{options.queue for options in insert_set.options})
        return ids


class Store(ABC):
    """A database. It connects on first use, and may be shared by threads and event loops."""

    # What each database says of itself

    database: str  # This is the database's name in the registry.
    dialect: Dialect
    sql_folder: Path  # It holds store.sql, migrations/ and routines/.
    script_framing: ScriptFraming
    hint_reach = HintReach.NONE
    public_schema: str | None = None  # This is where applications keep their tables by default.
    # Whether {with committed} skips locked rows, where other databases read from a snapshot.
    passes_over_locks: ClassVar[bool] = False
    recurses_with_limit: ClassVar[bool] = True  # Whether a recursive query may use {limit}.
    # Whether Mode.READ needs a transaction even on a framework's connection, to hold its settings.
    reads_in_transaction: ClassVar[bool] = False
    # Whether `ClaimChannel.complete` also takes keyed jobs and parents, and releases what follows.
    hands_keys_on = False
    records_steps = False  # Whether it has `record_steps`, which is quicker than the engine's SQL.
    # Whether a transaction that writes keeps every other writer out of the whole database.
    has_one_writer = False
    # Whether it has `build_indexes`, which holds up no other transaction.
    builds_indexes_online: ClassVar[bool] = False
    # Whether a statement must bypass SQLAlchemy and Django, and use the connection beneath them.
    needs_raw_connection: ClassVar[bool] = False

    def __init__(self, location: Location, max_connections: int) -> None:
        self.location = location
        self.logins = Logins(location.login)
        self.schema = location.schema or DEFAULT_SCHEMA
        self.threads = DaemonThreadPool("pumphouse-store", max_connections)
        self.verified = False
        # A test's scratch store is not the application's database, so it ignores `connection=`.
        self.is_stand_in = False
        # This is when the database said that it is down for everybody, on time.monotonic.
        self.said_down_at = -math.inf

    def on_refusal(self, is_down_for_all: bool) -> None:
        """Record whether the database refused a connection because it is down for every client."""
        self.said_down_at = time.monotonic() if is_down_for_all else -math.inf

    @abstractmethod
    def describe(self) -> str:
        """Which database this is, for people, without any password."""

    def identity(self) -> object:
        """A value that is equal for two stores in one database, by whatever URLs they reach it."""
        return self.describe()

    @abstractmethod
    def health_checks(self) -> HealthChecks: ...

    def subscribe(self, callback: Callback) -> Subscription:
        """Call back with each hint. The subscription reconnects by itself and never raises."""
        raise PumphouseError(f"{self.describe()} has no hints: check `hint_reach` first.")

    def close(self) -> None:
        self.threads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Transactions

    @abstractmethod
    def session(
        self, mode: Mode, *, timeout: float = 30, bypass_pool: bool = False
    ) -> AbstractContextManager[Session]:
        """A transaction that commits unless the block raises, with driver errors translated.

        No statement takes longer than `timeout`. With `bypass_pool`, a connection is opened rather
        than waited for when the pool is used up.
        """

    def transact(
        self,
        operation: Callable[[Session], T],
        mode: Mode,
        *,
        timeout: float = 30,
        bypass_pool: bool = False,
    ) -> T:
        """Run `operation` in a transaction, and again if that loses a deadlock."""
        self.verify()
        tries = 0
        while True:
            try:
                with self.session(mode, timeout=timeout, bypass_pool=bypass_pool) as session:
                    return operation(session)
            except Deadlock:
                if (tries := tries + 1) == 10:
                    raise
                time.sleep(random.uniform(0, 0.002 * 2**tries))

    def after_commit(self, work: Callable[[], None]) -> None:
        """Call `work` now or, if sessions are part of a caller's transaction, when that commits."""
        work()

    # The calls that every job makes, which each database writes for itself

    @abstractmethod
    def enqueue_steps(self, insert_set: InsertSet) -> Steps[list[int]]:
        """Insert the jobs in whatever transaction the steps run in, and return their ids."""

    def take_job_id(self, session: Session) -> int:
        """A new id. Any counter that a restore has left behind is first moved past its table."""
        return int(session.column(self._own_sql.take_job_id)[0])

    def enqueue(self, insert_set: InsertSet) -> list[int]:
        return self.transact(lambda session: session.enqueue(insert_set), Mode.WRITE)

    async def enqueue_async(self, insert_set: InsertSet) -> list[int]:
        return await self.threads.run(self.enqueue, insert_set)

    @abstractmethod
    def claim_channel(self) -> ClaimChannel: ...

    def record_steps(self, steps: Sequence[NewStep]) -> list[int]:
        """See `record_many` in engine/steps.py."""
        raise NotImplementedError

    async def record_steps_async(self, steps: Sequence[NewStep]) -> list[int]:
        raise NotImplementedError

    def signal_steps(self, job_id: int, name: str, value: str) -> Steps[bool | None]:
        """Store a signal and resume its job. Says if it was stored, or None for an unknown job."""
        values = {"id": job_id, "name": name, "value": value}
        [(is_first,)] = yield self.dialect.bind(self._own_sql.signal, values)
        return None if is_first is None else bool(is_first)

    def signal(self, job_id: int, name: str, value: str) -> bool | None:
        def send(session: Session) -> bool | None:
            return drive(self.signal_steps(job_id, name, value), session.execute)

        return self.transact(send, Mode.WRITE)

    async def signal_async(self, job_id: int, name: str, value: str) -> bool | None:
        return await self.threads.run(self.signal, job_id, name, value)

    # The caller's own connection

    @abstractmethod
    def caller_executor(self, driver: str, connection: Any) -> Execute:
        """Runs SQL on a connection from one of this database's `caller_drivers`."""

    async def run_on_async_driver(self, driver: str, connection: Any, steps: Steps[T]) -> T:
        raise NotImplementedError(f"{self.describe()} has no async driver.")

    def session_on(self, execute: Execute, mode: Mode) -> AbstractContextManager[Session]:
        """A session within a transaction that the caller opens and ends."""
        raise NotImplementedError(f"{self.describe()} cannot run inside a caller's transaction.")

    def on_own_connections(self) -> "Store":
        """This store, or the ordinary one behind it if this one uses a framework's connections."""
        return self

    # The schema's version

    @cached_property
    def _own_sql(self) -> Statements:
        return Statements(self.sql_folder / "store.sql")

    def _holds(self, session: Session, condition: str) -> bool:
        """Whether store.sql's statement `condition` finds a row. False if the file lacks it."""
        statement = getattr(self._own_sql, condition, None)
        return bool(statement and session.run(statement))

    def is_installed(self, session: Session) -> bool:
        """Whether the first migration has been applied."""
        return self._holds(session, "is_installed")

    def was_renamed(self, session: Session) -> bool:
        """Whether the routines still refer to the schema by another name."""
        return self._holds(session, "was_renamed")

    def is_shared_schema(self, session: Session) -> bool:
        """Whether a schema that has no store yet holds anything else."""
        return self._holds(session, "is_shared_schema")

    def lacks_indexes(self, session: Session, names: Sequence[str]) -> bool:
        """Whether one of these is missing or unfinished, and the session's role could build it."""
        return bool(session.run(self._own_sql.lacks_indexes, names=tuple(names), count=len(names)))

    def index_statements(self, indexes: Sequence[Statement]) -> list[str]:
        """What `build_indexes` runs."""
        raise NotImplementedError

    def build_indexes(self, indexes: Sequence[Statement]) -> None:
        raise NotImplementedError

    @cached_property
    def latest_version(self) -> int:
        return max(int(folder.name) for folder in self.sql_folder.glob("migrations/[0-9]*"))

    def versions(self, session: Session) -> tuple[int, int]:
        """The store's version, and the least that code must know to work on it. 0 means empty."""
        if not self.is_installed(session):
            return 0, 0
        if not (rows := session.run(_sql.version)):
            raise SchemaMismatch(
                f'The schema "{self.schema}" has its tables but no row in `installation`: finish'
                " restoring or replicating its data."
            )
        [(version, oldest_code)] = rows
        return int(version), int(oldest_code)

    def installed_version(self, session: Session) -> int:
        """0 for an empty database. Raises if the store has outgrown this release."""
        version, oldest_code = self.versions(session)
        if oldest_code > (latest := self.latest_version):
            raise SchemaMismatch(
                f'The schema "{self.schema}" is at version {version} and needs code that knows'
                f" version {oldest_code}, but this release knows {latest}: upgrade Pumphouse."
            )
        return version

    def is_current(self) -> bool:
        with self.session(Mode.READ, bypass_pool=True) as session:
            version = self.installed_version(session)
            return version >= self.latest_version and not self.was_renamed(session)

    def verify(self) -> None:
        """Raise unless this release can use the tables. Once it has passed, it costs nothing."""
        if not self.verified:
            if not self.is_current():
                raise self.not_migrated()
            self.verified = True

    def ensure_schema(self) -> None:  # noqa: B027
        """A store that migrates itself does so now, before a caller's transaction can lock it."""

    @property
    def migrate_command(self) -> str:
        # The advice never names a public schema that only the URL chose, as migrate refuses that.
        is_pasted = self.schema == self.location.url_schema == self.public_schema
        option = "" if is_pasted or self.schema == DEFAULT_SCHEMA else f" --schema {self.schema}"
        return f"pumphouse migrate{option}"

    def not_migrated(self) -> SchemaMismatch:
        return SchemaMismatch(
            f'The schema "{self.schema}" is missing or out of date in {self.describe()}:'
            f" run `{self.migrate_command}`."
        )

"""The real SQLite store and engine, on a database in memory that is reached over a faulty network.

Two things that only PostgreSQL does are added, since the pump has code for them: a claim resumes
after the last job claimed, and of the enqueues that commit together only one sends a hint.
"""

import asyncio
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager
from functools import cache, partial

from pumphouse import Client
from pumphouse.model import claims
from pumphouse.model.hints import Hint, HintReach, Topic
from pumphouse.model.states import StoredState
from pumphouse.stores import Location
from pumphouse.stores.base import Mode
from pumphouse.stores.claim_channel import BlockingClaimChannel
from pumphouse.stores.sqlite.store import SqliteSession, SqliteStore
from pumphouse.stores.subscription import Subscription
from tests.pump.simulation.virtual_time import EPOCH

_HIDDEN = 100  # Added to a job's state, so that no statement finds the job.
_HIDE = f"""
    UPDATE pumphouse_job SET state = state + {_HIDDEN}
    WHERE queue = ? AND (
        state = {StoredState.SCHEDULED.value}
        OR state = {StoredState.READY.value} AND (precedence, run_at, id) <= (?, ?, ?)
    )
"""
_SHOW = f"UPDATE pumphouse_job SET state = state - {_HIDDEN} WHERE state >= {_HIDDEN}"


class MemoryStore(SqliteStore):
    def __init__(self, connection, on_commit):
        super().__init__(Location(url="sqlite:///memory"), 1, "memory", "process")
        self.connection = connection
        self._on_commit = on_commit

    @contextmanager
    def session(self, mode, **_):
        self.connection.execute("BEGIN")
        with self.connection:
            yield (session := SqliteSession(self, self._rows))
        self._on_commit(session.hints, mode)

    def _rows(self, sql, values):
        return self.connection.execute(sql, values).fetchall()


@cache
def _migrated():
    store = MemoryStore(sqlite3.connect(":memory:", isolation_level=None), lambda *_: None)
    store.verify()
    return store


class Database:
    """The server, and the producers that use it."""

    def __init__(self, world):
        self._world = world
        self.connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
        _migrated().connection.backup(self.connection)
        self.connection.create_function("julianday", 1, self._julian_day)
        self.committing = Counter()  # Enqueues by queue.
        self._notifying = set()
        self._hints = []
        self._flushed = None  # While a crash is coming, this is a copy of what is on the disk.
        self._outage_seconds = 0
        self.client = Client(self.adopt(MemoryStore(self.connection, self.on_commit)))

    def _julian_day(self, _):
        """The trigger that takes a signal reads the clock in SQL."""
        return (EPOCH + self._world.scheduler.now) / 86_400 + 2_440_587.5

    def adopt(self, store):
        store.dialect = _migrated().dialect  # It has the statements compiled already.
        store.latest_version = _migrated().latest_version
        store.verified = True
        return store

    def on_commit(self, hints, mode):
        self._hints += sorted(hints)
        if self._flushed and mode in (Mode.WRITE, Mode.LONG):
            self._flushed = self.connection.serialize()

    def crash_after_next_claim(self, seconds):
        self._flushed, self._outage_seconds = self._flushed or self.connection.serialize(), seconds

    def on_claimed(self):
        if self._flushed:
            self._world.scheduler.at(self._world.scheduler.now + 0.0005, self._crash)

    def _crash(self):
        if flushed := self._flushed:
            self._flushed = None
            with closing(sqlite3.connect(":memory:")) as disk:
                disk.deserialize(flushed)
                disk.backup(self.connection)
            self._world.invariants.on_database_crash(self.connection)
            self._world.network.begin_outage(self._outage_seconds)

    def run(self, operation, caller=None):
        """Run `operation` in one instant, let the invariants see its effect, and send its hints."""
        changes = self.connection.total_changes
        with self._world.scheduler.running(None):
            result = operation()
        if self.connection.total_changes != changes:
            self._world.invariants.on_write(self.connection, caller)
            [(logged,)] = self.connection.execute("SELECT hint_log FROM pumphouse_installation")
            if logged:  # A trigger can send a hint only by this log.
                self._hints += [Hint(Topic.WORK, line[2:]) for line in logged.splitlines()]
                self.connection.execute("UPDATE pumphouse_installation SET hint_log = ''")
        hints, self._hints = self._hints, []
        for hint in hints:
            self._world.network.broadcast(hint)
        return result

    def begin_commit(self, job):
        notifies = job.queue not in self._notifying
        self._notifying.add(job.queue)
        self.committing[job.queue] += 1
        self._world.scheduler.at(job.committed_at, self.run, partial(self._commit, job, notifies))

    def _commit(self, job, notifies):
        # The job's times are those of its insert, which may have been long before the commit.
        scheduler = self._world.scheduler
        scheduler.now = job.created_at
        job_id = self.client.enqueue(
            job.kind,
            queue=job.queue,
            priority=job.priority,
            delay=job.delay,
            max_attempts=None if job.kind == "once" else job.max_attempts,
            ordering_key=job.ordering_key,
            timeout=job.timeout,
        )
        scheduler.now = job.committed_at
        self._world.jobs[job_id] = job
        self.committing[job.queue] -= 1
        if notifies:
            self._notifying.remove(job.queue)
        else:
            self._hints.clear()


class RemoteStore(MemoryStore):
    """One worker's view of the database."""

    def __init__(self, world, worker):
        super().__init__(world.database.connection, world.database.on_commit)
        world.database.adopt(self)
        self.hint_reach = HintReach.EVERYWHERE
        self.deliver = None  # Takes hints, while the worker listens.
        self._world, self._worker = world, worker
        self._is_claiming = False
        self._resumed = []  # These are the queues and positions of a claim that resumes.

    @contextmanager
    def session(self, mode, **options):
        with super().session(mode, **options) as session:
            self.connection.executemany(_HIDE, self._resumed)
            yield session
            if self._resumed:
                self.connection.execute(_SHOW)

    def _remote(self, operation, timeout=10):
        if self._world.scheduler.process is None:  # This is part of a call that has arrived.
            return operation()
        return self._world.network.call(self._worker, operation, timeout)

    def transact(self, *arguments, **options):
        operation = partial(super().transact, *arguments, **options)
        return self._remote(operation, options.get("timeout", 30))

    def is_current(self):
        return self._remote(super().is_current)

    def claim_channel(self):
        return BlockingClaimChannel(self.claim, self._complete)

    def claim(self, request):
        self._world.invariants.check(not self._is_claiming, "a pump had two claims under way")
        self._is_claiming = True
        try:
            return self._remote(partial(self._claim_as_postgres, request))
        finally:
            self._is_claiming = False

    def _claim_as_postgres(self, request):
        self._resumed = [(want.queue, *want.after) for want in request.wants if want.after]
        claim = self._claim(request)
        self._resumed = []
        if any(found.jobs for found in claim.queues):
            self._world.database.on_claimed()
        for index, (want, found) in enumerate(zip(request.wants, claim.queues, strict=True)):
            if not want.after and self._world.database.committing[want.queue]:
                claim.queues[index] = found._replace(flags=found.flags | claims.COMMITTING)
        return claim

    def subscribe(self, callback):
        async def receive(deliver):
            self.deliver = deliver
            self._world.network.send(self._worker, Hint(Topic.CONNECTED))
            try:
                await asyncio.Event().wait()
            finally:
                self.deliver = None

        return Subscription(receive, callback)


def seconds(stored):
    """The scheduler's time for a time that the store holds."""
    return stored / 1e6 - EPOCH

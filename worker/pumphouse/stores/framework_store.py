"""A store whose sessions run on the connections of a framework, such as Django."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from pumphouse.model.findings import HealthChecks
from pumphouse.model.inserts import InsertSet
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.claim_channel import ClaimChannel
from pumphouse.stores.steps import Execute, Steps, drive
from pumphouse.stores.subscription import Callback, Subscription

T = TypeVar("T")


class FrameworkStore(Store):
    """The framework supplies `connected`. An ordinary store, `own`, supplies all the rest."""

    def __init__(self, own: Store) -> None:
        super().__init__(own.location, 1)
        self._own = own
        self.database, self.dialect, self.hint_reach = own.database, own.dialect, own.hint_reach
        self.sql_folder, self.script_framing = own.sql_folder, own.script_framing
        self.hands_keys_on, self.has_one_writer = own.hands_keys_on, own.has_one_writer

    @abstractmethod
    def connected(self, atomic: bool) -> AbstractContextManager[Execute]:
        """The framework's current connection. With `atomic`, in a transaction or a savepoint."""

    @contextmanager
    def session(
        self, mode: Mode, *, timeout: float = 30, bypass_pool: bool = False
    ) -> Iterator[Session]:
        # A read opens no transaction needlessly, since on SQLite that can take the write lock.
        atomic = mode.writes or (mode is Mode.READ and self._own.reads_in_transaction)
        with self.connected(atomic) as execute, self._own.session_on(execute, mode) as session:
            yield session

    def enqueue(self, insert_set: InsertSet) -> list[int]:
        self.verify()
        with self.connected(atomic=False) as execute:  # The steps are atomic by themselves.
            return drive(self.enqueue_steps(insert_set), execute)

    def on_own_connections(self) -> Store:
        return self._own

    def describe(self) -> str:
        return self._own.describe()

    def health_checks(self) -> HealthChecks:
        return self._own.health_checks()

    def subscribe(self, callback: Callback) -> Subscription:
        return self._own.subscribe(callback)

    def enqueue_steps(self, insert_set: InsertSet) -> Steps[list[int]]:
        return self._own.enqueue_steps(insert_set)

    def signal_steps(self, job_id: int, name: str, value: str) -> Steps[bool | None]:
        return self._own.signal_steps(job_id, name, value)

    def claim_channel(self) -> ClaimChannel:
        return self._own.claim_channel()

    def caller_executor(self, driver: str, connection: Any) -> Execute:
        return self._own.caller_executor(driver, connection)

    async def run_on_async_driver(self, driver: str, connection: Any, steps: Steps[T]) -> T:
        return await self._own.run_on_async_driver(driver, connection, steps)

    def take_job_id(self, session: Session) -> int:
        return self._own.take_job_id(session)

    def close(self) -> None:
        self._own.close()
        super().close()

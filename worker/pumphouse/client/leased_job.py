"""What the holder of a lease's token may do, when it is not the pump. This is not public."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from pumphouse.engine import progress, remote_waits, steps
from pumphouse.model.inserts import InsertSet
from pumphouse.model.step_records import Entry
from pumphouse.stores import Store

T = TypeVar("T")


class LeasedJob(NamedTuple):
    """Each method raises LeaseLost, and writes nothing, unless the job still has this token.

    Results are JSON text, and durations are microseconds. After a wait that has not ended, the job
    is suspended however its run ends.
    """

    store: Store
    id: int
    token: int

    async def report_progress(self, text: str) -> bool:
        """Returns whether the job has been asked to stop."""
        return await self._call(progress.report, text)

    async def read_step(self, name: str) -> str | None:
        entry = await self._call(steps.read, name)
        return entry.result if entry else None

    async def record_step(self, name: str, result: str, duration: int) -> str | None:
        """Returns the result that stands, which is the first of that name."""
        return (await self._call(steps.record, name, result, duration)).result

    async def sleep(self, name: str, length: int) -> Entry:
        return await self._call(remote_waits.sleep, name, length)

    async def wait(self, name: str, timeout: int | None) -> Entry:
        return await self._call(remote_waits.wait, name, timeout)

    async def run_children(self, name: str, jobs: InsertSet) -> list[str] | None:
        """Returns their records once all have ended."""
        return await self._call(remote_waits.run_children, name, jobs)

    async def _call(self, operation: Callable[..., T], *arguments: object) -> T:
        return await self.store.threads.run(operation, self.store, self.id, self.token, *arguments)

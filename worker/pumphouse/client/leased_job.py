"""What the holder of a lease's token may do, when it is not the pump. This is not public."""

from typing import NamedTuple

from pumphouse.engine import progress
from pumphouse.stores import Store


class LeasedJob(NamedTuple):
    """Each method raises LeaseLost, and writes nothing, unless the job still has this token."""

    store: Store
    id: int
    token: int

    async def report_progress(self, text: str) -> bool:
        """Returns whether the job has been asked to stop."""
        return await self.store.threads.run(progress.report, self.store, self.id, self.token, text)

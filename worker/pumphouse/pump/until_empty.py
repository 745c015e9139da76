"""Waits until a pump's queues have nothing due or running."""

import asyncio
from contextlib import closing

from pumphouse.engine import emptiness
from pumphouse.errors import PumphouseError, StoreError
from pumphouse.model.workers import PumpState
from pumphouse.pump.pump import Pump
from pumphouse.util.threads import DaemonThreadPool

_FIRST_GAP, _LONGEST_GAP = 0.02, 0.25
# Only PostgreSQL and SQLite show every queue at one moment, so a second look confirms the first.
_LOOKS = 2


async def wait_until_empty(pump: Pump) -> None:
    """This also returns once the pump drains, since it will then empty nothing."""
    looks, gap, queues = 0, _FIRST_GAP, list(pump.settings.queues)
    with closing(DaemonThreadPool("pumphouse-until-empty")) as threads:
        while looks < _LOOKS:
            await asyncio.sleep(gap)
            if PumpState.FAILED in pump.state:
                raise PumphouseError("The worker failed before its queues were empty: see its log.")
            if PumpState.DRAINING in pump.state:
                return
            is_empty = False
            if not (pump.held or pump.maintenance.is_behind or PumpState.STARTING in pump.state):
                try:
                    kinds = set(pump.policies)
                    is_empty = await threads.run(emptiness.is_empty, pump.store, queues, kinds)
                except StoreError as error:
                    pump.store_health.on_error(error)
            looks = looks + 1 if is_empty else 0
            gap = _FIRST_GAP if is_empty else min(2 * gap, _LONGEST_GAP)

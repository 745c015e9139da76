"""The soak's application. Each job that runs to its end is recorded in the ledger."""

import asyncio
import os
import time

from pumphouse import App
from pumphouse.util.threads import DaemonThreadPool
from tests.soak.flow import Flow
from tests.soak.ledger import RECORD
from tests.soak.step_ledger import EVENT

app = App()
ledger = os.open(os.environ["SOAK_LEDGER"], os.O_WRONLY)
step_ledger = os.open(os.environ["SOAK_LEDGER"] + ".steps", os.O_WRONLY)
flows = Flow(lambda *event: os.write(step_ledger, EVENT.pack(*event)), time.monotonic)
retried = {"max_attempts": 100, "retry_delay": 0.1, "retry_factor": 1}
app.handler("flow.signal", **retried)(flows.send_signal)
app.handler("flow.child", **retried)(flows.child)


@app.handler("work", **retried)
async def work(job):
    serial, seconds, fails_once = job.args
    started_at = time.monotonic()
    if seconds:
        await asyncio.sleep(seconds)
    if fails_once and job.attempt == 1:
        raise RuntimeError("The first attempt of this job always fails.")
    os.write(ledger, RECORD.pack(serial, os.getpid(), started_at, time.monotonic()))


# Steps would fill their worker's pool of ten bit by bit, which the soak cannot tell from a leak.
step_threads = DaemonThreadPool("soak-steps", 2)


@app.handler("flow", **retried)
async def flow(job):
    job.async_client.store.threads = step_threads
    started_at = time.monotonic()
    await flows.run(job)
    os.write(ledger, RECORD.pack(job.args[0], os.getpid(), started_at, time.monotonic()))

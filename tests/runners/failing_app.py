"""Handlers that end without success in each way, and a hook that keeps a ledger in a file."""

import asyncio
import os
import re
import signal

from pumphouse import App, Fail, Failure, Job

app = App()


@app.handler("hook", queue="alerts")
def hook(job: Job[Failure]) -> None:
    with open("ledger", "a") as ledger:
        ledger.write(f"{job.id} {job.args.id} {job.args.state}\n")


def handler(kind, **options):
    return app.handler(kind, max_attempts=1, on_failure=hook, **options)


@handler("succeeds")
async def succeeds(job): ...


@handler("raises")
async def raises(job):
    raise ValueError


@handler("fails")
def fails(job):
    raise Fail


@handler("undecodable")
async def undecodable(job: Job[int]): ...


@handler("times out", timeout=0.05)
@handler("hangs")
async def hangs(job):
    await asyncio.Event().wait()


@handler("kills its child", process=True)
def kills_its_child(job):
    os.kill(os.getpid(), signal.SIGKILL)


@handler("holds the GIL", timeout=0.5)
def holds_the_gil(job):
    re.match(r"(a+)+$", "a" * 100 + "b")

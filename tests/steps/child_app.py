"""Handlers that run in child processes."""

import os

from pumphouse import App

app = App()


@app.handler("plain", process=True)
def plain(job):
    first = job.step("random", os.urandom(8).hex)
    return [first, job.wait_for_signal("go")]


@app.handler("async", process=True)
async def on_loop(job):
    first = await job.step_async("random", os.urandom(8).hex)
    return [first, await job.wait_for_signal_async("go")]

"""An app whose handlers run in child processes."""

import asyncio
import logging
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from pumphouse import App, Fail, Job, Snooze
from tests.support.waiting import until


@asynccontextmanager
async def lifespan(app):
    if gate := os.environ.get("STARTUP_GATE"):
        until(Path(gate).exists, 120)
    yield os.getpid()


async def tag(job, call_next):
    result = await call_next()
    return result | {"tagged": os.getpid()} if isinstance(result, dict) else result


app = App(lifespan=lifespan, middleware=[tag])


@dataclass
class Size:
    width: int


@app.handler("describe", process=True)
def describe(job: Job[Size]):
    job.progress("half")
    logging.getLogger("shop").warning("Width %d", job.args.width, extra={"lock": sys.stdout})
    follower = job.client.enqueue("follower", queue="elsewhere")
    return {"pid": os.getpid(), "resources": job.resources, "follower": follower}


@app.handler("echo", process=True, grace=0.2)
async def echo(job):
    return job.args


@app.handler("end with", process=True, max_attempts=1, retry_delay=0.01)
def end_with(job):
    match job.args:
        case "exit":
            os._exit(3)
        case "sys.exit":
            sys.exit(4)
        case "kill" if job.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        case "fork":
            if os.fork():
                os._exit(5)
            signal.pause()
        case "raise":
            raise KeyError("missing")
        case "fail":
            raise Fail("Never.")
        case "snooze":
            raise Snooze(3600)


@app.handler("spin", process=True, grace=0.2, max_attempts=1)
def spin(job):
    helper = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
    Path(f"{job.args}.new").write_text(f"{os.getpid()} {helper.pid}")
    os.rename(f"{job.args}.new", job.args)
    # This match never ends and holds the GIL, so no other thread of the child can run.
    re.match(r"(a+)+$", "a" * 100 + "b")


@app.handler("clean up", process=True)
async def clean_up(job):
    try:
        job.progress("waiting")
        await asyncio.Event().wait()
    finally:
        Path(job.args).write_text(str(job.cancelled))


@app.handler("outlast", process=True)
def outlast(job):
    job.progress("working")
    until(Path(job.args).exists)
    return "done"


@app.handler("deaf", process=True)
def deaf(job):
    """Like a call into C, it goes on whatever signal comes."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    return outlast(job)


@app.handler("commit", process=True, max_attempts=1)
def commit(job):
    with closing(sqlite3.connect(job.args, timeout=30)) as connection, connection:
        job.complete(connection, result=[14])
    os._exit(1)


@app.handler("leave a thread", process=True)
def leave_a_thread(job):
    """The thread ends the process once the file exists."""
    threading.Thread(target=lambda: until(Path(job.args).exists, 120) and os._exit(6)).start()
    return os.getpid()


@app.handler("wake the thread", process=True, retry_delay=3600)
def wake_the_thread(job):
    if job.args["pid"] == os.getpid():
        Path(job.args["path"]).touch()
        threading.Event().wait()


@app.handler("use shared threads", process=True, max_attempts=1)
async def use_shared_threads(job):
    await job.async_client.enqueue("follower", queue="elsewhere")
    return await asyncio.to_thread(os.getpid)


@app.handler("hang in the worker", max_attempts=1)
async def hang_in_worker(job):
    await asyncio.Event().wait()

"""An app whose middleware notes how each job ended, in files beside the test."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from pumphouse import App, Fail, JobTimeout, Snooze
from tests.support.waiting import until

kept = []


def note(job, text):
    with Path(os.environ["NOTES"], str(job.id)).open("a") as file:
        print(text, file=file)


@contextmanager
def plain(job):
    if job.args == "locked":
        if (lock := Path(os.environ["NOTES"], "lock")).exists():
            raise Snooze(60)
        lock.touch()
    try:
        yield
    except BaseException as error:
        note(job, f"plain: {type(error).__name__}")
        raise
    note(job, "plain: success")


async def on_loop(job, call_next):
    try:
        result = await call_next()
    except BaseException as error:
        await asyncio.sleep(0.03)  # No late cancellation may cut this short.
        note(job, f"async: {type(error).__name__}")
        raise
    note(job, "async: success")
    return result


@contextmanager
def lifespan(app):
    yield
    Path(os.environ["NOTES"], f"left {os.getpid()}").touch()


# A child runs plain handlers without its event loop unless some middleware needs that.
middleware = [plain] if os.environ.get("ONLY_PLAIN") else [on_loop, plain]
app = App(lifespan=lifespan, middleware=middleware)


@app.handler("block", process=True, grace=30, max_attempts=1)
def block(job):
    try:
        job.progress("blocking")
        match job.args:
            case "sleep":
                time.sleep(60)
            case "read":
                ours, theirs = socket.socketpair()
                with ours, theirs:
                    ours.recv(1)
            case "log":
                while True:
                    logging.getLogger("shop").warning("Busy.")
                    time.sleep(0.0001)
            case "swallow":
                with suppress(JobTimeout):
                    time.sleep(60)
    finally:
        note(job, "finally")


@app.handler("query", process=True, max_attempts=1)
def query(job):
    with psycopg.connect(job.args, autocommit=True) as connection:
        try:
            connection.execute("SELECT pg_sleep(60)")
        finally:
            note(job, connection.execute("SELECT 'usable'").fetchone()[0])


@app.handler("refuse to stop", process=True, grace=0.2, max_attempts=1)
@app.handler("refuse for long", process=True, grace=600, max_attempts=2)
def refuse_to_stop(job):
    while True:
        try:
            time.sleep(60)
        except JobTimeout:
            job.progress("refused")


@app.handler("die", process=True, max_attempts=1)
def die(job):
    os.kill(os.getpid(), signal.SIGKILL)


@app.handler("use the main thread", process=True, max_attempts=1)
def use_main_thread(job):
    rang = threading.Event()
    signal.signal(signal.SIGALRM, lambda *_: rang.set())
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    until(rang.is_set)
    child = multiprocessing.get_context("fork").Process(target=os._exit, args=[7])
    child.start()
    child.join()
    return [child.exitcode, subprocess.call(["false"]), asyncio.run(asyncio.sleep(0, "ran"))]


@app.handler("return a coroutine", process=True, max_attempts=1)
def return_a_coroutine(job):
    return asyncio.sleep(0.001, "awaited")


@app.handler("grow", process=True, max_attempts=1)
def grow(job):
    kept.append(b"x" * (job.args << 20))
    return os.getpid()


def end_badly(job):
    if job.args == "timeout":
        return until(lambda: job.cancelled)
    if job.args == "give up":
        with suppress(JobTimeout):
            until(lambda: job.cancelled)
        raise Fail("It took too long.")
    return "x" * 5_000_000 if job.args == "large" else object()


async def end_badly_on_loop(job):
    if job.args in ("swallow", "snooze"):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        if job.args == "snooze":
            raise Snooze(60)
        return None
    return await asyncio.sleep(60) if job.args == "timeout" else end_badly(job)


for function in (end_badly, end_badly_on_loop):
    app.handler(function.__name__, max_attempts=1)(function)
    app.handler(f"{function.__name__} in a child", max_attempts=1, process=True)(function)

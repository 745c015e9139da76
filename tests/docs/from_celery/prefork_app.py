"""Handlers for the rows about Celery's prefork pool. A child process imports this module."""

import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from pumphouse import App, JobTimeout

hoard = []


@contextmanager
def lifespan(app):
    mark = Path(os.environ["LIFESPAN_MARKS"], str(os.getpid()))
    mark.write_text("entered")
    yield
    mark.write_text("left")


app = App(lifespan=lifespan)


@app.handler("where")
def where(job):
    return [os.getpid(), threading.current_thread() is threading.main_thread()]


@app.handler("where.child", process=True)
def where_child(job):
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Only a main thread may do this.
    hoard.append(b"x" * (job.args or 0))
    return where(job)


@app.handler("alert")
def alert(job):
    return job.args


@app.handler("crash", process=True, retry_delay=0.01, on_failure=alert)
def crash(job):
    if job.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@app.handler("tidy", process=True, timeout=0.5, max_attempts=2, retry_delay=0.01)
def tidy(job):
    try:
        time.sleep(60)
    except JobTimeout:
        job.progress("caught")
    finally:
        Path(job.args, f"tidied-{job.attempt}").touch()


def stubborn(job):
    Path(job.args).write_text(str(os.getpid()))
    while True:
        with suppress(JobTimeout):
            time.sleep(60)


for grace in (0, 0.3):
    app.handler(f"stubborn.{grace}", process=True, timeout=0.5, grace=grace, max_attempts=1)(
        stubborn
    )

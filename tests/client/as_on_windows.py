"""Runs `pumphouse`, or a producer, without the parts of Python that Windows lacks.

Dependencies are imported first, since they would look for the parts that only Windows has.
"""

import asyncio
import importlib
import os
import select
import signal
import socket
import sys
from functools import partial

DEPENDENCIES = "aiohttp.web click multiprocessing.spawn psycopg zoneinfo"
ABSENT = {
    os: "fork register_at_fork killpg setsid getpgid getuid geteuid pread WNOHANG O_NONBLOCK",
    select: "poll epoll POLLIN POLLOUT",
    signal: "SIGKILL SIGHUP SIGALRM SIGCHLD SIGUSR1 SIGUSR2 pthread_sigmask pthread_kill setitimer",
    socket: "AF_UNIX SO_REUSEPORT",
}


class LikeProactorLoop(asyncio.SelectorEventLoop):
    def add_reader(self, *arguments):
        raise NotImplementedError

    add_writer = add_signal_handler = add_reader


def pretend():
    for name in DEPENDENCIES.split():
        importlib.import_module(name)
    socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)  # Windows has another way.
    for module, names in ABSENT.items():
        for name in names.split():
            delattr(module, name)
    sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
    sys.platform = "win32"
    asyncio.new_event_loop = LikeProactorLoop


async def produce(url):
    from pumphouse import AsyncClient

    async with AsyncClient(url) as client:
        ids = [await client.enqueue("noop"), client.blocking.enqueue("noop")]
        print(*[(await client.wait(job_id, 60)).state for job_id in ids])


if __name__ == "__main__":
    pretend()
    if sys.argv[1] == "produce":
        LikeProactorLoop().run_until_complete(produce(sys.argv[2]))
    else:
        from pumphouse.cli import main

        main()

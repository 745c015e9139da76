"""Both ends of the socket pair between a worker and a child: pickles, each after its length."""

# multiprocessing.Pipe would frame the messages too, but its calls block. On the event loop, a
# large message to a frozen child would stall the worker; on threads, each job costs the worker
# about half as much CPU again.

import asyncio
import pickle
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pumphouse.util.threads import resolve

_LENGTH_BYTES = 4


class WorkerChannel(asyncio.Protocol):
    """The worker's end, which never blocks the event loop."""

    def __init__(self, on_message: Callable[[Any], object]) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._on_message = on_message
        self._unread = bytearray()

    async def open(self, end: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._transport, _ = await loop.create_unix_connection(lambda: self, sock=end)

    def send(self, message: object) -> None:
        if not self._transport.is_closing():
            self._transport.write(encode(message))

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= (end := _LENGTH_BYTES + int.from_bytes(unread[:_LENGTH_BYTES])):
            message = pickle.loads(unread[_LENGTH_BYTES:end])
            del unread[:end]
            self._on_message(message)

    def connection_lost(self, error: Exception | None) -> None:
        resolve(self.closed, None, None)

    def close(self) -> None:
        self._transport.abort()


class ChildChannel:
    """The child's end. It blocks, so that any thread can use it while a handler holds the loop."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._socket = socket.socket(fileno=descriptor)
        self._socket.settimeout(None)  # The app may have set a default.
        self._file = self._socket.makefile("rb")
        self._send_lock = threading.RLock()

    def send(self, message: object) -> None:
        with self._send_lock, suppress(OSError):
            self._socket.sendall(encode(message))

    def receive(self) -> Any:
        """The next message, or None once the worker has closed its end."""
        with suppress(OSError):
            if size := int.from_bytes(self._file.read(_LENGTH_BYTES)):
                return pickle.loads(self._file.read(size))
        return None


def encode(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(_LENGTH_BYTES) + data

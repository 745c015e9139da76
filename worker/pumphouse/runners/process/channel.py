"""Both ends of the socket pair between a worker and a child: pickles, each after its length."""

# multiprocessing.Pipe would frame the messages too, but its calls block. On the event loop, a
# large message to a frozen child would stall the worker; on threads, each job costs the worker
# about half as much CPU again.

import asyncio
import pickle
import socket
import threading
from contextlib import suppress
from typing import Any

_LENGTH_BYTES = 4


class WorkerChannel:
    """The worker's end, which never blocks the event loop."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self) -> object:
        """The next message, or None once either end has closed."""
        try:
            size = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return pickle.loads(await self._reader.readexactly(size))
        except (EOFError, ConnectionError):
            return None

    def close(self) -> None:
        self._writer.transport.abort()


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

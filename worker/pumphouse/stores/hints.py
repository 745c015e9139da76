"""Wake-up hints: their envelope, and the optional capability of a store to deliver them."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, runtime_checkable

log = logging.getLogger("pumphouse.hints")

_IDS_PER_HINT = 350  # NOTIFY carries under 8,000 bytes, and an id takes at most 20.


class Topic(StrEnum):
    WORK = "w"  # `text` names a queue with new work or new settings; empty means any queue.
    SCHEDULES = "s"
    CANCEL = "c"
    ENDED = "e"
    PROBE = "p"
    # The rest come from the subscription itself, and never over the wire.
    CONNECTED = "connected"  # Hints may have been missed until now.
    DISCONNECTED = "disconnected"  # `text` says why.
    CHANGED = "changed"  # Someone committed something.
    MALFORMED = "malformed"


class Hint(NamedTuple):
    topic: Topic
    text: str = ""
    ids: tuple[int, ...] = ()

    def encode(self) -> str:
        return f"{self.topic}:{','.join(map(str, self.ids)) or self.text}"


@lru_cache(maxsize=128)
def parse_hint(payload: str) -> Hint:
    """Anyone may send anything on the channel, so this never raises."""
    topic, colon, text = payload.partition(":")
    if colon and topic in (Topic.WORK, Topic.SCHEDULES, Topic.PROBE):
        return Hint(Topic(topic), text)
    if topic in (Topic.CANCEL, Topic.ENDED):
        with suppress(ValueError):
            return Hint(Topic(topic), ids=tuple(map(int, text.split(","))))
    return Hint(Topic.MALFORMED)


def hints_about(topic: Topic, ids: Sequence[int]) -> Iterator[Hint]:
    for start in range(0, len(ids), _IDS_PER_HINT):
        yield Hint(topic, ids=tuple(ids[start : start + _IDS_PER_HINT]))


Callback = Callable[[Hint], object]


class Subscription:
    """Runs `receive` until closed: on the caller's event loop, or else on a thread of its own."""

    def __init__(
        self, receive: Callable[[Callback], Coroutine[Any, Any, None]], callback: Callback
    ) -> None:
        def deliver(hint: Hint) -> None:
            try:
                callback(hint)
            except Exception:
                log.exception("A subscriber failed to take a hint.")

        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            self._loop = asyncio.new_event_loop()
            self._task = self._loop.create_task(receive(deliver))
            threading.Thread(target=self._run_loop, name="pumphouse-hints", daemon=True).start()
        else:
            self._task = self._loop.create_task(receive(deliver))

    def _run_loop(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        self._loop.close()

    def close(self) -> None:
        if asyncio._get_running_loop() is self._loop:
            self._task.cancel()
            return
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._task.cancel)


@runtime_checkable
class HintSource(Protocol):
    """A store that can wake its pumps. Ask with `isinstance(store, HintSource)`."""

    def subscribe(self, callback: Callback) -> Subscription:
        """Call back with each hint. The subscription heals itself and never raises."""

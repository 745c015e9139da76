"""Carries calls and hints between the workers and the database, and mistreats some of them."""

import random
from contextlib import suppress
from functools import partial

from pumphouse.errors import JobNotFound, LeaseLost, StoreUnavailable
from pumphouse.model.hints import Hint, Topic
from tests.pump.simulation.scenario import QUEUES

_LONGEST_RETRY = 1.0  # A pump waits no longer than this before it repeats a call that failed.
_TROUBLES = ("refused", "slow request", "slow answer", "lost answer", "late request")


def _unheard(arrive):
    with suppress(JobNotFound, LeaseLost):
        arrive()


class Network:
    def __init__(self, world, carries_hints):
        self._world, self._scheduler, self._scenario = world, world.scheduler, world.scenario
        self._carries_hints = carries_hints
        self._chance = random.Random(f"network {world.scenario.seed}")
        self._down_until = 0.0

    def begin_outage(self, seconds):
        self.broadcast(Hint(Topic.DISCONNECTED))
        self._down_until = max(self._down_until, self._scheduler.now + seconds)
        self._scheduler.at(self._down_until, self.broadcast, Hint(Topic.CONNECTED))

    def call(self, worker, operation, timeout):
        """Blocks one of the worker's threads for a round trip."""
        chance, now, trouble = self._chance, self._scheduler.now, ""
        there, back = 0.0002 + chance.random() / 500, 0.0002 + chance.random() / 500
        if now < max(self._down_until, worker.cut_off_until):
            trouble = "refused"
        elif chance.random() < self._scenario.call_trouble:
            trouble = chance.choice(_TROUBLES)
            there += chance.uniform(0, 4) * trouble.endswith("request")
            back += chance.uniform(0, 4) * trouble.endswith("answer")
        arrive = partial(self._world.database.run, operation, worker)
        if trouble == "late request" or there > timeout:  # The server goes ahead without a caller.
            self._scheduler.at(now + there, _unheard, arrive)
            trouble, there, back = "late request", 0, timeout if there > timeout else back
        elif there + back > timeout:
            trouble, back = "lost answer", timeout - there
        if trouble:
            worker.had_trouble = True
            worker.excuse(1.02 * (there + back + _LONGEST_RETRY * ("slow" not in trouble)))
        worker.process.sleep(there)
        answer = None if trouble in ("refused", "late request") else arrive()
        worker.process.sleep(back)
        if trouble in ("refused", "lost answer", "late request"):
            raise StoreUnavailable(trouble)
        return answer

    def broadcast(self, hint):
        for worker in self._world.workers:
            self.send(worker, hint)

    def send(self, worker, hint):
        if not self._carries_hints or self._scheduler.now < max(
            self._down_until, worker.cut_off_until
        ):
            return
        chance, copies = self._chance, [(0.001, hint)]
        if chance.random() < self._scenario.hint_trouble:
            late = (chance.uniform(0, 3), hint)  # It therefore also comes out of order.
            forged = (chance.random(), self._forged())
            copies = chance.choice([[], [], copies * 3, [late], [*copies, late], [forged]])
        for delay, copy in copies:
            worker.process.loop.call_later(delay, worker.on_hint, copy)

    def _forged(self):
        if self._chance.random() < 0.2:
            return Hint(Topic.CANCEL, ids=(self._chance.randint(1, len(self._scenario.jobs)),))
        return Hint(Topic.WORK, self._chance.choice([*QUEUES, "", "unknown"]))

"""What the dashboard changes, and the reads that only it needs. It is not public."""

import logging
import threading
from contextlib import suppress
from datetime import datetime
from functools import partial

from pumphouse.client.client import Client
from pumphouse.engine import actions, control, family, job_actions, single_actions, workers
from pumphouse.errors import PumphouseError, StoreUnavailable
from pumphouse.model.actions import Origin
from pumphouse.model.jobs import State

_log = logging.getLogger("pumphouse.dashboard")

_TRIES, _SECONDS_BETWEEN_TRIES = 60, 2


class Console:
    def __init__(self, client: Client) -> None:
        self.client, self.inspector = client, client.inspector
        # An action outlives its request, so it cannot use a framework's connection.
        self._store = store = client.store.on_own_connections()
        self._closed = threading.Event()
        self._threads: dict[int, threading.Thread] = {}
        self._lock = threading.Lock()

        self.action = partial(actions.get, store)
        self.actions = partial(actions.latest, store)
        self.actions_on = partial(job_actions.of_job, store)
        self.family = partial(family.around, store)
        self.workers = partial(workers.everyone, store)
        self.worker = partial(workers.by_name, store)
        self.presence_of = partial(workers.presence_of, store)
        self.lost_jobs = partial(workers.lost_jobs, store)

        self.propose = partial(actions.propose, store)
        self.confirm = partial(actions.confirm, store)
        self.stop = partial(actions.stop, store)
        self.set_paused = partial(single_actions.set_paused, store)
        self.change_limits = partial(single_actions.change_limits, store)
        self.run_schedule = partial(single_actions.run_schedule, store)
        self.enqueue_copy = partial(single_actions.enqueue_copy, store)
        self.send_signal = partial(single_actions.send_signal, store)

    def restart(self, origin: Origin, job_id: int, state: State, shown_at: datetime) -> None:
        to_review = single_actions.restart(self._store, origin, job_id, state, shown_at)
        control.release_what_follows(self._store, to_review)

    def close(self) -> None:
        """Each action ends the part that it is at, and can be continued from its page."""
        self._closed.set()
        for thread in list(self._threads.values()):
            thread.join(5)

    def advance(self, action_id: int, wait: float) -> None:
        """Count or change an action's jobs on a thread, and wait at most so many seconds for it."""
        with self._lock:
            earlier = self._threads.get(action_id)
            thread = self._threads[action_id] = threading.Thread(
                target=self._run, args=(action_id, earlier), name="pumphouse-action", daemon=True
            )
            thread.start()
        thread.join(wait)

    def _run(self, action_id: int, earlier: threading.Thread | None) -> None:
        try:
            if earlier:
                earlier.join()
            self._advance_through_outages(action_id)
        except Exception as error:
            if not isinstance(error, PumphouseError):
                _log.exception("Action %d failed.", action_id)
            with suppress(StoreUnavailable):
                self.stop(action_id, str(error))
        finally:
            with self._lock:
                if self._threads[action_id] is threading.current_thread():
                    del self._threads[action_id]

    def _advance_through_outages(self, action_id: int) -> None:
        for _ in range(_TRIES):
            with suppress(StoreUnavailable):
                return actions.advance(self._store, action_id, lambda: not self._closed.is_set())
            if self._closed.wait(_SECONDS_BETWEEN_TRIES):
                return None

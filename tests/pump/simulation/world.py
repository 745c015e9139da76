"""One run of a scenario: its database, network and workers on one virtual clock."""

import logging
import random
from contextlib import ExitStack, closing
from unittest.mock import patch

from tests.pump.simulation.invariants import Broken, Invariants
from tests.pump.simulation.network import Network
from tests.pump.simulation.scenario import scenario
from tests.pump.simulation.store import Database
from tests.pump.simulation.virtual_time import Scheduler
from tests.pump.simulation.worker import SimulatedWorker

_HORIZON = 200.0


class World:
    Worker, Invariants = SimulatedWorker, Invariants

    def __init__(self, scenario, with_hints):
        self.scenario = scenario
        self.is_perfect = with_hints and scenario.is_calm and not scenario.hint_trouble
        self.scheduler = Scheduler()
        self.invariants = self.Invariants(self)
        self.network = Network(self, with_hints)
        self.database = Database(self)
        self.jobs = {}  # The plan of each job that has been enqueued, by its id.
        self.workers = []
        self._processes = []

    def run(self):
        """Returns how each job ended, and when the last one did."""
        log = logging.getLogger("pumphouse")
        with ExitStack() as stack:
            stack.enter_context(closing(self.database.connection))
            stack.enter_context(self.scheduler.installed())
            stack.enter_context(patch.multiple(log, handlers=[self.invariants], propagate=False))
            stack.callback(random.setstate, random.getstate())
            stack.callback(self._close_processes)
            random.seed(self.scenario.seed)  # The pump draws its jitter from here.
            self._begin()
            self._run_to_the_end()
            return self.invariants.ended, self.scheduler.now

    def _begin(self):
        scenario, client = self.scenario, self.database.client
        for queue, most in scenario.max_running.items():
            client.set_limits(queue, max_running=most)
        for queue, rate in scenario.rates.items():
            client.set_limits(queue, rate=f"{rate}/s")
        for job in scenario.jobs:
            self.scheduler.at(job.committing_at, self.database.begin_commit, job)
        for fault in scenario.faults:
            self.scheduler.at(fault.at, self._strike, fault)
        self.workers = [self._start(plan) for plan in scenario.workers]

    def _run_to_the_end(self):
        scenario, scheduler, invariants = self.scenario, self.scheduler, self.invariants
        # A worker that was paused may still try to write after the last job has ended.
        faults_end = max((fault.at + fault.seconds + 1 for fault in scenario.faults), default=0)
        while not invariants.have_all_ended or scheduler.now < faults_end:
            scheduler.step()
            invariants.check(scheduler.now < _HORIZON, "a job never ended")
            if invariants.broken:
                raise Broken(invariants.broken)
        invariants.check_endings()
        if invariants.broken:
            raise Broken(invariants.broken)

    def _start(self, plan):
        worker = self.Worker(self, plan)
        self._processes.append(worker.process)
        return worker

    def restart(self, worker):
        self.workers[self.workers.index(worker)] = self._start(worker.plan)

    def _strike(self, fault):
        worker = self.workers[fault.worker]
        getattr(worker if hasattr(worker, fault.kind) else self, fault.kind)(fault.seconds)

    def outage(self, seconds):
        self.network.begin_outage(seconds)

    def database_crash(self, seconds):
        self.database.crash_after_next_claim(seconds / 10)

    def _close_processes(self):
        for process in self._processes:
            process.close()


def simulate(seed):
    """Runs a seed with hints and without, and returns both results."""
    plan = scenario(seed)
    try:
        results = [World(plan, with_hints).run() for with_hints in (True, False)]
        (hinted, _), (polled, _) = results
        for job_id, ending in hinted.items():
            is_up_to_chance = ending.is_single_attempt and not plan.is_calm
            if ending.state != polled[job_id].state and not is_up_to_chance:
                raise Broken("hints changed how a job ended")
            # A fault costs an attempt to whichever jobs it happens to hit.
            if plan.is_calm and ending.attempts != polled[job_id].attempts:
                raise Broken("hints changed the attempts")
    except Exception as error:
        raise Broken(f"Seed {seed}: {error}") from error
    return results

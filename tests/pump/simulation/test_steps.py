"""The soak's job with steps, under the simulation's faults and with Python's real runner."""

import random
from collections import defaultdict

import pytest

from pumphouse import App
from pumphouse.client import journal
from pumphouse.engine import settle, steps
from pumphouse.model.step_records import NEVER, StepKind
from pumphouse.runners.python import PythonRunner
from tests.pump.simulation.invariants import Broken, Invariants
from tests.pump.simulation.mutants import _wrap
from tests.pump.simulation.scenario import Fault, JobPlan, scenario
from tests.pump.simulation.test_simulation import SEEDS, find_a_seed_that_shows
from tests.pump.simulation.worker import SimulatedWorker
from tests.pump.simulation.world import World
from tests.soak.flow import Flow
from tests.soak.step_ledger import Event, StepLedger

_FLOWS = 6
_RECORDS = f"SELECT job_id, name FROM pumphouse_step WHERE kind = {StepKind.STEP.value}"


class StepWorker(SimulatedWorker):
    def __init__(self, world, plan):
        policy = self.policies["job"]
        self.policies = dict.fromkeys(("flow", "flow.signal", "flow.child"), policy)
        super().__init__(world, plan)
        flow = Flow(
            world.ledger.add,
            lambda: world.scheduler.now,
            lambda moment: (moment - plan.clock_offset) / plan.clock_rate,
        )

        async def run(job):
            job.args = world.args_of(job.id)
            await flow.run(job)

        app = App()
        for kind, handler in zip(self.policies, (run, flow.send_signal, flow.child), strict=True):
            app.handler(kind)(handler)
        self._runner = PythonRunner(app)
        self.work = self._runner.run

    def serving(self, host):
        return self._runner.serving(host)


class StepInvariants(Invariants):
    _records = frozenset()

    def on_write(self, connection, writer):
        before, self._records = self._records, frozenset(connection.execute(_RECORDS))
        for job_id, _ in self._records - before:
            self.check(self._holders.get(job_id) is writer, "a worker without the lease recorded")
        super().on_write(connection, writer)


class StepWorld(World):
    Worker, Invariants = StepWorker, StepInvariants

    def __init__(self, seed, with_hints):
        plan = scenario(seed)
        flows = [JobPlan(*job[:6], 0, kind="flow") for job in plan.jobs[::4][:_FLOWS]]
        # In a stormy run, a worker also freezes for longer than its lease, most likely in a step.
        freeze = Fault("pause", 0, flows[0].committed_at + 0.1, plan.workers[0].lease + 1.5)
        faults = [*plan.faults, freeze] if plan.faults else []
        super().__init__(plan._replace(jobs=flows, faults=faults), with_hints)
        self.ledger = StepLedger()
        # A job that a flow enqueues has no plan of its own.
        self.jobs = defaultdict(lambda: flows[0])

    def args_of(self, job_id):
        chance = random.Random(f"{self.scenario.seed} {job_id}")
        work, sleep = chance.choice([0, 0.2, 2]), chance.choice([0, 0.002, 1])
        # The signal is often sent within a few round trips of the wait.
        delay = chance.choice([0, work + sleep + chance.uniform(0, 0.04), 4])
        return [job_id, work, sleep, delay, chance.random() < 0.2]


def simulate(seed):
    world = StepWorld(seed, with_hints=seed % 3 > 0)
    world.run()
    for problem in world.ledger.problems():
        raise Broken(problem)
    assert len(world.ledger.seen[Event.HEARD]) == _FLOWS


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_steps_signals_and_children_keep_their_promises(seed):
    simulate(seed)


def without_fencing(monkeypatch):
    def record_many(real, session, steps):
        tokens = dict(session.run(settle._sql.leases, ids=[each.job_id for each in steps]))
        return real(session, [s._replace(token=tokens.get(s.job_id) or s.token) for s in steps])

    _wrap(monkeypatch, steps, "_record_many", record_many)


def forgetting_records(monkeypatch):
    async def read(*_):
        return {}

    monkeypatch.setattr(journal.Journal, "_read", read)


def missing_a_signal_during_the_suspension(monkeypatch):
    def wake_times(session, leases):
        waits = session.run_many(steps._sql.awaited, [{"id": i, "token": t} for i, t in leases])
        return dict(sorted(((i, due_at or NEVER) for i, _, due_at in waits), reverse=True))

    monkeypatch.setattr(steps, "wake_times", wake_times)


def never_waking_a_parent(monkeypatch):
    monkeypatch.setattr(steps, "resume", lambda *_: None)


@pytest.mark.parametrize(
    ("mutate", "complaint", "likely_seed"),
    [
        (without_fencing, "ran in a later run", 38),
        (forgetting_records, "ran in a later run", 0),
        (missing_a_signal_during_the_suspension, "a job never ended", 10),
        (never_waking_a_parent, "a job never ended", 0),
    ],
)
def test_checks_catch_a_missing_safeguard(monkeypatch, mutate, complaint, likely_seed):
    mutate(monkeypatch)
    find_a_seed_that_shows(complaint, simulate, likely_seed)

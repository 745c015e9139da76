"""Real workers and the real engine on virtual time. PUMPHOUSE_TEST_SEEDS=17:18 runs seed 17."""

import os

import pytest

from tests.pump.simulation import mutants
from tests.pump.simulation.invariants import Broken
from tests.pump.simulation.world import simulate

SEEDS = range(*map(int, os.environ.get("PUMPHOUSE_TEST_SEEDS", "0:90").split(":")))


def find_a_seed_that_shows(complaint, simulate, likely_seed):
    """The search starts at a seed that has shown the fault, which only saves time."""
    for seed in range(likely_seed, likely_seed + 300):
        try:
            simulate(seed)
        except Broken as broken:
            if complaint in str(broken):
                return
    pytest.fail(f"No seed showed that {complaint}.")


@pytest.mark.parametrize("seed", SEEDS)
def test_every_promise_holds_with_hints_and_without(seed):
    simulate(seed)


def test_seed_always_gives_the_same_run():
    assert [simulate(seed) for seed in range(3)] == [simulate(seed) for seed in range(3)]


@pytest.mark.parametrize(
    ("mutate", "complaint", "likely_seed"),
    [
        (mutants.without_fencing, "ended another's live lease", 11),
        (mutants.without_timer, "a job never ended", 0),
        (mutants.with_slow_timer, "waited past the poll interval", 0),
        (mutants.without_slot_gate, "a pump exceeded its slots", 0),
        (mutants.without_queue_gate, "a hint for another queue caused a claim", 0),
        (mutants.without_repoll, "waited, though every hint arrived", 10),
        (mutants.holding_claims_for_a_suspect, "waited past the poll interval", 1),
        (mutants.without_probation, "a job never ended", 1),
        (mutants.sparing_no_job, "an innocent job failed", 1),
        (mutants.running_on_when_cut_off, "a job ran beside itself", 20),
        (mutants.handing_back_single_attempts, "a single attempt ran twice", 11),
        (mutants.flushing_no_claim, "a single attempt ran twice", 19),
        (mutants.sharing_one_context, "one job's state reached another", 0),
        (mutants.without_guarded_hooks, "a user's hook harmed its pump", 0),
        (mutants.without_restarts, "a job never ended", 2),
    ],
)
def test_checks_catch_a_missing_safeguard(monkeypatch, mutate, complaint, likely_seed):
    mutate(monkeypatch)
    find_a_seed_that_shows(complaint, simulate, likely_seed)

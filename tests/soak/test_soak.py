"""The soak in brief: each kind of fault once. `python -m tests.soak` runs it at length."""

import os
import sys
from contextlib import closing

import pytest

from tests.soak.environments import ENVIRONMENTS
from tests.soak.ledger import RECORD, Fault, Ledger
from tests.soak.soak import soak
from tests.soak.step_ledger import Event, StepLedger


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and prlimit")
@pytest.mark.parametrize("store", ENVIRONMENTS)
def test_no_acknowledged_job_is_lost_and_a_fault_explains_every_repeat(store):
    kinds = ENVIRONMENTS[store].FAULTS
    report = soak(store, 10_000, len(kinds), lease=3, longest_fault=1)
    assert report.problems == []
    assert tuple(report.faults) == kinds and report.with_steps > 5


def test_ledger_notices_a_loss_a_broken_order_and_a_repeat_without_a_cause(tmp_path):
    runs = [(0, 7, 10, 11), (1, 7, 9, 12), (0, 8, 20, 21), (2, 8, 10, 11), (2, 7, 20, 21)]
    with closing(Ledger(tmp_path / "ledger")) as ledger:
        ledger.acknowledged.append(range(4))
        ledger.orders["account"] = [0, 1]
        ledger.faults.append(Fault("kill_worker", 11.5, 12, {7}))
        pipe = os.open(tmp_path / "ledger", os.O_WRONLY)
        os.write(pipe, b"".join(RECORD.pack(*run) for run in runs))
        os.close(pipe)
    assert (ledger.lost(), ledger.out_of_order()) == ([3], [1])
    assert ledger.causes_of_repeats() == {"kill_worker": 1, None: 1}


@pytest.mark.parametrize(
    ("events", "complaint"),
    [
        ([(Event.CALLED, 1), (Event.RETURNED, 2), (Event.CALLED, 3)], "ran in a later run"),
        ([(Event.CALLED, 1), (Event.RETURNED, 2), (Event.RETURNED, 3)], "value changed"),
        ([(Event.SIGNALLED, 1), (Event.HEARD, 2)], "another value"),
        ([(Event.SIGNALLED, 1)], "signal was lost"),
        ([(Event.CHILD_RAN, 7), (Event.CHILD_RAN, 8)], "enqueued twice"),
        ([(Event.CHILD_ENDED, 7)], "never ran"),
        ([(Event.WOKE, -0.5)], "ended early"),
    ],
)
def test_ledger_notices_each_broken_promise_about_steps(events, complaint):
    ledger = StepLedger()
    for event, value in events:
        ledger.add(1, event, 0, value)
    [problem] = ledger.problems()
    assert complaint in problem

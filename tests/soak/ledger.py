"""What was acknowledged and what ran, kept outside the store.

Workers write to a pipe, where a record survives their death and needs no disk.
"""

import os
import struct
import threading
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.soak.step_ledger import EVENT, StepLedger

# A record holds a job's serial number, the worker's pid, and the times of its start and end.
RECORD = struct.Struct("IIdd")

_SETTLING_SECONDS = 3.0  # A job's outcome may take this long to reach the store.


class Fault(NamedTuple):
    name: str
    began_at: float
    ended_at: float
    pids: frozenset[int]  # The fault may have lost the outcomes of these workers' jobs.

    def explains(self, pid, started_at, ended_at):
        return (
            pid in self.pids
            and started_at <= self.ended_at
            and self.began_at <= ended_at + _SETTLING_SECONDS
        )


class _Pipe:
    """Passes each record to `add`, until a record of zeros closes it."""

    def __init__(self, path, layout, add):
        os.mkfifo(path)
        self._layout, self._add = layout, add
        # Opening the pipe for writing too prevents an end of file when no worker has it open.
        self._descriptor = os.open(path, os.O_RDWR)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        layout = self._layout
        while True:
            for record in layout.iter_unpack(os.read(self._descriptor, 2048 * layout.size)):
                if not any(record):
                    return
                self._add(*record)

    def close(self):
        os.write(self._descriptor, bytes(self._layout.size))
        self._reader.join()
        os.close(self._descriptor)


class Ledger:
    def __init__(self, path):
        self.acknowledged = []  # Ranges of serial numbers.
        self.orders = defaultdict(list)  # For each ordering key, its acknowledged jobs.
        self.faults = []
        self.first_runs = {}
        self.repeats = defaultdict(list)
        self.steps = StepLedger()
        self._pipes = _Pipe(path, RECORD, self._add), _Pipe(f"{path}.steps", EVENT, self.steps.add)

    def _add(self, serial, *run):
        if serial in self.first_runs:
            self.repeats[serial].append(run)
        else:
            self.first_runs[serial] = run

    def close(self):
        for pipe in self._pipes:
            pipe.close()

    def lost(self):
        return [n for serials in self.acknowledged for n in serials if n not in self.first_runs]

    def out_of_order(self):
        """Returns the jobs that started before their predecessor's first run had ended."""
        runs = self.first_runs
        return [
            later
            for serials in self.orders.values()
            for earlier, later in pairwise(serials)
            if earlier in runs and later in runs and runs[later][1] < runs[earlier][2]
        ]

    def causes_of_repeats(self):
        """Counts the repeats that each kind of fault explains. The key None counts the rest."""
        causes = Counter()
        for serial, repeats in self.repeats.items():
            blamed = [
                next((fault.name for fault in self.faults[::-1] if fault.explains(*run)), None)
                for run in (self.first_runs[serial], *repeats)
            ]
            # Every job has to run once, so one of its runs needs no fault to explain it.
            causes.update(sorted(blamed, key=lambda name: name is None)[:-1])
        return causes

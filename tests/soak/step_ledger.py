"""What jobs with steps did, kept outside the store, and the promises that it must show."""

import struct
from collections import defaultdict
from enum import IntEnum

# An event holds a job's serial number, what happened, to which of its steps, and a value.
EVENT = struct.Struct("IHHd")


class Event(IntEnum):
    CALLED = 1  # The step's function ran, in a run whose claim was sent at that time.
    RETURNED = 2  # The step gave the handler its value: when its own run's claim was answered.
    SIGNALLED = 3  # The store took a signal with that value as the first of its name.
    HEARD = 4  # A wait gave the handler that value.
    CHILD_RAN = 5  # The child at that place ran, and had that id.
    CHILD_ENDED = 6  # The handler got a record with that id for that place.
    WOKE = 7  # The handler got past a sleep, that many seconds after it should have ended.


class StepLedger:
    def __init__(self):
        self.seen = defaultdict(lambda: defaultdict(set))

    def add(self, serial, event, step, value):
        self.seen[event][serial, step].add(value)

    def problems(self):
        seen = self.seen

        def differing(*events):
            keys = {key for event in events for key in seen[event]}
            return [k for k in keys if len({v for e in events for v in seen[e].get(k, ())}) > 1]

        found = {
            # Either that later run ignored the record, or the earlier one recorded without a lease.
            "a step ran in a later run than the one that recorded it": [
                key
                for key, values in seen[Event.RETURNED].items()
                if max(seen[Event.CALLED][key]) > min(values)
            ],
            "a step's value changed": differing(Event.RETURNED),
            "a wait gave another value than the first signal's": differing(
                Event.SIGNALLED, Event.HEARD
            ),
            "a signal was lost": list(seen[Event.SIGNALLED].keys() - seen[Event.HEARD].keys()),
            "a child was enqueued twice": differing(Event.CHILD_RAN, Event.CHILD_ENDED),
            "a child never ran": list(
                seen[Event.CHILD_ENDED].keys() - seen[Event.CHILD_RAN].keys()
            ),
            "a sleep ended early": [key for key, late in seen[Event.WOKE].items() if min(late) < 0],
        }
        return [f"{what}: (job, step) {sorted(keys)[:5]}" for what, keys in found.items() if keys]

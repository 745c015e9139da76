"""Every operation on a store, written once for all databases. Each file has its SQL beside it.

A function that takes a store, as those marked `@transaction` do, chooses its own mode, timeout and
priority, and is what the client and the pump call. The others are for the engine alone.

The order of locks
------------------
A transaction waits for locks in this order, so that two never wait for each other:

1. `declarations`, which guards queue settings and schedules
2. `release:<queue>`, by queue name, which admits one `unblock` at a time
3. rows of `job`, by id
4. rows of `history`, by id
5. rows of `dependency`

Claiming, settling, renewing, reaping, watching, pruning, firing schedules and `unblock` skip the
rows that are locked, so they never wait at steps 3 and 4. `unblock` does not wait at step 2 either.
The locks `migrate`, `limits`, `chore:<name>`, `trial:<owner>` and a worker's own name are never
held while waiting for one of the five. The lock `action:<id>` is taken before all others.

There are three exceptions. If one causes a deadlock, the database ends it and `Store.transact` runs
the loser again.

- A changed `max_running_per_key` locks the queue's keyed jobs in the order of an index, not by id.
- Dependency rows have no order among themselves.
- Ending the last of a job's children waits for that job's row, and cancelling a job for theirs.

An enqueue may also wait for another transaction's idempotency or coalesce key. It takes its keys in
sorted order.
"""

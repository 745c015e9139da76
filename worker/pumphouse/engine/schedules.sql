-- A schedule that release 0.1.0 would fire wrongly has its next run in `next_tick_at`, which that
-- release does not read. If both columns are set, that release has redefined the schedule since.

-- name: schedules
SELECT name, definition, owner, COALESCE(next_run_at, next_tick_at), last_run_at, last_job_id, error
FROM {schema}.schedule WHERE name > :after
{if :name} AND name = :name
ORDER BY name
{if :limit} {limit :limit}

-- name: add
INSERT INTO {schema}.schedule (name, queue, definition, owner) VALUES (:name, :queue, :text, :owner)

-- name: update
UPDATE {schema}.schedule SET queue = :queue, definition = :text, owner = :owner WHERE name = :name

-- name: set_next
UPDATE {schema}.schedule
SET next_run_at = :next_run_at, next_tick_at = :next_tick_at, error = :error WHERE name = :name

-- name: remove
DELETE FROM {schema}.schedule WHERE name = :name

-- name: lock
SELECT definition, COALESCE(next_run_at, next_tick_at), last_job_id
FROM {schema}.schedule {with lock} WHERE name = :name {for lock}

-- name: lock_due
SELECT name, definition, COALESCE(next_run_at, next_tick_at), last_job_id, next_run_at
FROM {schema}.schedule {with skip}
WHERE next_run_at <= :now AND (owner IS NULL OR owner {among :owners})
ORDER BY next_run_at {limit :count} {for skip}

-- name: lock_due_ticks
SELECT name, definition, COALESCE(next_run_at, next_tick_at), last_job_id, next_run_at
FROM {schema}.schedule {with skip}
WHERE next_tick_at <= :now AND (owner IS NULL OR owner {among :owners})
ORDER BY next_tick_at {limit :count} {for skip}

-- name: fired
UPDATE {schema}.schedule SET last_run_at = :now, last_job_id = :job_id WHERE name = :name

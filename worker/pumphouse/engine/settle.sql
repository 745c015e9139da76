-- name: lock_leased
SELECT id, token, queue, kind, attempt, max_attempts, retry_delay, leases_lost, cancel_requested,
    committed, CASE WHEN result IS NULL THEN 0 ELSE 1 END, created_at, run_at, concurrency_key,
    must_suspend
FROM {schema}.job {with skip} WHERE id {in :ids} AND token IS NOT NULL {for skip}

-- name: leases
SELECT id, token FROM {schema}.job {with dirty_seek} WHERE id {in :ids}

-- name: stored_attempts
SELECT job_id, started_at, finished_at, outcome, error FROM {schema}.attempt {with dirty_seek}
WHERE job_id {in :ids}

-- name: stored_successes
SELECT id, started_at, finished_at, 'succeeded', NULL FROM {schema}.history {with dirty_seek}
WHERE id {in :ids} AND {unindexed state} = {succeeded}

-- name: keep_attempt
INSERT INTO {schema}.attempt (
    job_id, run_at, claimed_at, started_at, finished_at, number, wake_source, wait_cause, outcome,
    worker, error
)
{each}
SELECT id, run_at, claimed_at, CAST(:started_at AS bigint), CAST(:now AS bigint), attempt,
    wake_source, :wait_cause, :outcome, worker, :error
FROM {schema}.job WHERE id = :id

-- name: forget_old_snoozes
-- A job may snooze or be suspended without end, so only the latest such runs are kept.
DELETE FROM {schema}.attempt {seek attempt}
WHERE job_id = :id AND outcome IN ('snoozed', 'suspended') AND {unindexed id} < (
    SELECT MIN(id) FROM (
        SELECT id FROM {schema}.attempt {with seek}
        WHERE job_id = :id AND outcome IN ('snoozed', 'suspended')
        ORDER BY {unindexed id} DESC {limit 100}
    ) kept
)

-- name: heads
-- Returns, for each job, the `run_at` of the first ready job of its queue and priority.
SELECT j.id, (
    SELECT r.run_at FROM {schema}.job r {with committed}
    WHERE r.state = {ready} AND r.queue = j.queue AND r.precedence = j.precedence
    ORDER BY r.precedence, r.run_at {limit 1}
)
FROM {schema}.job j {with dirty_seek} WHERE j.id {in :ids}

-- name: put_back
-- Even a job that is due now becomes scheduled, because the claim's promotion decides whether it
-- is ready or must wait for a slot of its concurrency key.
UPDATE {schema}.job
SET state = {scheduled}, token = NULL, lease_until = NULL, run_at = :run_at, attempt = :attempt,
    leases_lost = CAST(:leases_lost AS smallint), unserved = :unserved,
    delay = CAST(:delay AS bigint), suspended_by = CAST(:suspended_by AS bigint),
    handed_back_at = CAST(:handed_back_at AS bigint),
    never_expires = COALESCE(CAST(:never_expires AS smallint), never_expires),
    error = COALESCE(:error, error),
    previous_run = CASE WHEN stepped > 0 THEN COALESCE(:traceparent, previous_run) END
{each} WHERE id BETWEEN :id AND :id

-- name: uncount_attempt
-- This also restores the last real attempt's error, which a worker without the handler overwrites.
UPDATE {schema}.job
SET attempt = attempt - 1, error = (
    SELECT a.error FROM {schema}.attempt a
    WHERE a.job_id = :id AND a.outcome NOT IN ('snoozed', 'suspended', 'handed_back')
    ORDER BY {unindexed a.id} DESC {limit 1}
)
WHERE id = :id

-- name: uncount_claims
UPDATE {schema}.job SET attempt = attempt - 1 {seek job} WHERE id {in :ids}

-- name: capped
{each} SELECT name FROM {schema}.queue WHERE name = :queue AND max_running IS NOT NULL

-- name: keep_progress
UPDATE {schema}.job SET progress = :text {each} WHERE id BETWEEN :id AND :id

-- name: commit_success
-- This runs in the handler's own transaction. Any pump that then settles the job records a success.
UPDATE {schema}.job SET committed = 1
    {if :result} , result = :result
WHERE id = :id AND token = :token

-- name: is_committed
SELECT 1 FROM {schema}.job WHERE id = :id AND token = :token AND committed = 1

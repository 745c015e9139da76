-- name: promote
-- This has the shape of the claim below, including its test of `attempt`.
UPDATE {schema}.job
SET state = CASE WHEN concurrency_key IS NULL THEN {ready} ELSE {awaiting_key_slot} END
OUTPUT inserted.concurrency_key, inserted.run_at {seek job}
WHERE id IN (
    SELECT id FROM {schema}.job {with skip} WHERE attempt >= 0
    {if :ids} AND id {in :ids}
    {if :oldest} AND state = {scheduled} AND queue = :queue AND run_at <= :now
    {if :oldest} ORDER BY run_at {limit :oldest}
) AND {unindexed state} = {scheduled}

-- name: claim
-- The test of `attempt` is always true. That column is not in the index, so the search locks each
-- job's own row, and skips one that a caller's transaction holds before TOP counts it.
UPDATE {schema}.job
SET state = {running}, attempt = attempt + 1, token = :token, lease_until = {clock} + :lease,
    claimed_at = CASE WHEN run_at > :now THEN run_at ELSE :now END, worker = :worker,
    wake_source = :wake_source,
    suspended_by = CASE WHEN stepped > 0 THEN :token END, -- Release 0.1.0's claim lacks this.
    run_at = CASE WHEN handed_back_at BETWEEN run_at AND :now
        OR unserved = 1 AND handed_back_at < run_at THEN handed_back_at ELSE run_at END
OUTPUT inserted.precedence, inserted.run_at, inserted.id, inserted.kind, inserted.args,
    inserted.attempt, inserted.max_attempts, inserted.timeout, inserted.traceparent,
    inserted.ordering_key, inserted.concurrency_key, inserted.watched, inserted.leases_lost,
    inserted.linked, inserted.unserved, {extras inserted.*} {seek job}
WHERE id IN (
    SELECT TOP (:count) id FROM {schema}.job {with skip}
    WHERE state = {ready} AND queue = :queue AND attempt >= 0 AND {is_unexpired :now}
    ORDER BY precedence, run_at, id
) AND state = {ready}

-- name: lock_succeeded
UPDATE {schema}.job SET linked = linked
OUTPUT inserted.id, inserted.token
FROM {schema}.job {with skip} WHERE id {in :ids} AND token {in :tokens} AND watched = 0

-- name: keep_history
DECLARE @now bigint = :now, @outcomes nvarchar(max) = :outcomes, @lines nvarchar(max) = :lines;
WITH results (n, result) AS ({lines})
INSERT INTO {schema}.history (
    id, run_at, created_at, finished_at, claimed_at, started_at, precedence, attempt, state,
    wake_source, wait_cause, kind, args, worker, result, traceparent, progress, {options}
)
SELECT j.id, run_at, created_at, CASE WHEN o.started_at > @now THEN o.started_at ELSE @now END,
    claimed_at, o.started_at, precedence, attempt, {succeeded}, wake_source, o.cause, kind, args,
    worker, COALESCE(j.result {exact}, r.result), traceparent, progress, {options j.*}
FROM OPENJSON(@outcomes) WITH (n int, id bigint, started_at bigint, cause smallint) o
JOIN {schema}.job j {with seek} ON j.id = o.id
LEFT HASH JOIN results r ON r.n = o.n -- A loop join would split the lines again for each job.

-- name: remove
DELETE FROM {schema}.job {seek job} WHERE id {in :ids}

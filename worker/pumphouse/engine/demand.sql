-- name: next_tick
-- Another owner's coming tick counts, so that a pod is up for its job. An overdue one does not.
SELECT MIN(due) FROM (
    SELECT owner, queue, next_run_at AS due FROM {schema}.schedule
    {if :has_next_tick_at} UNION ALL SELECT owner, queue, next_tick_at FROM {schema}.schedule
) ticks
WHERE owner {among :owners} OR (queue {among :queues} AND (owner IS NULL OR due > :since))

-- name: hosted_owners
SELECT owner FROM {schema}.declaration WHERE workergroup = :owner

-- name: recent_successes
SELECT finished_at, COALESCE(started_at, claimed_at) FROM {schema}.history {with committed}
WHERE state = {succeeded} AND queue = :queue ORDER BY finished_at DESC {limit :count}

-- name: times
SELECT (
    SELECT COUNT(*) FROM {schema}.job {with dirty_read}
    WHERE state = {running} AND queue = :queue AND lease_until < :now
), (
    SELECT MIN(lease_until) FROM {schema}.job {with dirty_read}
    WHERE state = {running} AND queue = :queue AND lease_until >= :now
), (
    SELECT run_at FROM {schema}.job {with committed}
    WHERE state = {scheduled} AND queue = :queue AND run_at > :now AND run_at < {never}
    ORDER BY run_at {limit 1}
), (SELECT next_permit FROM {schema}.queue WHERE name = :queue)

-- name: running
SELECT worker, COUNT(*), MIN(claimed_at), SUM(:now - claimed_at) FROM {schema}.job {with dirty_read}
WHERE state = {running} AND queue {among :queues} AND lease_until >= :now GROUP BY worker

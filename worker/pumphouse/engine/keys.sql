-- name: turn
-- Returns the job that holds the key's turn or, if none does, the key's first job. The key is
-- matched as a range so that only its own index gives the order. The newest turn is read first,
-- since the dead rows of the turns before it sort lower.
{each}
SELECT holder, CASE WHEN holder IS NULL THEN (
    SELECT id FROM {schema}.job {with committed}
    WHERE queue = :queue AND ordering_key >= :key AND ordering_key <= :key
    ORDER BY ordering_key, id {limit 1}
) END
FROM (
    SELECT MAX(job_id) AS holder FROM (
        SELECT job_id FROM {schema}.turn
        WHERE queue = :queue AND ordering_key >= :key AND ordering_key <= :key
        ORDER BY ordering_key DESC, {unindexed job_id} DESC {limit 1}
    ) newest
) held

-- name: take_turns
INSERT INTO {schema}.turn (queue, ordering_key, job_id)
SELECT queue, ordering_key, id FROM {schema}.job {with seek} WHERE id {in :ids}

-- name: give_up_turns
-- A failed job keeps its key's turn, unless its queue's ordering_on_failure is 'continue'.
DELETE FROM {schema}.turn WHERE job_id {in_query
    SELECT h.id FROM {schema}.history h WHERE h.id {in :ids} AND (
        {unindexed h.state} <> {failed}
        OR (SELECT q.ordering_on_failure FROM {schema}.queue q WHERE q.name = h.queue) = 'continue'
    )
}

-- name: turns_held
SELECT queue, ordering_key FROM {schema}.turn WHERE job_id {in :ids}

-- name: remove_turns
DELETE FROM {schema}.turn WHERE job_id {in :ids}

-- name: lock_holders
SELECT id FROM {schema}.job {with skip} WHERE id {in :ids} {for touch}

-- name: mark_overtaken
UPDATE {schema}.job SET watched = watched | {watched.by_key} {seek job} WHERE id {in :ids}

-- name: key_limits
SELECT CASE WHEN max_running_per_key = 0 THEN key_cap ELSE max_running_per_key END,
    CASE WHEN max_running_per_key = 0 THEN key_interval END
FROM {schema}.queue WHERE name = :queue

-- name: count_admitted
-- It also returns the precedence of the least urgent job that has a slot and has yet to start.
-- This statement and those below repeat the index's IS NOT NULL, so that SQL Server matches it.
{each}
SELECT COUNT(*), MAX(CASE WHEN state = {ready} THEN precedence END) FROM {schema}.job
WHERE queue = :queue AND concurrency_key = :key AND concurrency_key IS NOT NULL
  AND state <= {running}

-- name: next_waiting
-- The subquery keeps the planner on the key's index, away from the index of all waiting jobs.
{each}
SELECT precedence, id, concurrency_key FROM {schema}.job {with committed}
WHERE queue = :queue AND concurrency_key = :key AND concurrency_key IS NOT NULL
  AND state = (SELECT {awaiting_key_slot})
ORDER BY precedence, id {limit :count}

-- name: lock_waiting
SELECT id FROM {schema}.job {with skip}
WHERE id {in :ids} AND {unindexed state} = {awaiting_key_slot} {for touch}

-- name: lock_next_waiting
{each}
SELECT precedence, id, concurrency_key FROM {schema}.job {with skip}
WHERE queue = :queue AND concurrency_key = :key AND concurrency_key IS NOT NULL
  AND state = (SELECT {awaiting_key_slot})
ORDER BY precedence, id {limit :count} {for touch}

-- name: lock_least_urgent
{each}
SELECT precedence, id, concurrency_key FROM {schema}.job {with skip}
WHERE queue = :queue AND concurrency_key = :key AND concurrency_key IS NOT NULL
  AND state = (SELECT {ready})
ORDER BY precedence DESC, id DESC {limit :count} {for touch}

-- name: displace
UPDATE {schema}.job SET state = {awaiting_key_slot} {seek job} WHERE id {in :ids}

-- name: admit
-- The job is due from when it could have had the slot. That puts it at the back of the queue, so
-- that one key's backlog cannot stay ahead of other keys.
UPDATE {schema}.job SET state = {ready}, run_at = CASE WHEN run_at > :at THEN run_at ELSE :at END
{seek job} WHERE id {in :ids}

-- name: admitted_after
{each}
SELECT id, concurrency_key FROM {schema}.job
WHERE queue = :queue AND concurrency_key = :key AND state <= {running}
  AND watched & {watched.by_key} = 0
  AND (precedence > :precedence OR (precedence = :precedence AND {unindexed id} > :id))

-- name: withdraw_admissions
UPDATE {schema}.job SET state = {awaiting_key_slot}
WHERE queue = :queue AND concurrency_key IS NOT NULL AND state = {ready}

-- name: review_capped
INSERT INTO {schema}.review (queue, concurrency_key)
SELECT DISTINCT queue, concurrency_key FROM {schema}.job {with committed}
WHERE queue = :queue AND concurrency_key IS NOT NULL AND state = {awaiting_key_slot}

-- name: due
SELECT concurrency_key, due_at, next_permit, job_ids FROM {schema}.key_permit
WHERE queue = :queue AND due_at > 0 AND due_at <= :now ORDER BY due_at {limit :count}

-- name: of_key
{each}
SELECT concurrency_key, due_at, next_permit, job_ids FROM {schema}.key_permit
WHERE queue = :queue AND concurrency_key = :key

-- name: live_claims
SELECT id, state, claimed_at FROM {schema}.job {with dirty_seek} WHERE id {in :ids}

-- name: ended_claims
SELECT id, state, claimed_at FROM {schema}.history {with dirty_seek} WHERE id {in :ids}

-- name: add
INSERT INTO {schema}.key_permit (queue, concurrency_key, next_permit, due_at, job_ids)
{each} VALUES (:queue, :key, :next_permit, :due_at, :ids)

-- name: update
UPDATE {schema}.key_permit SET next_permit = :next_permit, due_at = :due_at, job_ids = :ids
{each} WHERE concurrency_key BETWEEN :key AND :key AND queue BETWEEN :queue AND :queue

-- name: remove
DELETE FROM {schema}.key_permit WHERE queue = :queue AND concurrency_key = :key

-- name: forget
DELETE FROM {schema}.key_permit WHERE queue = :queue AND due_at > 0

-- name: outlook
-- Returns when each key is due, and 1 if it has a waiting job and none that is ready.
SELECT p.due_at, CASE WHEN (
    SELECT 1 FROM {schema}.job j {with committed}
    WHERE j.queue = :queue AND j.concurrency_key = p.concurrency_key
      AND j.concurrency_key IS NOT NULL AND j.state = (SELECT {ready})
    ORDER BY j.precedence, j.id {limit 1}
) IS NULL THEN (
    SELECT 1 FROM {schema}.job j {with committed}
    WHERE j.queue = :queue AND j.concurrency_key = p.concurrency_key
      AND j.concurrency_key IS NOT NULL AND j.state = (SELECT {awaiting_key_slot})
    ORDER BY j.precedence, j.id {limit 1}
) END
FROM {schema}.key_permit p {with dirty_read}
WHERE p.queue = :queue AND p.due_at > 0 ORDER BY p.due_at {limit :count}

-- name: queues
SELECT name, key_interval FROM {schema}.queue WHERE max_running_per_key = 0

-- name: keys_after
-- Returns the keys of a page of jobs, whether each has a waiting job, and when it is due.
SELECT k.concurrency_key, (
    SELECT 1 FROM {schema}.job j {with committed}
    WHERE j.queue = :queue AND j.concurrency_key = k.concurrency_key
      AND j.concurrency_key IS NOT NULL AND j.state = (SELECT {awaiting_key_slot})
    ORDER BY j.precedence, j.id {limit 1}
), (
    SELECT p.due_at FROM {schema}.key_permit p {with dirty_read}
    WHERE p.queue = :queue AND p.concurrency_key = k.concurrency_key
)
FROM (
    SELECT DISTINCT concurrency_key FROM (
        SELECT concurrency_key FROM {schema}.job {with committed}
        WHERE queue = :queue AND concurrency_key > :after AND concurrency_key IS NOT NULL
        ORDER BY concurrency_key {limit :count}
    ) page
) k
ORDER BY k.concurrency_key

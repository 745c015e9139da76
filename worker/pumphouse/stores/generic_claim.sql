-- name: look
SELECT (
    SELECT run_at FROM {schema}.job {with committed}
    WHERE state = {scheduled} AND queue = :queue ORDER BY run_at {limit 1}
), (
    SELECT id FROM {schema}.review {with committed} WHERE queue = :queue ORDER BY id {limit 1}
), paused, max_running, permit_interval, burst, next_permit,
    CASE WHEN max_running_per_key = 0 THEN key_interval END
FROM (SELECT 1 AS one) one LEFT JOIN {schema}.queue ON name = :queue

-- name: count_due
SELECT COUNT(*) FROM (
    SELECT run_at FROM {schema}.job {with committed}
    WHERE state = {scheduled} AND queue = :queue AND run_at <= :now
    ORDER BY run_at {limit {promotion_window}}
) due

-- name: most_urgent
-- model/claims.py says which due jobs are compared, and why.
SELECT id FROM (
    SELECT * FROM (
        SELECT id, precedence, run_at FROM {schema}.job {with committed}
        WHERE state = {scheduled} AND queue = :queue AND run_at <= :now
        ORDER BY run_at {limit {promotion_window}}
    ) oldest
    UNION ALL
    SELECT * FROM (
        SELECT id, precedence, run_at FROM {schema}.job {with committed}
        WHERE state = {scheduled} AND queue = :queue AND run_at <= :now
        ORDER BY run_at DESC {limit {promotion_batch}}
    ) newest
) due
ORDER BY precedence, run_at, id {limit :count}

-- name: review_key
INSERT INTO {schema}.review (queue, concurrency_key, opened_at) VALUES (:queue, :key, :at)

-- name: review_late_keys
INSERT INTO {schema}.review (queue, concurrency_key)
SELECT DISTINCT queue, concurrency_key FROM {schema}.job {with seek}
WHERE id {in :ids} AND COALESCE(concurrency_key, '') <> ''

-- name: next_key_permit
SELECT due_at FROM {schema}.key_permit {with dirty_read}
WHERE queue = :queue AND due_at > 0 ORDER BY due_at {limit 1}

-- name: count_running
SELECT COUNT(*) FROM {schema}.job WHERE state = {running} AND queue = :queue

-- name: spend_permits
UPDATE {schema}.queue SET next_permit = :next_permit WHERE name = :queue

-- name: is_known
SELECT 1 FROM {schema}.worker WHERE name = :name

-- name: add
INSERT INTO {schema}.worker (name, seen_at, report) VALUES (:name, :now, :report)

-- name: update
UPDATE {schema}.worker SET seen_at = :now, report = :report WHERE name = :name

-- name: remove
DELETE FROM {schema}.worker WHERE name = :name

-- name: seen_since
SELECT report, seen_at FROM {schema}.worker WHERE seen_at > :since ORDER BY name

-- name: seen_at
{each} SELECT name, seen_at FROM {schema}.worker WHERE name = :name

-- name: unseen
SELECT name FROM {schema}.worker WHERE seen_at < :since ORDER BY name

-- name: add_past
INSERT INTO {schema}.past_worker (name, seen_at, has_left, report)
SELECT name, CASE WHEN :has_left = 1 THEN :now ELSE seen_at END, CAST(:has_left AS smallint), report
FROM {schema}.worker WHERE name = :name

-- name: remove_past
DELETE FROM {schema}.past_worker WHERE name = :name

-- name: latest_past
SELECT report, seen_at FROM {schema}.past_worker {with committed}
WHERE has_left = :has_left AND seen_at > :since ORDER BY has_left DESC, seen_at DESC {limit :count}

-- name: by_name
SELECT report, seen_at, 0 FROM {schema}.worker WHERE name = :name
UNION ALL SELECT report, seen_at, has_left FROM {schema}.past_worker WHERE name = :name

-- name: remove_old_past
DELETE FROM {schema}.past_worker WHERE has_left = :has_left AND seen_at < :before

-- name: add_lost_lease
-- After a restore the same lease can run out twice.
INSERT INTO {schema}.lost_lease (worker, job_id, token, lost_at)
SELECT :name, CAST(:id AS bigint), CAST(:token AS bigint), CAST(:now AS bigint) WHERE (
    SELECT 1 FROM {schema}.lost_lease WHERE worker = :name AND job_id = :id AND token = :token
) IS NULL

-- name: lost_jobs
SELECT job_id FROM {schema}.lost_lease WHERE worker = :name
ORDER BY worker DESC, job_id DESC {limit :count}

-- name: remove_lost_leases
DELETE FROM {schema}.lost_lease WHERE lost_at < :before

-- name: chore_holder
SELECT worker FROM {schema}.chore WHERE name = :chore AND held_until > :now AND held_until < :latest

-- name: drop_chore
DELETE FROM {schema}.chore WHERE name = :chore

-- name: drop_chores
DELETE FROM {schema}.chore WHERE worker = :name

-- name: add_chore
INSERT INTO {schema}.chore (name, worker, held_until) VALUES (:chore, :name, :until)

-- name: survey
SELECT (
    SELECT queue FROM {schema}.job {with committed}
    WHERE state = {running} AND queue {among :queues} AND lease_until < :now
      AND NOT (token {in :own})
    ORDER BY queue {limit 1}
), (
    SELECT MIN(due) FROM (
        SELECT MIN(next_run_at) AS due FROM {schema}.schedule
        WHERE owner IS NULL OR owner {among :owners}
        UNION ALL
        SELECT MIN(next_tick_at) FROM {schema}.schedule
        WHERE next_tick_at > 0 AND (owner IS NULL OR owner {among :owners})
    ) ticks
), hints, oldest_code, (
    SELECT COUNT(*) FROM {schema}.queue
    WHERE name {among :queues} AND max_running_per_key = 0
), (
    SELECT expires_at FROM {schema}.job {with committed} WHERE {may_expire}
    ORDER BY expires_at {limit 1}
)
FROM {schema}.installation

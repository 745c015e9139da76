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

-- name: remove_unseen
DELETE FROM {schema}.worker WHERE seen_at < :since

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

-- name: next_group
SELECT error_group FROM {schema}.history {with committed}
WHERE {has_failed} AND error_group > :after ORDER BY error_group {limit 1}

-- name: next_kind
SELECT kind FROM {schema}.history {with committed}
WHERE {has_failed} AND error_group = :error_group AND kind > :after ORDER BY kind {limit 1}

-- name: count
{each}
SELECT COUNT(*) FROM (
    SELECT 1 AS one FROM {schema}.history {with committed}
    WHERE {has_failed} AND error_group = :error_group AND kind = :kind
      AND finished_at >= :since AND finished_at < :until
    ORDER BY finished_at {limit :count}
) entries

-- name: seen
{each}
SELECT (
    SELECT finished_at FROM {schema}.history {with committed}
    WHERE {has_failed} AND error_group = :error_group AND kind = :kind AND finished_at >= :since
    ORDER BY finished_at {limit 1}
), (
    SELECT finished_at FROM {schema}.history {with committed}
    WHERE {has_failed} AND error_group = :error_group AND kind = :kind AND finished_at < :until
    ORDER BY finished_at DESC {limit 1}
)

-- name: latest
{each}
SELECT error_group, kind, queue, MAX(finished_at), MAX(id) FROM (
    SELECT error_group, kind, queue, finished_at, id FROM {schema}.history {with committed}
    WHERE {has_failed} AND error_group = :error_group AND kind = :kind
      AND finished_at >= :since AND finished_at < :until
    ORDER BY finished_at DESC {limit :count}
) latest GROUP BY error_group, kind, queue

-- name: jobs
SELECT error_group, kind, queue, finished_at, id,
    CASE WHEN error_group IS NULL THEN {start_of error} END
FROM {schema}.history {with seek} WHERE id {in :ids}

-- name: errors
SELECT id, {start_of error} FROM {schema}.history {with seek} WHERE id {in :ids}

-- name: lock_errors
SELECT id, {start_of error} FROM {schema}.history {with skip} WHERE id {in :ids} {for touch}

-- name: set_group
UPDATE {schema}.history SET error_group = :error_group {each} WHERE id BETWEEN :id AND :id

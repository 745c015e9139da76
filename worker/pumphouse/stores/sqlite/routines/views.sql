-- SQLite cannot replace a view. Users' own views refer to these by name, so they survive the DROP.

-- name: drop_jobs
DROP VIEW IF EXISTS {schema}.jobs;

-- name: drop_live_job
DROP VIEW IF EXISTS {schema}.live_job;

-- name: live_job
CREATE VIEW {schema}.live_job AS {shared_query live_job};

-- name: jobs
CREATE VIEW {schema}.jobs AS
SELECT id, kind, queue, status AS state, attempt, args, result, error,
    -precedence AS priority, max_attempts, worker, idempotency_key, coalesce_key, ordering_key,
    concurrency_key,
    strftime('%Y-%m-%d %H:%M:%f', created_at / 1e6, 'unixepoch') AS created_at,
    strftime('%Y-%m-%d %H:%M:%f', NULLIF(run_at, {never}) / 1e6, 'unixepoch') AS run_at,
    strftime('%Y-%m-%d %H:%M:%f', started_at / 1e6, 'unixepoch') AS started_at,
    strftime('%Y-%m-%d %H:%M:%f', finished_at / 1e6, 'unixepoch') AS finished_at
FROM (
    SELECT status, id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        NULL AS result,
        CASE WHEN state = {running} THEN claimed_at END AS started_at, NULL AS finished_at
    FROM {schema}.live_job
    UNION ALL
    {shared_query ended_jobs}
) retained;

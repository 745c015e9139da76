-- name: live_job
CREATE OR REPLACE VIEW {schema}.live_job AS {shared_query live_job};

-- name: jobs
-- Each state has its own branch, so that a filter on state reads only the branches that it names.
-- Only jobs stored as blocked go through `live_job`, whose estimated cost for a whole backlog would
-- have the query JIT-compiled. Users' views depend on this one, so add columns only at the end.
CREATE OR REPLACE VIEW {schema}.jobs AS
SELECT id, kind, queue, status AS state, attempt, args::json, result::json, error,
    -precedence AS priority, max_attempts, worker, idempotency_key, coalesce_key, ordering_key,
    concurrency_key,
    to_timestamp(created_at / 1e6::float8) AS created_at,
    to_timestamp(NULLIF(run_at, {never}) / 1e6::float8) AS run_at,
    to_timestamp(started_at / 1e6::float8) AS started_at,
    to_timestamp(finished_at / 1e6::float8) AS finished_at
FROM (
    SELECT status, id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        NULL::text AS result, NULL::bigint AS started_at, NULL::bigint AS finished_at
    FROM {schema}.live_job WHERE state >= {blocked}
    UNION ALL
    SELECT 'pending', id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        NULL, NULL AS started_at, NULL AS finished_at
    FROM {schema}.job WHERE state IN ({ready}, {scheduled})
    UNION ALL
    SELECT 'running', id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        NULL, claimed_at, NULL AS finished_at
    FROM {schema}.job WHERE state = {running}
    UNION ALL
    {shared_query ended_jobs}
) retained;

-- name: hinting
-- Has a row while hints may be sent. A full notification queue would fail the commit, and the job
-- matters more than its hint. Every enqueue reads this view, so a migration replaces it last.
CREATE OR REPLACE VIEW {schema}.hinting AS
SELECT FROM {schema}.installation
WHERE hints = 1 AND pg_notification_queue_usage() < {max.notify_queue_usage};

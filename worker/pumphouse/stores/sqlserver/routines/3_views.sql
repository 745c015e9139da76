-- name: moment
-- Turns a stored time into a datetime, in three steps because DATEADD takes only a 32-bit number.
{create} FUNCTION {schema}.moment(@microseconds bigint) RETURNS datetime2(6) AS
BEGIN
    RETURN DATEADD(microsecond, CAST(@microseconds % 60000000 AS int), DATEADD(
        minute, CAST(@microseconds / 60000000 % 1440 AS int), DATEADD(
            day, CAST(@microseconds / 60000000 / 1440 AS int), CAST('19700101' AS datetime2(6))
        )
    ));
END;

-- name: live_job
{create} VIEW {schema}.live_job AS {shared_query live_job};

-- name: jobs
-- Times are UTC.
{create} VIEW {schema}.jobs AS
SELECT id, kind, queue, status AS state, attempt, args, result, error, -precedence AS priority,
    max_attempts, worker, idempotency_key, coalesce_key, ordering_key, concurrency_key,
    {schema}.moment(created_at) AS created_at,
    {schema}.moment(NULLIF(run_at, {never})) AS run_at,
    {schema}.moment(started_at) AS started_at, {schema}.moment(finished_at) AS finished_at
FROM (
    SELECT status, id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        CAST(NULL AS nvarchar(max)) AS result,
        CASE WHEN state = {running} THEN claimed_at END AS started_at,
        CAST(NULL AS bigint) AS finished_at
    FROM {schema}.live_job
    UNION ALL
    {shared_query ended_jobs}
) retained;

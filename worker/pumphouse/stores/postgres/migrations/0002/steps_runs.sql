-- name: job_previous_run
-- The traceparent of the last traced run of a job with steps, to which its next run links.
ALTER TABLE {schema}.job ADD previous_run text;

-- name: job_must_suspend
-- Any outcome of the run with this token suspends the job. engine/remote_waits.py says why.
ALTER TABLE {schema}.job ADD must_suspend bigint;

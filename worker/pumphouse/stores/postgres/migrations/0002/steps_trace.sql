-- name: job_previous_run
-- The traceparent of the last traced run of a job with steps, to which its next run links.
ALTER TABLE {schema}.job ADD previous_run text;

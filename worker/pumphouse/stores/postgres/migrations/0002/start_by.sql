-- name: job_never_expires
-- This is 1 once the job has started, or has been retried by hand. `attempt` cannot say so, since a
-- snooze gives its attempt back.
ALTER TABLE {schema}.job ADD never_expires smallint;

-- name: job_expiring
CREATE INDEX job_expiring ON {schema}.job (expires_at) WHERE {may_expire};

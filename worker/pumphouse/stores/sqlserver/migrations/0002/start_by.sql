-- name: job_never_expires
-- PostgreSQL's migration explains it.
ALTER TABLE {schema}.job ADD never_expires smallint NULL;

-- name: job_expiring
CREATE INDEX job_expiring ON {schema}.job (expires_at) INCLUDE (attempt, never_expires)
WHERE {may_expire} {row_locks};

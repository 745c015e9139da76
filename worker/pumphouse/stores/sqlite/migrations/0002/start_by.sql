-- name: job_never_expires
-- PostgreSQL's migration explains it.
ALTER TABLE {schema}.job ADD never_expires integer;

-- name: job_expiring
CREATE INDEX {schema}.job_expiring ON {schema}.job (expires_at) WHERE {may_expire};

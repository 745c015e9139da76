-- PostgreSQL's migration explains these.

-- name: queue_rate_per_key
ALTER TABLE {schema}.queue ADD rate_per_key text;

-- name: queue_key_interval
ALTER TABLE {schema}.queue ADD key_interval integer;

-- name: queue_key_cap
ALTER TABLE {schema}.queue ADD key_cap integer;

-- name: key_permit
CREATE TABLE {schema}.key_permit (
    queue text,
    concurrency_key text,
    next_permit integer NOT NULL,
    due_at integer NOT NULL,
    job_ids text NOT NULL,
    PRIMARY KEY (concurrency_key, queue)
) WITHOUT ROWID;

-- name: key_permit_due
CREATE INDEX {schema}.key_permit_due ON {schema}.key_permit (queue, due_at) WHERE due_at > 0;

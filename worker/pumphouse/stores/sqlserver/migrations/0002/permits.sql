-- PostgreSQL's migration explains these.

-- name: queue_rate_per_key
ALTER TABLE {schema}.queue ADD rate_per_key nvarchar(100) NULL;
ALTER TABLE {schema}.queue ADD key_interval bigint NULL;
ALTER TABLE {schema}.queue ADD key_cap int NULL;

-- name: key_permit
CREATE TABLE {schema}.key_permit (
    queue {name_type} NOT NULL,
    concurrency_key {key_type} NOT NULL,
    next_permit bigint NOT NULL,
    due_at bigint NOT NULL,
    job_ids nvarchar(max) NOT NULL,
    PRIMARY KEY NONCLUSTERED (concurrency_key, queue) {row_locks}
);

-- name: key_permit_due
CREATE CLUSTERED INDEX key_permit_due ON {schema}.key_permit (queue, due_at) {row_locks};
ALTER TABLE {schema}.key_permit SET (LOCK_ESCALATION = DISABLE);

-- PostgreSQL's migration explains these.

-- name: job_steps
ALTER TABLE {schema}.job ADD stepped int NULL;
ALTER TABLE {schema}.job ADD suspended_by bigint NULL;

-- name: step
-- The primary key is too wide for a clustered index.
CREATE TABLE {schema}.step (
    job_id bigint NOT NULL,
    kind smallint NOT NULL,
    name {key_type} NOT NULL,
    number int NOT NULL,
    started_at bigint NULL,
    ended_at bigint NULL,
    due_at bigint NULL,
    token bigint NULL,
    child_id bigint NULL,
    children_left int NULL,
    size bigint NOT NULL,
    result nvarchar(max) NULL,
    PRIMARY KEY NONCLUSTERED (job_id, kind, name, number) {row_locks}
);
CREATE CLUSTERED INDEX step_of_job ON {schema}.step (job_id, kind, number) {row_locks};
CREATE INDEX step_of_child ON {schema}.step (child_id) WHERE child_id IS NOT NULL {row_locks};
ALTER TABLE {schema}.step SET (LOCK_ESCALATION = DISABLE);

-- name: job_steps
-- `stepped` is set once the job has recorded a step, which tells its next run to read them.
-- `suspended_by` is the token of the run that suspended it, until another is settled.
ALTER TABLE {schema}.job ADD stepped integer, ADD suspended_by bigint;

-- name: step
-- Holds each job's steps, sleeps, signals and children. engine/steps.py explains it.
CREATE TABLE {schema}.step (
    job_id bigint,
    kind smallint, -- model/step_records.py numbers the kinds.
    name text COLLATE "C",
    number integer, -- This is a child's position, from 1. Any other row has 0.
    started_at bigint, -- This is NULL for a signal until its job waits for it.
    ended_at bigint,
    due_at bigint,
    token bigint, -- The run with this token found that the wait had not ended.
    child_id bigint,
    children_left integer,
    size bigint NOT NULL, -- This counts the bytes of the result, or of the children's records.
    result text,
    PRIMARY KEY (job_id, kind, name, number)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- name: step_of_child
CREATE INDEX step_of_child ON {schema}.step (child_id) WHERE child_id IS NOT NULL;

-- name: step_compression
DO $$ BEGIN
    ALTER TABLE {schema}.step ALTER result SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL; -- The server was built without lz4.
END $$;

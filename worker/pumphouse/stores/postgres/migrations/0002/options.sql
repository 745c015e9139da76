-- name: job_options
-- `tags` is a JSON object.
ALTER TABLE {schema}.job ADD tags text, ADD on_failure text COLLATE "C",
ADD on_parent_failure text, ADD expires_at bigint, ADD scheduled_for bigint;

-- name: history_options
ALTER TABLE {schema}.history ADD tags text, ADD on_failure text COLLATE "C",
ADD on_parent_failure text, ADD expires_at bigint, ADD scheduled_for bigint;

-- name: tag
-- Holds each tag of each retained job again, so that a search for one is a look-up.
CREATE TABLE {schema}.tag (
    name text COLLATE "C",
    value text COLLATE "C",
    job_id bigint,
    PRIMARY KEY (name, value, job_id)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- name: tag_of_job
CREATE INDEX tag_of_job ON {schema}.tag (job_id);

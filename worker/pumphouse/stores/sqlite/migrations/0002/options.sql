-- name: job_tags
ALTER TABLE {schema}.job ADD tags text;

-- name: job_on_failure
ALTER TABLE {schema}.job ADD on_failure text;

-- name: job_on_parent_failure
ALTER TABLE {schema}.job ADD on_parent_failure text;

-- name: job_expires_at
ALTER TABLE {schema}.job ADD expires_at integer;

-- name: job_scheduled_for
ALTER TABLE {schema}.job ADD scheduled_for integer;

-- name: history_tags
ALTER TABLE {schema}.history ADD tags text;

-- name: history_on_failure
ALTER TABLE {schema}.history ADD on_failure text;

-- name: history_on_parent_failure
ALTER TABLE {schema}.history ADD on_parent_failure text;

-- name: history_expires_at
ALTER TABLE {schema}.history ADD expires_at integer;

-- name: history_scheduled_for
ALTER TABLE {schema}.history ADD scheduled_for integer;

-- name: tag
CREATE TABLE {schema}.tag (
    name text,
    value text,
    job_id integer,
    PRIMARY KEY (name, value, job_id)
) WITHOUT ROWID;

-- name: tag_of_job
CREATE INDEX {schema}.tag_of_job ON {schema}.tag (job_id);

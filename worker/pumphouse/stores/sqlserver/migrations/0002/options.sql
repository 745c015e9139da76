-- name: job_options
ALTER TABLE {schema}.job ADD tags nvarchar(max) NULL;
ALTER TABLE {schema}.job ADD on_failure {name_type} NULL;
ALTER TABLE {schema}.job ADD on_parent_failure {name_type} NULL;
ALTER TABLE {schema}.job ADD expires_at bigint NULL;
ALTER TABLE {schema}.job ADD scheduled_for bigint NULL;

-- name: history_options
ALTER TABLE {schema}.history ADD tags nvarchar(max) NULL;
ALTER TABLE {schema}.history ADD on_failure {name_type} NULL;
ALTER TABLE {schema}.history ADD on_parent_failure {name_type} NULL;
ALTER TABLE {schema}.history ADD expires_at bigint NULL;
ALTER TABLE {schema}.history ADD scheduled_for bigint NULL;

-- name: tag
-- The primary key is too wide for a clustered index.
CREATE TABLE {schema}.tag (
    name {name_type} NOT NULL,
    value {key_type} NOT NULL,
    job_id bigint NOT NULL,
    PRIMARY KEY NONCLUSTERED (name, value, job_id) {row_locks}
);
CREATE CLUSTERED INDEX tag_of_job ON {schema}.tag (job_id) {row_locks};
ALTER TABLE {schema}.tag SET (LOCK_ESCALATION = DISABLE);

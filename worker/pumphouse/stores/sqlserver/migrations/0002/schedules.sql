-- name: schedule_next_tick_at
ALTER TABLE {schema}.schedule ADD next_tick_at bigint NULL;

-- name: schedule_tick_due
CREATE INDEX schedule_tick_due ON {schema}.schedule (next_tick_at) {row_locks};

-- name: tick
CREATE TABLE {schema}.tick (
    schedule {name_type} NOT NULL,
    number bigint NOT NULL,
    tick_at bigint NOT NULL,
    job_id bigint NULL,
    last_state smallint NULL,
    skipped nvarchar(16) NULL,
    ticks bigint NOT NULL,
    run_by nvarchar(max) NULL,
    PRIMARY KEY (schedule, number) {row_locks}
);
CREATE INDEX tick_of_job ON {schema}.tick (job_id) {row_locks};
ALTER TABLE {schema}.tick SET (LOCK_ESCALATION = DISABLE);

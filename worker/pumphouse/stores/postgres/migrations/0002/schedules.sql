-- name: schedule_next_tick_at
-- This stands in for `next_run_at` in a schedule that release 0.1.0 must not fire.
ALTER TABLE {schema}.schedule ADD next_tick_at bigint;

-- name: schedule_tick_due
CREATE INDEX schedule_tick_due ON {schema}.schedule (next_tick_at);

-- name: tick
-- Holds each schedule's latest jobs and skips.
CREATE TABLE {schema}.tick (
    schedule text COLLATE "C",
    number bigint,
    tick_at bigint NOT NULL,
    job_id bigint,
    last_state smallint, -- This is set when the job is deleted or pruned.
    skipped text,
    ticks bigint NOT NULL,
    run_by text,
    PRIMARY KEY (schedule, number)
);

-- name: tick_of_job
CREATE INDEX tick_of_job ON {schema}.tick (job_id);

-- name: schedule_next_tick_at
ALTER TABLE {schema}.schedule ADD next_tick_at integer;

-- name: schedule_tick_due
CREATE INDEX {schema}.schedule_tick_due ON {schema}.schedule (next_tick_at);

-- name: tick
CREATE TABLE {schema}.tick (
    schedule text,
    number integer,
    tick_at integer NOT NULL,
    job_id integer,
    last_state integer,
    skipped text,
    ticks integer NOT NULL,
    run_by text,
    PRIMARY KEY (schedule, number)
);

-- name: tick_of_job
CREATE INDEX {schema}.tick_of_job ON {schema}.tick (job_id);

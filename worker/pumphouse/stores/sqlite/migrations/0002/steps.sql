-- PostgreSQL's migration explains these.

-- name: job_stepped
ALTER TABLE {schema}.job ADD stepped integer;

-- name: job_suspended_by
ALTER TABLE {schema}.job ADD suspended_by integer;

-- name: step
CREATE TABLE {schema}.step (
    job_id integer NOT NULL,
    kind integer NOT NULL,
    name text NOT NULL,
    number integer NOT NULL,
    started_at integer,
    ended_at integer,
    due_at integer,
    token integer,
    child_id integer,
    children_left integer,
    size integer NOT NULL,
    result text,
    PRIMARY KEY (job_id, kind, name, number)
);

-- name: step_of_child
CREATE INDEX {schema}.step_of_child ON {schema}.step (child_id) WHERE child_id IS NOT NULL;

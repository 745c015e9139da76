-- name: action
CREATE TABLE {schema}.action (
    id integer PRIMARY KEY,
    made_at integer NOT NULL,
    stage integer NOT NULL,
    body text NOT NULL
);

-- name: action_by_time
CREATE INDEX {schema}.action_by_time ON {schema}.action (made_at);

-- name: action_part
CREATE TABLE {schema}.action_part (
    made_at integer,
    action_id integer,
    number integer,
    body text NOT NULL,
    PRIMARY KEY (made_at, action_id, number)
);

-- name: job_action
CREATE TABLE {schema}.job_action (
    job_id integer,
    action_id integer,
    made_at integer NOT NULL,
    other_job_id integer,
    verb text NOT NULL,
    actor text NOT NULL,
    PRIMARY KEY (job_id, action_id)
) WITHOUT ROWID;

-- name: past_worker
CREATE TABLE {schema}.past_worker (
    name text PRIMARY KEY,
    seen_at integer NOT NULL,
    has_left integer NOT NULL,
    report text NOT NULL
);

-- name: past_worker_by_time
CREATE INDEX {schema}.past_worker_by_time ON {schema}.past_worker (has_left, seen_at);

-- name: lost_lease
CREATE TABLE {schema}.lost_lease (
    worker text,
    job_id integer,
    token integer,
    lost_at integer NOT NULL,
    PRIMARY KEY (worker, job_id, token)
);

-- name: lost_lease_by_time
CREATE INDEX {schema}.lost_lease_by_time ON {schema}.lost_lease (lost_at);

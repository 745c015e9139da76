-- name: action
-- Records what people did from the dashboard. model/actions.py numbers the stages.
CREATE TABLE {schema}.action (
    id bigint PRIMARY KEY,
    made_at bigint NOT NULL,
    stage smallint NOT NULL,
    body text NOT NULL
);

-- name: action_by_time
CREATE INDEX action_by_time ON {schema}.action (made_at);

-- name: action_part
-- Lists the jobs that an action has yet to change, a thousand to a row.
CREATE TABLE {schema}.action_part (
    made_at bigint,
    action_id bigint,
    number integer,
    body text NOT NULL,
    PRIMARY KEY (made_at, action_id, number)
);

-- name: job_action
CREATE TABLE {schema}.job_action (
    job_id bigint,
    action_id bigint,
    made_at bigint NOT NULL,
    other_job_id bigint, -- This is the copy, or the job that was copied.
    verb text NOT NULL,
    actor text NOT NULL,
    PRIMARY KEY (job_id, action_id)
);

-- name: past_worker
-- A worker's row moves here when it leaves, or some minutes after its last report.
CREATE TABLE {schema}.past_worker (
    name text COLLATE "C" PRIMARY KEY,
    seen_at bigint NOT NULL,
    has_left smallint NOT NULL,
    report text NOT NULL
);

-- name: past_worker_by_time
CREATE INDEX past_worker_by_time ON {schema}.past_worker (has_left, seen_at);

-- name: lost_lease
-- Lists the jobs that were taken back from each worker.
CREATE TABLE {schema}.lost_lease (
    worker text COLLATE "C",
    job_id bigint,
    token bigint,
    lost_at bigint NOT NULL,
    PRIMARY KEY (worker, job_id, token)
);

-- name: lost_lease_by_time
CREATE INDEX lost_lease_by_time ON {schema}.lost_lease (lost_at);

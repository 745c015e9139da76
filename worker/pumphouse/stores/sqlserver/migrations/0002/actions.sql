-- name: action
CREATE TABLE {schema}.action (
    id bigint PRIMARY KEY {row_locks},
    made_at bigint NOT NULL,
    stage smallint NOT NULL,
    body nvarchar(max) NOT NULL
);

-- name: action_by_time
CREATE INDEX action_by_time ON {schema}.action (made_at) {row_locks};

-- name: action_part
CREATE TABLE {schema}.action_part (
    made_at bigint NOT NULL,
    action_id bigint NOT NULL,
    number int NOT NULL,
    body nvarchar(max) NOT NULL,
    PRIMARY KEY (made_at, action_id, number) {row_locks}
);

-- name: job_action
CREATE TABLE {schema}.job_action (
    job_id bigint NOT NULL,
    action_id bigint NOT NULL,
    made_at bigint NOT NULL,
    other_job_id bigint NULL,
    verb nvarchar(max) NOT NULL,
    actor nvarchar(max) NOT NULL,
    PRIMARY KEY (job_id, action_id) {row_locks}
);

-- name: past_worker
CREATE TABLE {schema}.past_worker (
    name {key_type} PRIMARY KEY NONCLUSTERED,
    seen_at bigint NOT NULL,
    has_left smallint NOT NULL,
    report nvarchar(max) NOT NULL
);

-- name: past_worker_by_time
CREATE INDEX past_worker_by_time ON {schema}.past_worker (has_left, seen_at) {row_locks};

-- name: lost_lease
CREATE TABLE {schema}.lost_lease (
    worker {key_type} NOT NULL,
    job_id bigint NOT NULL,
    token bigint NOT NULL,
    lost_at bigint NOT NULL,
    PRIMARY KEY NONCLUSTERED (worker, job_id, token)
);

-- name: lost_lease_by_time
CREATE INDEX lost_lease_by_time ON {schema}.lost_lease (lost_at) {row_locks};

-- name: no_table_locks_for_actions
ALTER TABLE {schema}.job_action SET (LOCK_ESCALATION = DISABLE);

BEGIN TRANSACTION;
CREATE TABLE pumphouse_attempt (
    id integer PRIMARY KEY,
    job_id integer NOT NULL,
    run_at integer NOT NULL,
    claimed_at integer NOT NULL,
    started_at integer,
    finished_at integer NOT NULL,
    number integer NOT NULL,
    wake_source integer,
    wait_cause integer,
    outcome text NOT NULL,
    worker text,
    error text
);
INSERT INTO "pumphouse_attempt" VALUES(1,2,1735732799990041,1735732799991489,1735732799990041,1735732799992848,1,1,0,'fatal','by hand','broken');
INSERT INTO "pumphouse_attempt" VALUES(2,3,1735732799989447,1735732799991489,1735732799989447,1735732799993512,1,1,0,'error','by hand','try again');
CREATE TABLE pumphouse_chore (
    name text PRIMARY KEY,
    worker text NOT NULL,
    held_until integer NOT NULL
);
CREATE TABLE pumphouse_declaration (
    owner text PRIMARY KEY,
    digest text NOT NULL,
    seen_at integer NOT NULL
);
CREATE TABLE pumphouse_dependency (
    parent_id integer,
    child_id integer,
    outcome integer NOT NULL,
    queue text NOT NULL,
    PRIMARY KEY (parent_id, child_id)
);
INSERT INTO "pumphouse_dependency" VALUES(1,8,5,'default');
INSERT INTO "pumphouse_dependency" VALUES(4,8,1,'default');
CREATE TABLE pumphouse_history (
    id integer PRIMARY KEY,
    run_at integer NOT NULL,
    created_at integer NOT NULL,
    finished_at integer NOT NULL,
    claimed_at integer,
    started_at integer,
    precedence integer NOT NULL,
    attempt integer NOT NULL,
    state integer NOT NULL,
    after_any_outcome integer NOT NULL,
    wake_source integer,
    wait_cause integer,
    queue text NOT NULL,
    kind text NOT NULL,
    worker text,
    result text,
    max_attempts integer,
    timeout integer,
    retry_delay integer,
    traceparent text,
    idempotency_key text,
    coalesce_key text,
    ordering_key text,
    concurrency_key text,
    error text,
    progress text,
    args text NOT NULL
);
INSERT INTO "pumphouse_history" VALUES(1,1735732799988552,1735732799988552,1735732799991965,1735732799991489,1735732799988552,0,1,5,0,1,0,'default','echo','by hand','{"text":"naïve 🚰 ''quoted'' \\","exact":9007199254740993}',NULL,NULL,NULL,NULL,'once',NULL,NULL,NULL,NULL,NULL,'"succeeded"');
INSERT INTO "pumphouse_history" VALUES(2,1735732799990041,1735732799989057,1735732799992848,1735732799991489,1735732799990041,0,1,6,0,1,0,'default','echo','by hand',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'stuck',NULL,'broken',NULL,'"failed"');
INSERT INTO "pumphouse_history" VALUES(5,1735732799993904,1735732799993904,1735732799994170,NULL,NULL,0,0,7,0,NULL,NULL,'default','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"cancelled"');
CREATE TABLE pumphouse_inbox (
    kind text,
    idempotency_key text,
    job_id integer NOT NULL,
    expires_at integer,
    PRIMARY KEY (kind, idempotency_key)
);
INSERT INTO "pumphouse_inbox" VALUES('echo','once',1,NULL);
CREATE TABLE pumphouse_installation (
    id integer PRIMARY KEY,
    version integer NOT NULL,
    oldest_code integer NOT NULL,
    hints integer NOT NULL,
    last_job_id integer NOT NULL
);
INSERT INTO "pumphouse_installation" VALUES(1,1,1,1,13);
CREATE TABLE pumphouse_job (
    id integer PRIMARY KEY,
    run_at integer NOT NULL,
    created_at integer NOT NULL,
    precedence integer NOT NULL,
    state integer NOT NULL,
    watched integer NOT NULL DEFAULT 0,
    attempt integer NOT NULL DEFAULT 0,
    linked integer NOT NULL DEFAULT 0,
    after_any_outcome integer NOT NULL DEFAULT 0,
    queue text NOT NULL,
    kind text NOT NULL,
    token integer,
    lease_until integer,
    claimed_at integer,
    wake_source integer,
    worker text,
    max_attempts integer,
    timeout integer,
    retry_delay integer,
    traceparent text,
    idempotency_key text,
    coalesce_key text,
    ordering_key text,
    concurrency_key text,
    leases_lost integer,
    cancel_requested integer,
    committed integer,
    unserved integer,
    error text,
    progress text,
    args text NOT NULL
);
INSERT INTO "pumphouse_job" VALUES(3,1735732800803642,1735732799989447,0,2,0,1,0,0,'default','echo',NULL,NULL,1735732799991489,1,'by hand',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,'try again',NULL,'"retried"');
INSERT INTO "pumphouse_job" VALUES(4,1735732799990041,1735732799989730,0,1,2,1,0,0,'default','echo',2905055192948577572,1735732829991489,1735732799991489,1,'by hand',NULL,NULL,NULL,NULL,NULL,NULL,'busy',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"running"');
INSERT INTO "pumphouse_job" VALUES(6,1735732799994764,1735732799994764,0,3,0,0,0,0,'default','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'stuck',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"behind the failed"');
INSERT INTO "pumphouse_job" VALUES(7,1735732799995068,1735732799995068,0,3,0,0,0,0,'default','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'busy',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"behind the running"');
INSERT INTO "pumphouse_job" VALUES(8,1735732799995669,1735732799995669,0,3,0,0,0,0,'default','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"child"');
INSERT INTO "pumphouse_job" VALUES(9,1735732799996150,1735732799996150,-5,0,0,0,0,0,'default','echo',NULL,NULL,NULL,NULL,NULL,3,600000000,NULL,NULL,NULL,'refresh',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"coalescing"');
INSERT INTO "pumphouse_job" VALUES(10,2681812799996502,1735732799996502,0,2,0,0,0,0,'default','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"delayed"');
INSERT INTO "pumphouse_job" VALUES(11,1735732799996785,1735732799996785,0,0,0,0,0,0,'paused','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"paused"');
INSERT INTO "pumphouse_job" VALUES(12,1735732799998057,1735732799997056,0,0,0,0,0,0,'limited','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'tenant',NULL,NULL,NULL,NULL,NULL,NULL,'"within the cap"');
INSERT INTO "pumphouse_job" VALUES(13,1735732799997399,1735732799997399,0,4,0,0,0,0,'limited','echo',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'tenant',NULL,NULL,NULL,NULL,NULL,NULL,'"over the cap"');
CREATE TABLE pumphouse_queue (
    name text PRIMARY KEY,
    paused integer NOT NULL DEFAULT 0,
    max_running integer,
    max_running_per_key integer,
    rate text,
    permit_interval integer,
    burst integer,
    next_permit integer NOT NULL DEFAULT 0,
    ordering_on_failure text,
    retain integer,
    retain_failed integer,
    owner text
);
INSERT INTO "pumphouse_queue" VALUES('default',0,NULL,NULL,NULL,NULL,NULL,0,NULL,946080000000000,NULL,NULL);
INSERT INTO "pumphouse_queue" VALUES('limited',0,2,1,'100/s',10000,5,0,NULL,NULL,NULL,NULL);
INSERT INTO "pumphouse_queue" VALUES('paused',1,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL);
CREATE TABLE pumphouse_review (
    id integer PRIMARY KEY,
    queue text NOT NULL,
    job_id integer,
    parent_id integer,
    ordering_key text,
    concurrency_key text
);
CREATE TABLE pumphouse_schedule (
    name text PRIMARY KEY,
    queue text NOT NULL,
    definition text NOT NULL,
    owner text,
    next_run_at integer,
    last_run_at integer,
    last_job_id integer,
    error text
);
INSERT INTO "pumphouse_schedule" VALUES('nightly','default','{"name":"nightly","cron":"0 3 * * *","kind":"echo","args":"tick","timezone":"Europe/Berlin","queue":"default","priority":0,"max_attempts":null,"timeout":null,"catch_up":"one","overlap":"allow"}',NULL,1735780822668342,NULL,NULL,NULL);
CREATE TABLE pumphouse_turn (
    queue text,
    ordering_key text,
    job_id integer NOT NULL UNIQUE,
    PRIMARY KEY (queue, ordering_key)
);
INSERT INTO "pumphouse_turn" VALUES('default','stuck',2);
INSERT INTO "pumphouse_turn" VALUES('default','busy',4);
CREATE TABLE pumphouse_worker (
    name text PRIMARY KEY,
    seen_at integer NOT NULL,
    report text NOT NULL
);
CREATE INDEX pumphouse_job_ready ON pumphouse_job (queue, precedence, run_at, id) WHERE state = 0;
CREATE INDEX pumphouse_job_running ON pumphouse_job (queue) WHERE state = 1;
CREATE INDEX pumphouse_job_waiting ON pumphouse_job (state, queue, run_at)
WHERE state = 2 OR state = 3 OR state = 4;
CREATE INDEX pumphouse_job_ordered ON pumphouse_job (queue, ordering_key, id) WHERE ordering_key IS NOT NULL;
CREATE INDEX pumphouse_job_capped ON pumphouse_job (queue, concurrency_key, state, precedence, id)
WHERE concurrency_key IS NOT NULL;
CREATE UNIQUE INDEX pumphouse_job_coalescing ON pumphouse_job (kind, coalesce_key)
WHERE coalesce_key IS NOT NULL AND claimed_at IS NULL;
CREATE INDEX pumphouse_history_ended ON pumphouse_history (state, queue, finished_at);
CREATE INDEX pumphouse_attempt_of_job ON pumphouse_attempt (job_id);
CREATE INDEX pumphouse_inbox_of_job ON pumphouse_inbox (job_id);
CREATE INDEX pumphouse_inbox_expiring ON pumphouse_inbox (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX pumphouse_dependency_of_child ON pumphouse_dependency (child_id, outcome);
CREATE INDEX pumphouse_review_of_queue ON pumphouse_review (queue);
CREATE INDEX pumphouse_schedule_due ON pumphouse_schedule (next_run_at);
CREATE VIEW pumphouse_live_job AS
SELECT j.*, CASE
    WHEN j.state = 1 THEN 'running'
    WHEN j.state < 3 THEN 'pending'
    WHEN j.state = 4 THEN COALESCE((
        SELECT 'blocked' FROM pumphouse_queue q WHERE q.name = j.queue AND q.max_running_per_key > 0
    ), 'pending')
    WHEN (
        SELECT 1 FROM pumphouse_dependency d
        WHERE d.child_id = j.id AND d.outcome <> 5 AND NOT EXISTS (
            SELECT 1 FROM pumphouse_history p
            WHERE p.id = d.parent_id AND (p.state = 5 OR j.after_any_outcome = 1)
        ) LIMIT 1
    ) = 1 THEN 'blocked'
    WHEN j.ordering_key IS NOT NULL AND j.id <> COALESCE(
        (
            SELECT t.job_id FROM pumphouse_turn t
            WHERE t.queue = j.queue AND t.ordering_key = j.ordering_key
        ), (
            SELECT o.id FROM pumphouse_job o
            WHERE o.queue = j.queue AND o.ordering_key = j.ordering_key ORDER BY o.id LIMIT 1
        )
    ) THEN 'blocked'
    ELSE 'pending'
END AS status
FROM pumphouse_job j;
CREATE VIEW pumphouse_jobs AS
SELECT id, kind, queue, status AS state, attempt, args, result, error,
    -precedence AS priority, max_attempts, worker, idempotency_key, coalesce_key, ordering_key,
    concurrency_key,
    strftime('%Y-%m-%d %H:%M:%f', created_at / 1e6, 'unixepoch') AS created_at,
    strftime('%Y-%m-%d %H:%M:%f', run_at / 1e6, 'unixepoch') AS run_at,
    strftime('%Y-%m-%d %H:%M:%f', started_at / 1e6, 'unixepoch') AS started_at,
    strftime('%Y-%m-%d %H:%M:%f', finished_at / 1e6, 'unixepoch') AS finished_at
FROM (
    SELECT status, id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        NULL AS result,
        CASE WHEN state = 1 THEN claimed_at END AS started_at, NULL AS finished_at
    FROM pumphouse_live_job
    UNION ALL
    SELECT 'succeeded', id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        result, started_at, finished_at
    FROM pumphouse_history WHERE state = 5
    UNION ALL
    SELECT 'failed', id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        result, started_at, finished_at
    FROM pumphouse_history WHERE state = 6
    UNION ALL
    SELECT 'cancelled', id, kind, queue, attempt, args, error, precedence, max_attempts, worker,
        idempotency_key, coalesce_key, ordering_key, concurrency_key, created_at, run_at,
        result, started_at, finished_at
    FROM pumphouse_history WHERE state = 7
) retained;
COMMIT;

-- name: queue_rate_per_key
-- While a queue has a rate per key, `max_running_per_key` is 0 and the real cap is in `key_cap`.
-- Release 0.1.0 then gives no job a key's slot, so it cannot exceed a rate that it does not know.
ALTER TABLE {schema}.queue ADD rate_per_key text, ADD key_interval bigint, ADD key_cap integer;

-- name: key_permit
-- Has a row for each concurrency key that its rate holds back. engine/permits.py explains it.
CREATE TABLE {schema}.key_permit (
    queue text COLLATE "C",
    concurrency_key text COLLATE "C",
    next_permit bigint NOT NULL,
    due_at bigint NOT NULL, -- A batch of reviews must look at the key again at this time.
    job_ids text NOT NULL, -- This JSON array has the jobs that hold the permits from the next on.
    PRIMARY KEY (concurrency_key, queue)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- name: key_permit_due
-- The condition is always true. It keeps a search by key from walking this index.
CREATE INDEX key_permit_due ON {schema}.key_permit (queue, due_at) WHERE due_at > 0;

-- name: settings
SELECT name, paused, owner,
    {if :current} owners, rate_per_key, key_cap,
    {if :version_one} NULL, NULL, NULL,
    max_running, max_running_per_key, rate, burst, ordering_on_failure, retain, retain_failed
FROM {schema}.queue
{if :queue} WHERE name = :queue

-- name: add
INSERT INTO {schema}.queue (name) VALUES (:queue)

-- name: set_paused
UPDATE {schema}.queue SET paused = :paused WHERE name = :queue

-- name: set_limits
UPDATE {schema}.queue
SET max_running = :max_running, max_running_per_key = :max_running_per_key, rate = :rate,
    permit_interval = :permit_interval, burst = :burst, ordering_on_failure = :ordering_on_failure,
    retain = :retain, retain_failed = :retain_failed, owner = :owner, owners = :owners,
    rate_per_key = :rate_per_key, key_interval = :key_interval, key_cap = :key_cap
WHERE name = :queue

-- name: forget_permits
UPDATE {schema}.queue SET next_permit = 0 WHERE name = :queue

-- name: failed_holders
SELECT t.job_id FROM {schema}.turn t
WHERE t.queue = :queue AND (SELECT 1 FROM {schema}.history h WHERE h.id = t.job_id) = 1

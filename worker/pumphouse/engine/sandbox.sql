-- name: newest_id
SELECT MAX(id) FROM (
    SELECT MAX(id) AS id FROM {schema}.job UNION ALL SELECT MAX(id) FROM {schema}.history
) AS newest

-- name: queues_to_review
SELECT DISTINCT queue FROM {schema}.review

-- name: promote_rated
UPDATE {schema}.job SET state = {awaiting_key_slot}
WHERE state = {scheduled} AND run_at <= :now AND concurrency_key IS NOT NULL AND id > :after_id
    AND queue IN (SELECT name FROM {schema}.queue WHERE max_running_per_key = 0)

-- name: review_rated
INSERT INTO {schema}.review (queue, concurrency_key)
SELECT DISTINCT queue, concurrency_key FROM {schema}.job
WHERE state = {awaiting_key_slot} AND id > :after_id
    AND queue IN (SELECT name FROM {schema}.queue WHERE max_running_per_key = 0)

-- name: next_job
-- Due jobs go by priority, as in a real claim, and the others by time. Of the limits, only
-- `rate_per_key` applies, which a queue's max_running_per_key of 0 marks.
SELECT queue, precedence, run_at, id, kind, args, attempt + 1, max_attempts, timeout, traceparent, 0,
    {extras}
FROM {schema}.job
WHERE state IN ({ready}, {scheduled}, {awaiting_key_slot}) AND id > :after_id AND run_at < {never}
    AND queue NOT IN (SELECT name FROM {schema}.queue WHERE paused = 1)
    {if :queue} AND queue = :queue
    {if :kind} AND kind = :kind
    {if :only_due} AND run_at <= :now AND (state = {ready} OR concurrency_key IS NULL
    {if :only_due}     OR queue NOT IN (SELECT name FROM {schema}.queue WHERE max_running_per_key = 0))
ORDER BY CASE WHEN run_at > :now THEN run_at ELSE 0 END, precedence, run_at, id {limit 1}

-- name: first_expired
SELECT id FROM {schema}.job WHERE {may_expire} AND expires_at <= :until AND id > :after_id
    {if :queue} AND queue = :queue
ORDER BY expires_at, id {limit 1}

-- name: start
UPDATE {schema}.job
SET state = {running}, attempt = attempt + 1, token = :token, lease_until = :until,
    claimed_at = :now, worker = :worker, wake_source = :wake_source, stepped = stepped + 1,
    suspended_by = :token
WHERE id = :id

-- name: coming_times
SELECT MIN(run_at) FROM {schema}.job WHERE run_at > :now AND run_at < {never} AND id > :after_id
UNION ALL
SELECT MIN(expires_at) FROM {schema}.job WHERE {may_expire} AND expires_at > :now AND id > :after_id
UNION ALL
SELECT MIN(due_at) FROM {schema}.key_permit WHERE due_at > :now

-- name: move_jobs
UPDATE {schema}.job SET run_at = CASE WHEN run_at = {never} THEN run_at ELSE run_at - :length END,
    created_at = created_at - :length,
    claimed_at = claimed_at - :length, expires_at = expires_at - :length,
    handed_back_at = handed_back_at - :length
WHERE id > :after_id

-- name: move_history
UPDATE {schema}.history SET run_at = run_at - :length, created_at = created_at - :length,
    claimed_at = claimed_at - :length, expires_at = expires_at - :length,
    started_at = started_at - :length, finished_at = finished_at - :length
WHERE id > :after_id

-- name: move_attempts
UPDATE {schema}.attempt SET run_at = run_at - :length, claimed_at = claimed_at - :length,
    started_at = started_at - :length, finished_at = finished_at - :length
WHERE job_id > :after_id

-- name: move_steps
UPDATE {schema}.step SET started_at = started_at - :length, ended_at = ended_at - :length,
    due_at = due_at - :length
WHERE job_id > :after_id AND job_id <= :last_id

-- name: move_permits
-- A permit stays in the index of those that are due only while `due_at` is above zero.
UPDATE {schema}.key_permit SET next_permit = next_permit - :length,
    due_at = CASE WHEN due_at > :length THEN due_at - :length ELSE 1 END

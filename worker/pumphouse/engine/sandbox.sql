-- name: newest_id
SELECT MAX(id) FROM (
    SELECT MAX(id) AS id FROM {schema}.job UNION ALL SELECT MAX(id) FROM {schema}.history
) AS newest

-- name: queues_to_review
SELECT DISTINCT queue FROM {schema}.review

-- name: next_job
-- Due jobs go by priority, as in a real claim, and the others by time. Limits do not apply.
SELECT queue, precedence, run_at, id, kind, args, attempt + 1, max_attempts, timeout, traceparent, 0,
    {extras}
FROM {schema}.job
WHERE state IN ({ready}, {scheduled}, {awaiting_key_slot}) AND id > :after_id
    AND queue NOT IN (SELECT name FROM {schema}.queue WHERE paused = 1)
    {if :queue} AND queue = :queue
    {if :kind} AND kind = :kind
    {if :only_due} AND run_at <= :now
ORDER BY CASE WHEN run_at > :now THEN run_at ELSE 0 END, precedence, run_at, id {limit 1}

-- name: first_expired
SELECT id FROM {schema}.job WHERE {may_expire} AND expires_at <= :until AND id > :after_id
    {if :queue} AND queue = :queue
ORDER BY expires_at, id {limit 1}

-- name: start
UPDATE {schema}.job
SET state = {running}, attempt = attempt + 1, token = :token, lease_until = :until,
    claimed_at = :now, worker = :worker, wake_source = :wake_source
WHERE id = :id

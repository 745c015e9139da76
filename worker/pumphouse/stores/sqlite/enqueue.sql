-- name: take_ids
-- The ids in use are checked too, since a partial restore can leave the counter behind them.
UPDATE {schema}.installation SET last_job_id = :count + max(
    last_job_id, (SELECT ifnull(max(id), 0) FROM {schema}.job),
    (SELECT ifnull(max(id), 0) FROM {schema}.history)
)
RETURNING last_job_id

-- name: unknown_parent
SELECT value FROM json_each(:ids)
WHERE NOT EXISTS (SELECT 1 FROM {schema}.job j WHERE j.id = value)
  AND NOT EXISTS (SELECT 1 FROM {schema}.history h WHERE h.id = value)
LIMIT 1

-- name: first_of_key
SELECT job_id FROM {schema}.inbox WHERE kind = :kind AND idempotency_key = :idempotency_key

-- name: remember_key
INSERT INTO {schema}.inbox (kind, idempotency_key, job_id) VALUES (:kind, :idempotency_key, :job_id)

-- name: unstarted
SELECT id, queue, expires_at <= :now FROM {schema}.job
WHERE kind = :kind AND coalesce_key = :key AND claimed_at IS NULL

-- name: stop_absorbing
UPDATE {schema}.job SET claimed_at = :now WHERE id = :id

-- name: insert_jobs
INSERT INTO {schema}.job (
    id, run_at, created_at, precedence, state, linked, kind, args, traceparent, {options}
)
SELECT :first_id + key, :due, :now, -:priority, :state, :linked, :kind, value, :traceparent,
    {options :*}
FROM json_each(:all_args)

-- name: insert_tags
INSERT OR IGNORE INTO {schema}.tag (name, value, job_id)
SELECT t.key, t.value, j.value FROM json_each(:ids) j, json_each(:tags) t

-- name: replace
-- PostgreSQL's `replace_job` explains this.
UPDATE {schema}.job SET args = :args, tags = :tags, delay = :delay, expires_at = :expires_at,
    run_at = CASE WHEN :due > :now THEN :due ELSE min(run_at, :due) END,
    state = CASE WHEN :due > :now AND state <> {blocked} THEN {scheduled} ELSE state END
WHERE id = :id

-- name: forget_tags
DELETE FROM {schema}.tag WHERE job_id = :id

-- name: review_replaced
INSERT INTO {schema}.review (queue, ordering_key, concurrency_key, opened_at)
SELECT queue, ordering_key, concurrency_key, :now FROM {schema}.job
WHERE id = :id AND concurrency_key IS NOT NULL

-- name: insert_dependencies
INSERT OR IGNORE INTO {schema}.dependency (parent_id, child_id, outcome, queue)
SELECT value, :first_id, COALESCE(
    (SELECT h.state FROM {schema}.history h WHERE h.id = value AND h.state = {succeeded}),
    {dependency.new}
), :queue
FROM json_each(:parents)

-- name: review_job
INSERT INTO {schema}.review (queue, job_id, opened_at) VALUES (:queue, :first_id, :now)

-- name: review_keys
INSERT INTO {schema}.review (queue, ordering_key, concurrency_key, opened_at)
VALUES (:queue, :ordering_key, :concurrency_key, :now)

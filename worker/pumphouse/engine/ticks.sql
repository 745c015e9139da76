-- name: last
SELECT number, skipped FROM {schema}.tick {with seek} WHERE schedule = :name
ORDER BY schedule DESC, number DESC {limit 1}

-- name: add
INSERT INTO {schema}.tick (schedule, number, tick_at, job_id, skipped, ticks, run_by)
VALUES (:name, :number, :at, :job_id, :skipped, :count, :by)

-- name: skip_more
UPDATE {schema}.tick SET tick_at = :at, ticks = ticks + :count
{seek tick} WHERE schedule = :name AND number = :number

-- name: forget
DELETE FROM {schema}.tick {seek tick} WHERE schedule = :name
{if :up_to} AND number <= :up_to

-- name: keep_outcomes
UPDATE {schema}.tick SET last_state = (SELECT h.state FROM {schema}.history h WHERE h.id = job_id)
{seek tick} WHERE job_id {in :ids}

-- name: recent
-- `job` is read before `history`, so that even without a snapshot a job that ends is found.
SELECT schedule, tick_at, job_id, skipped, ticks, run_by, COALESCE(
    (SELECT j.state FROM {schema}.job j {with dirty_seek} WHERE j.id = t.job_id),
    (SELECT h.state FROM {schema}.history h {with dirty_seek} WHERE h.id = t.job_id)
), last_state
FROM {schema}.tick t WHERE schedule BETWEEN :first AND :last ORDER BY schedule, number

-- name: open
INSERT INTO {schema}.step (job_id, kind, name, number, started_at, ended_at, children_left, size)
VALUES (:id, {step.children}, :name, 0, :now, :ended_at, :count, 0)

-- name: link
-- `started_at` is NULL for a job that was there before, which a key has made a child.
INSERT INTO {schema}.step (job_id, kind, name, number, child_id, size, started_at)
{each} VALUES (:id, {step.child}, :name, :number, :child, 0, (
    SELECT created_at FROM {schema}.job WHERE id = :child AND created_at >= :now
))

-- name: lock_live
SELECT id, state FROM {schema}.job {with lock} WHERE id {in :ids} ORDER BY id {for lock}

-- name: watch
UPDATE {schema}.job SET watched = watched | {watched.by_parent} {seek job} WHERE id {in :ids}

-- name: wait
UPDATE {schema}.step SET token = CASE WHEN ended_at IS NULL THEN CAST(:token AS bigint) END
WHERE job_id = :id AND kind = {step.children} AND name = :name AND number = 0

-- name: lock_open
SELECT job_id, name FROM {schema}.step {with lock}
WHERE job_id = :id AND kind = {step.children} AND name = :name AND number = 0 AND ended_at IS NULL
{for lock}

-- name: records
SELECT result FROM {schema}.step {with seek}
WHERE job_id = :id AND kind = {step.child} AND name = :name ORDER BY number

-- name: ordering_keys
SELECT id, queue, ordering_key FROM {schema}.job {with dirty_seek} WHERE id {in :ids}

-- name: links
SELECT job_id, name, number, child_id, ended_at FROM {schema}.step {with dirty_seek}
WHERE child_id {in :ids} AND child_id IS NOT NULL

-- name: keep_record
UPDATE {schema}.step SET ended_at = :now, size = :size, result = :result
WHERE job_id = :id AND kind = {step.child} AND name = :name AND number = :number

-- name: size
SELECT size FROM {schema}.step
WHERE job_id = :id AND kind = {step.child} AND name = :name AND number = :number

-- name: forget_record
UPDATE {schema}.step SET ended_at = NULL, size = 0, result = NULL
WHERE job_id = :id AND kind = {step.child} AND name = :name AND number = :number

-- name: count
UPDATE {schema}.step SET children_left = children_left - :ended, size = size + :size,
    ended_at = CASE WHEN children_left = :ended THEN CAST(:now AS bigint) END
WHERE job_id = :id AND kind = {step.children} AND name = :name AND number = 0

-- name: unfinished
SELECT child_id FROM {schema}.step {with dirty_seek}
WHERE job_id {in :ids} AND {unindexed kind} = {step.child} AND ended_at IS NULL
    {if :own} AND started_at IS NOT NULL

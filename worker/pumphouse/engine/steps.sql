-- name: fence
-- The lock keeps the job from being settled, but not its lease from being renewed.
SELECT stepped FROM {schema}.job {with lock} WHERE id = :id AND token = :token {for share}

-- name: is_leased
SELECT 1 FROM {schema}.job {with dirty_seek} WHERE id = :id AND token = :token

-- name: lock_many
SELECT id, token, stepped FROM {schema}.job {with skip} WHERE id {in :ids} {for touch}

-- name: mark
-- SQL Server's upgrade_only.sql needs a running job with steps to have its token in `suspended_by`.
UPDATE {schema}.job SET stepped = 1, suspended_by = token
WHERE id = :id AND token = :token AND stepped IS NULL

-- name: entry
SELECT ended_at, result, due_at FROM {schema}.step
WHERE job_id = :id AND kind = :kind AND name = :name AND number = 0

-- name: totals
-- A signal counts from when its job waits for it.
SELECT COUNT(*), SUM(size) FROM {schema}.step {with dirty_seek}
WHERE job_id = :id AND kind > {step.child} AND started_at IS NOT NULL

-- name: ended
SELECT kind, name, result FROM {schema}.step {with committed}
WHERE job_id = :id AND kind > {step.child} AND started_at IS NOT NULL AND ended_at IS NOT NULL

-- name: record
INSERT INTO {schema}.step (job_id, kind, name, number, started_at, ended_at, size, result)
SELECT id, {step.step}, :name, 0, {clock} - CAST(:duration AS bigint), {clock},
    CAST(:size AS bigint), :result
FROM {schema}.job {with lock} WHERE id = :job_id AND token = :token AND (
    SELECT 1 FROM {schema}.step
    WHERE job_id = :job_id AND kind = {step.step} AND name = :name AND number = 0
) IS NULL {for share}

-- name: open
-- A signal of this name may be on its way in.
INSERT INTO {schema}.step (job_id, kind, name, number, due_at, size)
VALUES (:id, :kind, :name, 0, :due_at, 0) {unless_present}

-- name: wait
UPDATE {schema}.step SET started_at = COALESCE(started_at, :now),
    token = CASE WHEN ended_at IS NOT NULL OR due_at <= :now THEN NULL
        ELSE CAST(:token AS bigint) END,
    ended_at = COALESCE(ended_at, CASE WHEN due_at <= :now THEN due_at END)
WHERE job_id = :id AND kind = :kind AND name = :name AND number = 0

-- name: awaited
{each}
SELECT job_id, ended_at, due_at FROM {schema}.step {with dirty_seek}
WHERE job_id = :id AND kind > {step.step} AND token = :token

-- name: lock_to_resume
SELECT queue FROM {schema}.job {with lock} WHERE id = :id {for share}

-- name: resume
UPDATE {schema}.job SET run_at = :now, delay = 1
WHERE id = :id AND {is_suspended :now} AND suspended_by = (
    SELECT s.token FROM {schema}.step s
    WHERE s.job_id = :id AND s.kind = :kind AND s.name = :name AND s.number = 0
)

-- name: sleeps
{each}
SELECT job_id, name FROM {schema}.step {with seek}
WHERE job_id = :id AND kind = {step.sleep} AND ended_at IS NULL
  AND token = (SELECT j.suspended_by FROM {schema}.job j WHERE j.id = :id)

-- name: end_sleep
UPDATE {schema}.step SET ended_at = :now
WHERE job_id = :id AND kind = {step.sleep} AND name = :name AND number = 0

-- name: any_between
SELECT job_id FROM {schema}.step {with dirty_seek} WHERE job_id BETWEEN :first AND :last
ORDER BY job_id {limit 1}

-- name: forget
DELETE FROM {schema}.step {seek step} WHERE job_id {in :ids}

-- name: related
SELECT id, watched, queue, ordering_key, concurrency_key, stepped FROM {schema}.job {with seek}
WHERE id {in :ids}
  AND (watched > 0 OR stepped > 0 OR COALESCE(ordering_key, concurrency_key) IS NOT NULL)

-- name: keep_history
INSERT INTO {schema}.history (
    id, run_at, created_at, finished_at, claimed_at, started_at, precedence, attempt, state,
    wake_source, wait_cause, kind, args, worker, result, traceparent, error, progress, error_group,
    {options}
)
{each}
SELECT id, run_at, created_at, CAST(:now AS bigint), claimed_at, CAST(:started_at AS bigint),
    precedence, attempt, CAST(:state AS smallint), wake_source, CAST(:wait_cause AS smallint),
    kind, args, worker, COALESCE(result, :result), traceparent,
    CASE WHEN :state <> {succeeded} THEN COALESCE(:error, error) ELSE :error END, progress,
    CAST(:error_group AS bigint), {options}
FROM {schema}.job WHERE id = :id

-- name: request_cancel
UPDATE {schema}.job SET cancel_requested = 1 {seek job} WHERE id {in :ids}

-- name: remove
DELETE FROM {schema}.job {seek job} WHERE id {in :ids}

-- name: forget_attempts
DELETE FROM {schema}.attempt WHERE job_id {in :ids}

-- name: forget_tags
DELETE FROM {schema}.tag {seek tag} WHERE job_id {in :ids}

-- name: forget_actions
DELETE FROM {schema}.job_action {seek job_action} WHERE job_id {in :ids}

-- name: lock_parents
SELECT child_id FROM {schema}.dependency {with lock} WHERE child_id {in :ids}
ORDER BY child_id, outcome {for lock}

-- name: forget_parents
DELETE FROM {schema}.dependency {seek dependency} WHERE {dependencies_of :ids}

-- name: forget_latecomers
DELETE FROM {schema}.latecomer WHERE job_id {in :ids}

-- name: forget
DELETE FROM {schema}.history {seek history} WHERE id {in :ids}

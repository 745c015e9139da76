-- name: live
SELECT id, status, kind, run_at, NULL, after_any_outcome, cancel_requested,
    CASE WHEN ordering_key IS NULL THEN 0 ELSE 1 END,
    CASE WHEN idempotency_key IS NULL THEN 0 ELSE 1 END,
    CASE WHEN {shared_query hook_kind} IS NULL THEN 0 ELSE 1 END
FROM {schema}.live_job j {with seek} WHERE id {in :ids}

-- name: ended
SELECT id,
    CASE state WHEN {succeeded} THEN 'succeeded' WHEN {failed} THEN 'failed' ELSE 'cancelled' END,
    kind, run_at, finished_at, after_any_outcome, NULL,
    CASE WHEN ordering_key IS NULL THEN 0 ELSE 1 END,
    CASE WHEN idempotency_key IS NULL THEN 0 ELSE 1 END
FROM {schema}.history {with seek} WHERE id {in :ids}

-- name: suspended
SELECT id FROM {schema}.job j {with seek} WHERE id {in :ids} AND {is_suspended :now}
    {if :but_sleepers} AND 0 = (
    {if :but_sleepers}     SELECT COUNT(*) FROM {schema}.step s WHERE s.job_id = j.id
    {if :but_sleepers}     AND s.kind = {step.sleep} AND s.ended_at IS NULL AND s.token = j.suspended_by
    {if :but_sleepers} )

-- name: parents
SELECT parent_id, child_id FROM {schema}.dependency {with dirty_seek} WHERE child_id {in :ids}
    {if :unmet} AND outcome <> {succeeded}
ORDER BY child_id, outcome

-- name: live
SELECT id, kind, queue, status, attempt,
    {if :full} args,
    {if :brief} NULL,
    NULL, error, progress, precedence, max_attempts, timeout, created_at,
    CASE WHEN handed_back_at > run_at THEN handed_back_at ELSE run_at END, claimed_at,
    CASE WHEN state = {running} THEN claimed_at END, NULL, worker, wake_source, NULL,
    idempotency_key, coalesce_key, ordering_key, concurrency_key, traceparent, cancel_requested,
    unserved, tracestate, tags, on_failure, on_parent_failure, expires_at, scheduled_for, NULL
FROM {schema}.live_job {with seek}
{if :id} WHERE id = :id
{if :ids} WHERE id {in :ids}

-- name: ended
SELECT id, kind, queue,
    CASE state WHEN {succeeded} THEN 'succeeded' WHEN {failed} THEN 'failed' ELSE 'cancelled' END,
    attempt,
    {if :full} args, result,
    {if :brief} NULL, NULL,
    error, progress, precedence, max_attempts, timeout, created_at, run_at, claimed_at, started_at,
    finished_at, worker, wake_source, wait_cause, idempotency_key, coalesce_key, ordering_key,
    concurrency_key, traceparent, NULL, NULL, tracestate,
    -- Release 0.1.0 does not copy `tags` to history.
    COALESCE(tags, {tags_of h.id}), on_failure, on_parent_failure, expires_at, scheduled_for, hook_id
FROM {schema}.history h
{if :id} WHERE id = :id
{if :ids} {with seek} WHERE id {in :ids}

-- name: live_ids
SELECT id FROM {schema}.job {with seek} WHERE id {in :ids}

-- name: parents
SELECT parent_id FROM {schema}.dependency WHERE child_id = :id ORDER BY child_id, outcome

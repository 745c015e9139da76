-- name: live_job
-- This is the query of the view `live_job` on every database: each job that has not ended, with the
-- state that users see. A job with keys or parents is stored as blocked until a pump has reviewed
-- it, but is shown as blocked only if something is really in its way.
-- `status` comes first, because PostgreSQL lets a view gain columns only at its end.
SELECT CASE
    WHEN j.state = {running} THEN 'running'
    WHEN j.state < {blocked} THEN 'pending'
    WHEN j.state = {awaiting_key_slot} THEN COALESCE((
        SELECT 'blocked' FROM {schema}.queue q WHERE q.name = j.queue AND q.max_running_per_key >= 0
    ), 'pending')
    -- With EXISTS, PostgreSQL could hash every dependency to answer for one job.
    WHEN (
        SELECT 1 FROM {schema}.dependency d
        WHERE d.child_id = j.id AND d.outcome <> {succeeded} AND (
            SELECT 1 FROM {schema}.history p WHERE p.id = d.parent_id
              AND ({unindexed p.state} = {succeeded} OR j.after_any_outcome = 1)
        ) IS NULL
        ORDER BY d.child_id, d.outcome {limit 1}
    ) = 1 THEN 'blocked'
    WHEN j.ordering_key IS NOT NULL AND j.id <> COALESCE(
        (
            SELECT t.job_id FROM {schema}.turn t
            WHERE t.queue = j.queue AND t.ordering_key = j.ordering_key
        ), (
            -- The key is matched as a range for the reason given at `turn` in engine/unblock.sql.
            SELECT o.id FROM {schema}.job o
            WHERE o.queue = j.queue
              AND o.ordering_key >= j.ordering_key AND o.ordering_key <= j.ordering_key
            ORDER BY o.ordering_key, o.id {limit 1}
        )
    ) THEN 'blocked'
    ELSE 'pending'
END AS status, j.*
FROM {schema}.job j

-- name: followers
-- Returns those of the blocked jobs that a failure may cancel, and whether each has a hook.
SELECT j.id, CASE WHEN {shared_query hook_kind} IS NULL THEN 0 ELSE 1 END
FROM {schema}.job j {with dirty_seek}
WHERE j.id {in :ids} AND {unindexed j.state} = {blocked} AND j.after_any_outcome = 0
  AND COALESCE(j.on_parent_failure, '') <> 'block'

-- name: unmet_parents
SELECT parent_id, child_id, queue FROM {schema}.dependency {with dirty_seek}
WHERE child_id {in :ids} AND {unindexed outcome} <> {succeeded}
ORDER BY child_id, outcome {limit :count}

-- name: unsuccessful
SELECT id FROM {schema}.history {with dirty_seek}
WHERE id {in :ids} AND {unindexed state} <> {succeeded}

-- name: worst_parents
SELECT j.id, (
    SELECT d.parent_id FROM {schema}.dependency d {with dirty_read} WHERE d.child_id = j.id
    ORDER BY d.child_id DESC, d.outcome DESC {limit 1}
)
FROM {schema}.job j {with seek} WHERE j.id {in :ids}

-- name: endings
SELECT id, kind, state, error FROM {schema}.history {with dirty_seek} WHERE id {in :ids}

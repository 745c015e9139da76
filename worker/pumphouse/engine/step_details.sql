-- name: steps
SELECT kind, name, started_at, ended_at, due_at, children_left, size,
    CASE WHEN token = (SELECT j.suspended_by FROM {schema}.job j {with dirty_seek} WHERE j.id = :id)
        THEN 1 ELSE 0 END
FROM {schema}.step {with dirty_seek} WHERE job_id = :id AND kind > {step.child}
ORDER BY kind, name {limit :count}

-- name: results
SELECT kind, name, result FROM {schema}.step {with dirty_seek}
WHERE job_id = :id AND kind > {step.child} AND size <= :most AND result IS NOT NULL

-- name: children
SELECT name, child_id FROM {schema}.step {with dirty_seek}
WHERE job_id = :id AND kind = {step.child} ORDER BY name, number {limit :count}

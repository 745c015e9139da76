-- name: awaited
SELECT j.id, (
    SELECT s.kind FROM {schema}.step s {with dirty_seek}
    WHERE s.job_id = j.id AND s.kind > {step.step} AND s.token = j.suspended_by
      AND s.ended_at IS NULL
    ORDER BY s.kind {limit 1}
)
FROM {schema}.job j {with dirty_seek} WHERE id {in :ids} AND {is_suspended :now}

-- name: excerpt
SELECT size, CASE WHEN size <= :most THEN result ELSE {start_of result} END
FROM {schema}.step {with dirty_seek}
WHERE job_id = :id AND kind = :kind AND name = :name AND number = 0 AND result IS NOT NULL

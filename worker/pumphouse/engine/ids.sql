-- name: reused
SELECT j.id FROM {schema}.job j {with committed}
WHERE j.id > :after
    AND (SELECT h.id FROM {schema}.history h {with committed} WHERE h.id = j.id) IS NOT NULL
    {if :id} AND j.id = :id
ORDER BY j.id {limit :count}

-- name: lock_live
SELECT id FROM {schema}.job {with skip} WHERE id {in :ids} {for touch}

-- name: remember_pruned
UPDATE {schema}.installation SET last_job_id = :id
WHERE last_job_id < :id
  AND COALESCE((SELECT h.id FROM {schema}.history h ORDER BY h.id DESC {limit 1}), 0) <= :id

-- The statements below renumber the ended job's rows, and leave the unfinished job's alone.

-- name: move_attempts
UPDATE {schema}.attempt SET job_id = :new
WHERE job_id = :old
  AND finished_at <= (SELECT h.finished_at FROM {schema}.history h WHERE h.id = :old)

-- name: move_key
UPDATE {schema}.inbox SET job_id = :new
WHERE job_id = :old
  AND idempotency_key = (SELECT h.idempotency_key FROM {schema}.history h WHERE h.id = :old)

-- name: move_tags
UPDATE {schema}.tag SET job_id = :new
WHERE job_id = :old AND (SELECT j.tags FROM {schema}.job j WHERE j.id = :old) IS NULL

-- name: move_turn
-- COALESCE keeps the plan off the index of keys.
UPDATE {schema}.turn SET job_id = :new
WHERE job_id = :old AND COALESCE(ordering_key, '') = (
    SELECT h.ordering_key FROM {schema}.history h WHERE h.id = :old AND h.state = {failed}
)

-- name: move_parents
UPDATE {schema}.dependency SET child_id = :new
WHERE {dependencies_of :olds}
  AND (SELECT p.finished_at FROM {schema}.history p WHERE p.id = parent_id)
    <= (SELECT h.finished_at FROM {schema}.history h WHERE h.id = :old)

-- name: move_children
UPDATE {schema}.dependency SET parent_id = :new
WHERE parent_id = :old AND COALESCE(
    (SELECT c.created_at FROM {schema}.history c WHERE c.id = child_id),
    (SELECT c.created_at FROM {schema}.job c WHERE c.id = child_id)
) < (SELECT j.created_at FROM {schema}.job j WHERE j.id = :old)

-- name: move_job
UPDATE {schema}.history SET id = :new WHERE id = :old

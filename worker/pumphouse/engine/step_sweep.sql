-- name: next_batch
SELECT job_id FROM {schema}.step {with committed} WHERE job_id > :after
ORDER BY job_id {limit :count}

-- name: lock_ended
SELECT id FROM {schema}.history {with lock} WHERE id {in :ids} ORDER BY id {for lock}

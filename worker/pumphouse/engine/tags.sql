-- name: next_batch
SELECT job_id FROM {schema}.tag {with committed} WHERE job_id > :after
ORDER BY job_id {limit :count}

-- name: orphans
-- `job` is read on both sides of `history`, so that even without a snapshot a job that ends or is
-- retried meanwhile is found. With COALESCE, SQL Server would find a job, read it again for its
-- value, and give NULL if it had moved by then.
SELECT job_id FROM {schema}.tag t {with dirty_seek} WHERE job_id {in :ids} AND CASE
    WHEN (SELECT 1 FROM {schema}.job j {with dirty_seek} WHERE j.id = t.job_id) = 1 THEN 1
    WHEN (SELECT 1 FROM {schema}.history h {with dirty_seek} WHERE h.id = t.job_id) = 1 THEN 1
    ELSE (SELECT 1 FROM {schema}.job j {with dirty_seek} WHERE j.id = t.job_id)
END IS NULL
ORDER BY job_id

-- name: remove
DELETE FROM {schema}.tag {seek tag} WHERE job_id {in :ids}

-- name: lock_expired
-- `claimed_at` is not in the index, so SQL Server locks each job's own row.
SELECT id, claimed_at FROM {schema}.job {with skip} WHERE {may_expire} AND expires_at <= :now
ORDER BY expires_at {limit :count} {for skip}

-- name: started
SELECT job_id FROM {schema}.attempt {with dirty_seek} WHERE job_id {in :ids}

-- name: spare
UPDATE {schema}.job SET never_expires = 1 {seek job} WHERE id {in :ids}

-- name: first
SELECT queue, expires_at FROM {schema}.job {with committed} WHERE {may_expire}
ORDER BY expires_at {limit :count}

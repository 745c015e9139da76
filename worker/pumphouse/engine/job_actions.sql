-- name: add
INSERT INTO {schema}.job_action (job_id, action_id, made_at, verb, actor, other_job_id)
SELECT id, CAST(:action_id AS bigint), CAST(:now AS bigint), :verb, :actor, CAST(:other_id AS bigint)
FROM (
    SELECT id FROM {schema}.job {with seek} WHERE id {in :ids}
    UNION SELECT id FROM {schema}.history {with seek} WHERE id {in :ids}
) changed

-- name: of_job
SELECT made_at, verb, actor, action_id, other_job_id FROM {schema}.job_action WHERE job_id = :id
ORDER BY made_at DESC {limit :count}

-- name: tagged
-- COALESCE leaves the plan only the index by job.
SELECT job_id FROM {schema}.tag {with seek}
WHERE job_id {in :ids} AND COALESCE(name, '') = :name AND COALESCE(value, '') = :value
ORDER BY job_id

-- name: ungrouped
SELECT id FROM {schema}.history {with committed} WHERE {has_failed} AND error_group IS NULL
ORDER BY error_group, kind {limit :count}

-- name: ungrouped_errors
SELECT id, {start_of error} FROM {schema}.history {with seek}
WHERE id {in :ids} AND error_group IS NULL

-- name: sizes
SELECT id, COALESCE({bytes error}, 0)
    {if :full} + {bytes args}
FROM
    {if :live} {schema}.job
    {if :ended} {schema}.history
{with seek} WHERE id {in :ids}

-- name: texts
SELECT id, kind, error,
    {if :full} args
    {if :brief} NULL
FROM
    {if :live} {schema}.job
    {if :ended} {schema}.history
{with seek} WHERE id {in :ids}

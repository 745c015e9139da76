-- name: next_tag
SELECT name FROM {schema}.tag {with committed} WHERE name > :after ORDER BY name {limit 1}

-- name: tag_with_value
{each}
SELECT name FROM {schema}.tag {with committed} WHERE name = :name AND value = :value
ORDER BY name {limit 1}

-- name: counted_kinds
SELECT state FROM {schema}.roll_up WHERE id = 1

-- name: recent_kinds
-- No index has kinds, and the figures know only those that have started.
SELECT kind FROM (
    SELECT kind FROM {schema}.job {with committed} ORDER BY id DESC {limit :count}
) live
UNION
SELECT kind FROM (
    SELECT kind FROM {schema}.history {with committed} ORDER BY id DESC {limit :count}
) ended

-- name: in_queue
SELECT queue FROM
    {if :live} {schema}.job
    {if :ended} {schema}.history
{with committed} WHERE state = {literal :state} AND queue >= :queue AND queue <= :queue
ORDER BY queue {limit 1}

-- name: unfinished
-- One statement reads every state, so a job that moves from one to another cannot slip between.
{each}
SELECT queue, state, kind, unserved FROM (
    SELECT queue, state, kind, unserved FROM (
        SELECT queue, state, kind, unserved FROM {schema}.job {with committed}
        WHERE state = {ready} AND queue = :queue ORDER BY precedence {limit :count}
    ) ready
    UNION ALL
    SELECT queue, state, kind, unserved FROM (
        SELECT queue, state, kind, unserved FROM {schema}.job {with committed}
        WHERE state = {scheduled} AND queue = :queue AND run_at <= :now
        ORDER BY run_at {limit :count}
    ) overdue
    UNION ALL
    SELECT queue, state, kind, unserved FROM (
        SELECT queue, state, kind, unserved FROM {schema}.job {with dirty_read}
        WHERE state = {running} AND queue = :queue ORDER BY queue {limit :count}
    ) running
    UNION ALL
    SELECT queue, {blocked}, '', 0 FROM (
        SELECT queue FROM {schema}.review {with committed} WHERE queue = :queue
        ORDER BY queue, id {limit 1}
    ) reviews
) found

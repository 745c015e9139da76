-- name: next_queue
SELECT queue FROM
    {if :live} {schema}.job
    {if :ended} {schema}.history
{with committed} WHERE state = {literal :state} AND queue > :after ORDER BY queue {limit 1}

-- name: counts
-- Each probe costs milliseconds over a thousand queues, so CASE skips those that are not needed.
{each}
SELECT (
    SELECT COUNT(*) FROM (
        SELECT id FROM {schema}.job {with committed} WHERE state = {ready} AND queue = :queue
        ORDER BY precedence {limit :count}
    ) ready
), CASE WHEN :scheduled = 0 THEN 0 ELSE (
    SELECT COUNT(*) FROM (
        SELECT run_at FROM {schema}.job {with committed}
        WHERE state = {scheduled} AND queue = :queue AND run_at <= :now
        ORDER BY run_at {limit :count}
    ) overdue
) END, CASE WHEN :others = 0 THEN 0 ELSE (
    SELECT COUNT(*) FROM (
        SELECT run_at FROM {schema}.job {with committed}
        WHERE state = {scheduled} AND queue = :queue AND run_at > :now
        ORDER BY run_at {limit :count}
    ) scheduled
) END, CASE WHEN :others = 0 THEN 0 ELSE (
    SELECT COUNT(*) FROM {schema}.job {with committed} WHERE state = {running} AND queue = :queue
) END, CASE WHEN :blocked = 0 THEN 0 ELSE (
    SELECT COUNT(*) FROM (
        SELECT run_at FROM {schema}.job {with committed} WHERE state = {blocked} AND queue = :queue
        ORDER BY run_at {limit :count}
    ) blocked
) END, CASE WHEN :capped = 0 THEN 0 ELSE (
    SELECT COUNT(*) FROM (
        SELECT run_at FROM {schema}.job {with committed}
        WHERE state = {awaiting_key_slot} AND queue = :queue
        ORDER BY run_at {limit :count}
    ) capped
) END, CASE WHEN :others = 0 THEN 0 ELSE (
    SELECT COUNT(*) FROM (
        SELECT finished_at FROM {schema}.history {with committed}
        WHERE state = {failed} AND queue = :queue ORDER BY finished_at {limit :count}
    ) failed
) END, CASE WHEN :scheduled = 0 THEN 0 ELSE (
    -- A job that no worker has a handler for is put off by half a minute at most.
    SELECT COUNT(unserved) FROM (
        SELECT NULLIF(unserved, 0) AS unserved FROM {schema}.job {with committed}
        WHERE state = {scheduled} AND queue = :queue AND run_at < :soon
        ORDER BY run_at {limit :count}
    ) soon
) END, CASE WHEN :scheduled = 1 THEN (
    SELECT run_at FROM {schema}.job {with committed} WHERE state = {scheduled} AND queue = :queue
    ORDER BY run_at {limit 1}
) END, CASE WHEN :capped = 1 THEN (
    SELECT run_at FROM {schema}.job {with committed}
    WHERE state = {awaiting_key_slot} AND queue = :queue
    ORDER BY run_at {limit 1}
) END, CASE WHEN :blocked = 1 THEN (
    SELECT id FROM {schema}.review {with committed} WHERE queue = :queue
    ORDER BY queue, id {limit 1}
) END

-- name: next_head
{each}
SELECT queue, precedence, run_at FROM {schema}.job {with committed}
WHERE state = {ready} AND queue = :queue AND precedence > :after
ORDER BY precedence, run_at {limit 1}

-- name: unreviewed
-- Returns the job that each waiting review is about.
{each}
SELECT subjects.queue, j.id, j.state, j.status, j.run_at
FROM (
    SELECT r.queue, COALESCE((
        SELECT o.id FROM {schema}.job o {with committed}
        WHERE o.queue = r.queue AND o.ordering_key >= r.ordering_key
          AND o.ordering_key <= r.ordering_key
        ORDER BY o.ordering_key, o.id {limit 1}
    ), (
        SELECT c.id FROM {schema}.job c {with committed}
        WHERE c.queue = r.queue AND c.concurrency_key = r.concurrency_key
          AND c.state = {awaiting_key_slot}
        ORDER BY c.precedence, c.id {limit 1}
    ), r.job_id) AS id
    FROM {schema}.review r {with committed} WHERE r.queue = :queue ORDER BY r.id {limit :count}
) subjects
LEFT JOIN {schema}.live_job j ON j.id = subjects.id AND {unindexed j.state} >= {blocked}

-- name: end
SELECT id, created_at FROM
    {if :live} {schema}.job
    {if :ended} {schema}.history
{with committed} WHERE id > :after_id AND id < :before_id
{if :up} ORDER BY id
{if :down} ORDER BY id DESC
{limit 1}

-- name: next_rows
SELECT COUNT(*), MIN(id), MAX(id) FROM (
    SELECT id FROM
        {if :live} {schema}.job
        {if :ended} {schema}.history
    {with committed} WHERE id > :after_id AND id < :before_id
    {if :up} ORDER BY id
    {if :down} ORDER BY id DESC
    {limit :count}
) next_rows

-- name: attempted
SELECT job_id FROM {schema}.attempt {with committed} WHERE job_id > :after_id AND job_id < :before_id
{if :up} ORDER BY job_id
{if :down} ORDER BY job_id DESC
{limit :count}

-- name: running_on
SELECT id FROM {schema}.job {with committed} WHERE state = {running} AND worker = :worker
  AND {unindexed id} > :after_id AND {unindexed id} < :before_id
{if :up} ORDER BY {unindexed id}
{if :down} ORDER BY {unindexed id} DESC
{limit :count}

-- name: tagged
SELECT job_id FROM {schema}.tag {with committed}
WHERE name = :name AND value = :value AND job_id > :after_id AND job_id < :before_id
{if :up} ORDER BY job_id
{if :down} ORDER BY job_id DESC
{limit :count}

-- name: in_inbox
-- The inbox has the key of every retained job, whether it has ended or not.
SELECT job_id FROM {schema}.inbox {with committed}
WHERE {searched_text idempotency_key} = :idempotency_key
  AND {searched_id job_id} > :after_id AND {searched_id job_id} < :before_id
{if :up} ORDER BY {searched_id job_id}
{if :down} ORDER BY {searched_id job_id} DESC
{limit :count}

-- name: ended_with_key
SELECT id FROM {schema}.history {with committed}
WHERE {searched_id id} > :after_id AND {searched_id id} < :before_id
    {if :coalesce_key} AND coalesce_key = :coalesce_key AND coalesce_key IS NOT NULL
    {if :ordering_key} AND ordering_key = :ordering_key AND ordering_key IS NOT NULL
    {if :concurrency_key} AND concurrency_key = :concurrency_key AND concurrency_key IS NOT NULL
{if :up} ORDER BY {searched_id id}
{if :down} ORDER BY {searched_id id} DESC
{limit :count}

-- name: failed
SELECT id FROM {schema}.history {with committed}
WHERE {has_failed} AND {searched_id id} > :after_id AND {searched_id id} < :before_id
    {if :error_group} AND {searched_id error_group} = :error_group
    {if :ungrouped} AND {searched_id error_group} IS NULL
{if :up} ORDER BY {searched_id id}
{if :down} ORDER BY {searched_id id} DESC
{limit :count}

-- name: coalescing
SELECT id FROM {schema}.job {with committed}
WHERE {searched_text coalesce_key} = :key AND coalesce_key IS NOT NULL
ORDER BY {searched_text coalesce_key} {limit :count}

-- name: next_ordered_queue
SELECT queue FROM {schema}.job {with committed} WHERE ordering_key IS NOT NULL AND queue > :after
ORDER BY queue {limit 1}

-- name: next_capped_queue
SELECT queue FROM {schema}.job {with committed} WHERE concurrency_key IS NOT NULL AND queue > :after
ORDER BY queue {limit 1}

-- name: ordered
{each}
SELECT id FROM {schema}.job {with committed}
WHERE queue = :queue AND ordering_key >= :key AND ordering_key <= :key
ORDER BY ordering_key, id {limit :count}

-- name: capped
{each}
SELECT id FROM {schema}.job {with committed} WHERE queue = :queue AND concurrency_key = :key
ORDER BY state, precedence {limit :count}

-- name: live_in_state
SELECT id FROM {schema}.job {with committed} WHERE state = {literal :state}
    {if :queue} AND queue = :queue
ORDER BY queue {limit :count}

-- name: scheduled_between
{each}
SELECT id FROM {schema}.job {with committed}
WHERE state = {scheduled} AND queue = :queue AND run_at >= :first AND run_at <= :last
ORDER BY run_at {limit :count}

-- name: ended_in_state
SELECT id FROM {schema}.history {with committed} WHERE state = :state
    {if :queue} AND queue = :queue
ORDER BY queue, finished_at {limit :count}

-- name: ended_between
{each}
SELECT id FROM {schema}.history {with committed}
WHERE state = :state AND queue = :queue AND finished_at >= :first AND finished_at <= :last
  AND :worker IN ('', worker)
ORDER BY finished_at {limit :count}

-- name: reviews
SELECT queue, COUNT(*) FROM (
    SELECT queue FROM {schema}.review {with committed}
    {if :queue} WHERE queue = :queue
    ORDER BY queue {limit :count}
) reviews GROUP BY queue

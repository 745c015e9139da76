-- These indexes serve searches, and only a job with a key or a failure has an entry in one. Each
-- statement has the name of its index. Their expressions keep other statements from using them.

-- name: inbox_by_key
{create_index inbox_by_key} ON {schema}.inbox
({index_on {searched_text idempotency_key}}, {index_on {searched_id job_id}}) {row_locks}

-- name: job_by_coalesce_key
{create_index job_by_coalesce_key} ON {schema}.job ({index_on {searched_text coalesce_key}})
WHERE coalesce_key IS NOT NULL {row_locks}

-- name: history_by_coalesce_key
{create_index history_by_coalesce_key} ON {schema}.history
(coalesce_key, {index_on {searched_id id}}) WHERE coalesce_key IS NOT NULL {row_locks}

-- name: history_by_ordering_key
{create_index history_by_ordering_key} ON {schema}.history
(ordering_key, {index_on {searched_id id}}) WHERE ordering_key IS NOT NULL {row_locks}

-- name: history_by_concurrency_key
{create_index history_by_concurrency_key} ON {schema}.history
(concurrency_key, {index_on {searched_id id}}) WHERE concurrency_key IS NOT NULL {row_locks}

-- name: history_failed
{create_index history_failed} ON {schema}.history
({index_on {searched_id id}}, {index_on {searched_id error_group}}) WHERE {has_failed} {row_locks}

-- name: history_by_error_group
{create_index history_by_error_group} ON {schema}.history (error_group, kind, finished_at)
WHERE {has_failed} {row_locks}

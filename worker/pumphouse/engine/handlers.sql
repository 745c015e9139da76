-- name: declared
SELECT kind, queue, -precedence, on_failure, worker FROM {schema}.handler

-- name: add
INSERT INTO {schema}.handler (kind, queue, precedence, on_failure, worker)
{each} VALUES (:kind, :queue, :precedence, :on_failure, :worker)

-- name: update
UPDATE {schema}.handler
SET queue = :queue, precedence = :precedence, on_failure = :on_failure, worker = :worker
WHERE kind = :kind

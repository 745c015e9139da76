-- name: digest
SELECT digest FROM {schema}.declaration WHERE owner = :owner

-- name: registrations
SELECT owner, digest, seen_at, definition, workergroup FROM {schema}.declaration

-- name: abandoned
SELECT name FROM {schema}.schedule
WHERE COALESCE(next_run_at, next_tick_at) < :before AND owner IS NOT NULL

-- name: remove
DELETE FROM {schema}.declaration WHERE owner = :owner

-- name: add
INSERT INTO {schema}.declaration (owner, digest, seen_at, definition, workergroup)
VALUES (:owner, :digest, :now, :text, :workergroup)

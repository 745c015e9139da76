-- name: is_installed
SELECT 1 FROM sqlite_master WHERE name = '{schema}.installation'

-- name: take_write_lock
-- A caller's transaction may have begun without the write lock. SQLite refuses that lock at once to
-- a transaction whose reads have gone stale, so this statement comes before any read.
UPDATE {schema}.installation SET version = version WHERE 0

-- name: before_signal
-- Returns no row for an unknown job. The view's trigger changes rows only for a first signal.
SELECT total_changes() FROM {schema}.job WHERE id = :id
UNION ALL SELECT total_changes() FROM {schema}.history WHERE id = :id

-- name: signal
INSERT INTO {schema}.signal (job_id, name, value) VALUES (:id, :name, :value)

-- name: after_signal
SELECT total_changes()

-- name: is_installed
SELECT 1 FROM pg_catalog.pg_class WHERE relname = 'installation'
  AND relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = '{name}')

-- name: add_job
SELECT {schema}.add_job(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)

-- name: add_jobs
-- Every parameter is text, the one type that all drivers pass alike.
SELECT {schema}.add_jobs(?::text, ?::text, ?::text, ?::text, ?::text::boolean)

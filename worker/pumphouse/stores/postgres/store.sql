-- name: is_installed
SELECT 1 FROM pg_catalog.pg_class WHERE relname = 'installation'
  AND relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = '{name}')

-- name: identity
-- The server's start time also tells a database from its standbys and restored copies.
SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text,
  pg_catalog.current_database()::text

-- name: add_job
SELECT {schema}.add_job(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)

-- name: add_jobs
-- Every parameter is text, the one type that all drivers pass alike.
SELECT {schema}.add_jobs(?::text, ?::text, ?::text, ?::text, ?::text::boolean)

-- name: take_job_id
SELECT {schema}.skip_used_ids()

-- name: was_renamed
-- The text of a PL/pgSQL function goes on naming the schema in which it was created.
SELECT 1 FROM pg_catalog.pg_proc
WHERE proname = 'add_job' AND pronamespace = to_regnamespace('"{name}"')
  AND strpos(prosrc, '"{name}".') = 0

-- name: is_shared_schema
SELECT 1 FROM pg_catalog.pg_namespace n
WHERE nspname = '{name}' AND EXISTS (
    SELECT FROM pg_catalog.pg_depend
    WHERE refclassid = 'pg_catalog.pg_namespace'::regclass AND refobjid = n.oid
)

-- name: lacks_indexes
SELECT 1 FROM pg_catalog.pg_class history
WHERE oid = '{schema}.history'::regclass AND pg_has_role(relowner, 'USAGE') AND :count > (
    SELECT count(*) FROM pg_catalog.pg_index JOIN pg_catalog.pg_class i ON i.oid = indexrelid
    WHERE i.relnamespace = history.relnamespace AND i.relname {among :names} AND indisvalid
)

-- name: record_steps
SELECT {schema}.record_steps(?, ?, ?, ?, ?)

-- name: signal
SELECT {schema}.add_signal(CAST(:id AS bigint), CAST(:name AS text), CAST(:value AS text))

-- name: lock
SELECT 1 WHERE pg_try_advisory_xact_lock(hashtextextended(:name, 0))

-- name: drop_snapshot
SET LOCAL idle_in_transaction_session_timeout = 0

-- name: be_patient
-- A build's locks hold up no job, but it waits for every transaction that is older than itself.
SET statement_timeout = 0; SET lock_timeout = '2min'

-- name: drop_unfinished
-- An interrupted build leaves an invalid index. The two locks are taken as in migrations/before.sql.
DO $$
DECLARE
    unfinished record;
BEGIN
    FOR unfinished IN
        SELECT indexrelid::regclass AS name, indrelid::regclass AS owner
        FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON oid = indexrelid
        WHERE relnamespace = '"{name}"'::regnamespace AND relname IN ({index_names})
          AND NOT indisvalid
    LOOP
        EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', unfinished.owner);
        SET LOCAL lock_timeout = '500ms';
        EXECUTE format('DROP INDEX %s', unfinished.name);
    END LOOP;
END $$

-- NOTIFY makes commits take turns, disk flush included. So of the transactions that commit work
-- for one queue at the same moment, only one notifies. Each of them holds a shared lock meanwhile,
-- which tells a claim that its snapshot may be about to go out of date and that it should look again.

-- name: clock
CREATE FUNCTION {schema}.clock() RETURNS bigint LANGUAGE sql
RETURN (date_part('epoch', clock_timestamp()) * 1000000)::bigint;

-- name: lock_key
CREATE FUNCTION {schema}.lock_key(purpose text, subject text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended('pumphouse:{name}:' || purpose || ':' || subject, 0);

-- name: hinting
-- Has a row while hints may be sent, so the next two functions are always selected from it. A full
-- notification queue would fail the commit, and the job matters more than its hint.
CREATE VIEW {schema}.hinting AS
SELECT FROM {schema}.installation WHERE hints = 1 AND pg_notification_queue_usage() < 0.75;

-- name: send_hint
CREATE FUNCTION {schema}.send_hint(payload text) RETURNS boolean LANGUAGE sql
RETURN pg_notify('{name}', payload) IS NOT NULL;

-- name: wake
-- Call this last in a transaction. An empty name wakes every queue, and always notifies.
CREATE FUNCTION {schema}.wake(queue text) RETURNS boolean LANGUAGE sql
RETURN CASE
    WHEN queue = '' THEN {schema}.send_hint('w:')
    WHEN NOT pg_try_advisory_xact_lock_shared({schema}.lock_key('committing', queue))
        OR pg_try_advisory_xact_lock({schema}.lock_key('notifying', queue))
    THEN {schema}.send_hint('w:' || queue)
    ELSE false
END;

-- name: deferred_hint
-- A caller's transaction may go on for long after it enqueues, and must not hold the locks
-- meanwhile. A row here calls `wake` as it commits, and is deleted again.
CREATE UNLOGGED TABLE {schema}.deferred_hint (queue text NOT NULL)
WITH (vacuum_truncate = off);

-- name: wake_at_commit
CREATE FUNCTION {schema}.wake_at_commit() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM {schema}.deferred_hint WHERE ctid = NEW.ctid;
    PERFORM {schema}.wake(NEW.queue) FROM {schema}.hinting;
    RETURN NULL;
END $$;

-- name: wake_at_commit_trigger
CREATE CONSTRAINT TRIGGER wake_at_commit AFTER INSERT ON {schema}.deferred_hint
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {schema}.wake_at_commit();

-- name: complete
-- Moves succeeded jobs to history. Returns NULL if it moved them all, and else the ids that it did.
-- Its plans may be made while the tables are empty, and then meet a burst. The range and the sum leave
-- the planner no way but a look-up by id: an equality would let it walk the whole primary key.
CREATE FUNCTION {schema}.complete(
    ids bigint[], tokens bigint[], starts bigint[], causes smallint[], results text[], freed text[]
) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan
SET lock_timeout = '100ms' AS $$
DECLARE
    now bigint := {schema}.clock();
    moved bigint;
    this text;
BEGIN
    WITH done AS (
        DELETE FROM {schema}.job j
        USING (
            SELECT unnest(ids) AS id, unnest(tokens) AS token, unnest(starts) AS started_at,
                   unnest(causes) AS cause, unnest(results) AS result
        ) o
        WHERE j.id BETWEEN o.id AND o.id AND j.token = o.token AND j.watched = 0
        RETURNING j.id, j.run_at, j.created_at, greatest(now, o.started_at), j.claimed_at,
            o.started_at, j.precedence, j.attempt, {succeeded}, j.after_any_outcome, j.wake_source,
            o.cause, j.queue, j.kind, j.args, j.worker, o.result, j.max_attempts, j.timeout,
            j.retry_delay, j.traceparent, j.idempotency_key, j.coalesce_key, j.ordering_key,
            j.concurrency_key, NULL, j.progress
    )
    INSERT INTO {schema}.history SELECT * FROM done;
    GET DIAGNOSTICS moved = ROW_COUNT;
    FOREACH this IN ARRAY freed LOOP
        PERFORM {schema}.wake(this) FROM {schema}.hinting;
    END LOOP;
    IF moved = cardinality(ids) THEN RETURN NULL; END IF;
    RETURN to_json(ARRAY(
        SELECT id FROM {schema}.history
        WHERE id = ANY (ids) AND state + 0 = {succeeded} AND finished_at >= now -- Not another pump's.
    ));
END $$;

-- A success hands its turn or its slot straight to the next job of its key, and releases its
-- children, in the transaction that completes it. These functions take only the common cases. They
-- leave any other to engine/unblock.py, by a review. Each returns the queues that it affected.

-- name: ended_job
DO $$ BEGIN
    CREATE TYPE {schema}.ended_job AS (
        id bigint, queue text COLLATE "C", precedence integer, run_at bigint, watched smallint,
        ordering_key text COLLATE "C", concurrency_key text COLLATE "C"
    );
EXCEPTION WHEN duplicate_object THEN NULL;
END $$;

-- name: pass_turns
-- No batch of reviews is under way for the `calm` queues, so a key with no next job needs no review.
-- The search for that job starts at `lowest_id`, and so passes over no dead rows. It moves up only
-- while no open transaction can still commit a lower id, which `ordering_lock` shows. A latecomer
-- sends it back to the start.
CREATE OR REPLACE FUNCTION {schema}.pass_turns(
    ended {schema}.ended_job[], calm text[], now bigint, OUT woken text[], OUT reviewed text[]
) LANGUAGE plpgsql AS $$
DECLARE
    free_locks bigint[] := ARRAY(
        SELECT key FROM (
            SELECT DISTINCT {schema}.ordering_lock(ordering_key) AS key FROM unnest(ended) OFFSET 0
        ) keys
        WHERE CASE WHEN pg_try_advisory_lock(key) THEN pg_advisory_unlock(key) END
    );
BEGIN
    WITH late AS (
        DELETE FROM {schema}.latecomer WHERE job_id = ANY (ARRAY(
            SELECT job_id FROM unnest(ended) e, LATERAL (
                SELECT job_id FROM {schema}.latecomer
                WHERE queue = e.queue AND ordering_key BETWEEN e.ordering_key AND e.ordering_key
                ORDER BY ordering_key OFFSET 0
            ) of_key
        ))
        RETURNING queue, ordering_key
    ), freed AS (
        DELETE FROM {schema}.turn WHERE job_id = ANY (ARRAY(SELECT id FROM unnest(ended)))
        RETURNING queue, ordering_key, job_id,
            CASE WHEN (queue, ordering_key) NOT IN (TABLE late) THEN lowest_id END AS lowest_id
    ), passed AS (
        UPDATE {schema}.job
        SET state = {schema}.first_state(false, run_at > now, concurrency_key),
            run_at = greatest(run_at, now)
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {schema}.job n WHERE ctid = ANY (ARRAY(
                SELECT (
                    SELECT ctid FROM {schema}.job
                    WHERE queue = f.queue AND ordering_key BETWEEN f.ordering_key AND f.ordering_key
                      AND id >= coalesce(f.lowest_id, 0)
                    ORDER BY ordering_key, id LIMIT 1
                ) FROM freed f
            )) AND {unindexed state} = {blocked} AND (
                SELECT 1 FROM {schema}.dependency WHERE child_id = n.id AND outcome <> {succeeded}
                ORDER BY child_id, outcome LIMIT 1
            ) IS NULL
            FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING queue, ordering_key, id, state, concurrency_key
    ), keys AS (
        SELECT queue, ordering_key, min(job_id) AS ended_id, min(lowest_id) AS lowest_id,
            min(next_id) AS next_id
        FROM (
            SELECT *, NULL AS next_id FROM freed
            UNION ALL SELECT queue, ordering_key, NULL, NULL, id FROM passed
        ) both_jobs
        GROUP BY queue, ordering_key
    ), turns AS (
        INSERT INTO {schema}.turn (queue, ordering_key, job_id, lowest_id)
        SELECT queue, ordering_key, next_id, CASE
            WHEN {schema}.ordering_lock(ordering_key) = ANY (free_locks)
            THEN least(ended_id, next_id) ELSE lowest_id
        END
        FROM keys WHERE next_id IS NOT NULL
    ), reviews AS (
        INSERT INTO {schema}.review (queue, ordering_key, concurrency_key)
        SELECT queue, NULL, concurrency_key FROM passed WHERE state = {awaiting_key_slot}
        UNION
        SELECT queue, ordering_key, NULL FROM keys k WHERE next_id IS NULL AND (
            queue <> ALL (calm) OR (
                SELECT 1 FROM {schema}.job
                WHERE queue = k.queue AND ordering_key BETWEEN k.ordering_key AND k.ordering_key
                ORDER BY ordering_key, id LIMIT 1
            ) = 1
        )
        RETURNING queue
    )
    SELECT ARRAY(SELECT DISTINCT queue FROM passed), ARRAY(SELECT DISTINCT queue FROM reviews)
    INTO woken, reviewed;
END $$;

-- name: pass_slots
-- One job takes the place of another, so nothing is counted. That holds only for a slot that was
-- given under the present cap. The search starts after the last of the ended jobs, which is right
-- unless they are marked as overtaken.
CREATE OR REPLACE FUNCTION {schema}.pass_slots(
    ended {schema}.ended_job[], calm text[], now bigint, OUT woken text[], OUT reviewed text[]
) LANGUAGE plpgsql AS $$
DECLARE
    -- Whatever changes a cap holds this lock.
    caps_are_fixed boolean :=
        pg_try_advisory_xact_lock_shared(hashtextextended('pumphouse:{name}:declarations', 0));
BEGIN
    WITH keys AS MATERIALIZED (
        SELECT queue, concurrency_key, count(*) AS slots, min(run_at) AS admitted_at,
            max(ARRAY[precedence, id]) AS last, (
                -- Under a rate per key the next job needs a permit too, so it is left to a review.
                SELECT CASE WHEN max_running_per_key = 0 THEN now + 1 ELSE key_cap_since END
                FROM {schema}.queue
                WHERE name = e.queue AND coalesce(nullif(max_running_per_key, 0), key_cap) > 0
            ) AS cap_since
        FROM unnest(ended) e GROUP BY queue, concurrency_key
    ), admitted AS (
        UPDATE {schema}.job SET state = {ready}, run_at = now
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {schema}.job WHERE ctid = ANY (ARRAY(
                SELECT next.ctid FROM keys k, LATERAL (
                    SELECT ctid FROM {schema}.job
                    WHERE queue = k.queue AND concurrency_key = k.concurrency_key
                      AND state = (SELECT {awaiting_key_slot})
                      AND (precedence, id) > (k.last[1], k.last[2])
                    ORDER BY precedence, id LIMIT k.slots
                ) next
                WHERE caps_are_fixed AND k.admitted_at BETWEEN k.cap_since AND now
            )) AND {unindexed state} = {awaiting_key_slot}
            FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING queue, concurrency_key
    ), reviews AS (
        INSERT INTO {schema}.review (queue, concurrency_key)
        SELECT queue, concurrency_key FROM (
            SELECT queue, concurrency_key, slots FROM keys
            WHERE cap_since IS NOT NULL OR NOT caps_are_fixed
            UNION ALL SELECT queue, concurrency_key, -1 FROM admitted
        ) k
        GROUP BY queue, concurrency_key
        HAVING CASE WHEN sum(slots) > 0 THEN queue <> ALL (calm) OR (
            SELECT 1 FROM {schema}.job
            WHERE queue = k.queue AND concurrency_key = k.concurrency_key
              AND state = (SELECT {awaiting_key_slot})
            ORDER BY precedence, id LIMIT 1
        ) = 1 END
        RETURNING queue
    )
    SELECT ARRAY(SELECT DISTINCT queue FROM admitted), ARRAY(SELECT DISTINCT queue FROM reviews)
    INTO woken, reviewed;
END $$;

-- name: release_children
-- A child that is not released gets a review, since another of its parents may be ending right now.
CREATE OR REPLACE FUNCTION {schema}.release_children(
    ended {schema}.ended_job[], now bigint, OUT woken text[], OUT reviewed text[]
) LANGUAGE plpgsql AS $$
DECLARE
    share integer := greatest(2, 500 / cardinality(ended));
    children bigint[];
    queues text[];
BEGIN
    WITH families AS MATERIALIZED (
        SELECT e.id, f.* FROM unnest(ended) e, LATERAL (
            SELECT count(*) AS size, min(child_id) AS first_child, (array_agg(queue))[1] AS queue
            FROM (
                SELECT child_id, queue FROM {schema}.dependency WHERE parent_id IN (e.id, e.id)
                ORDER BY parent_id, child_id LIMIT share + 1
            ) first
        ) f
    ), too_large AS (
        INSERT INTO {schema}.review (queue, parent_id, job_id)
        SELECT queue, id, first_child FROM families WHERE size > share
        RETURNING queue
    ), notified AS (
        UPDATE {schema}.dependency SET outcome = {succeeded}
        WHERE parent_id = ANY (ARRAY(SELECT id FROM families WHERE size <= share))
        RETURNING child_id, queue
    )
    SELECT array_agg(child_id), array_agg(queue), ARRAY(SELECT DISTINCT queue FROM too_large)
    INTO children, queues, reviewed FROM (SELECT DISTINCT child_id, queue FROM notified) each_child;

    WITH released AS (
        UPDATE {schema}.job
        SET state = {schema}.first_state(false, run_at > now, NULL), run_at = greatest(run_at, now)
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {schema}.job c
            WHERE id = ANY (children) AND {unindexed state} = {blocked}
              AND coalesce(ordering_key, concurrency_key) IS NULL AND (
                SELECT 1 FROM {schema}.dependency WHERE child_id = c.id AND outcome <> {succeeded}
                ORDER BY child_id, outcome LIMIT 1
            ) IS NULL
            FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING queue, id
    ), reviews AS (
        INSERT INTO {schema}.review (queue, job_id)
        SELECT unnest(queues), unnest(children) EXCEPT SELECT queue, id FROM released
        RETURNING queue
    )
    SELECT ARRAY(SELECT DISTINCT queue FROM released),
        reviewed || ARRAY(SELECT DISTINCT queue FROM reviews)
    INTO woken, reviewed;
END $$;

-- name: release
CREATE OR REPLACE FUNCTION {schema}.release(
    ended {schema}.ended_job[], now bigint, OUT woken text[], OUT reviewed text[]
) LANGUAGE plpgsql AS $$
DECLARE
    ordered {schema}.ended_job[];
    capped {schema}.ended_job[];
    parents {schema}.ended_job[];
    keyed_queues text[];
    calm text[];
BEGIN
    SELECT array_agg(e) FILTER (WHERE ordering_key IS NOT NULL),
        array_agg(e) FILTER (WHERE concurrency_key IS NOT NULL),
        array_agg(e) FILTER (WHERE watched <> 0),
        array_agg(DISTINCT queue) FILTER (WHERE coalesce(ordering_key, concurrency_key) IS NOT NULL)
    INTO ordered, capped, parents, keyed_queues FROM unnest(ended) e;
    -- A batch of reviews takes this lock exclusively. So one that has seen these jobs running has
    -- committed, and the next will see them ended.
    calm := ARRAY(
        SELECT queue FROM unnest(keyed_queues[:{max.queues_woken_by_name}]) queue
        WHERE pg_try_advisory_xact_lock_shared({schema}.lock_key('release', queue))
    );
    IF ordered IS NOT NULL THEN
        SELECT * INTO woken, reviewed FROM {schema}.pass_turns(ordered, calm, now);
    END IF;
    IF capped IS NOT NULL THEN
        SELECT release.woken || p.woken, release.reviewed || p.reviewed INTO woken, reviewed
        FROM {schema}.pass_slots(capped, calm, now) p;
    END IF;
    IF parents IS NOT NULL THEN
        SELECT release.woken || p.woken, release.reviewed || p.reviewed INTO woken, reviewed
        FROM {schema}.release_children(parents, now) p;
    END IF;
END $$;

-- The next two functions are triggers, so that they also see what older releases change.

-- name: note_latecomer
-- A retry puts a job back in `job`, and then deletes it from `history`. An earlier row is replaced,
-- since a completion that cannot yet see the job may be about to delete that row.
CREATE OR REPLACE FUNCTION {schema}.note_latecomer() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp {planner_settings} AS $$
BEGIN
    DELETE FROM {schema}.latecomer WHERE job_id = OLD.id;
    INSERT INTO {schema}.latecomer SELECT id, queue, ordering_key FROM {schema}.job WHERE id = OLD.id;
    RETURN NULL;
END $$;

-- name: note_latecomer_trigger
CREATE OR REPLACE TRIGGER note_latecomer AFTER DELETE ON {schema}.history
FOR EACH ROW WHEN (OLD.ordering_key IS NOT NULL AND OLD.state <> {succeeded})
EXECUTE FUNCTION {schema}.note_latecomer();

-- name: note_key_cap
CREATE OR REPLACE FUNCTION {schema}.note_key_cap() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.key_cap_since := {schema}.clock();
    RETURN NEW;
END $$;

-- name: note_key_cap_trigger
CREATE OR REPLACE TRIGGER note_key_cap BEFORE UPDATE OF max_running_per_key ON {schema}.queue
FOR EACH ROW WHEN (OLD.max_running_per_key IS DISTINCT FROM NEW.max_running_per_key)
EXECUTE FUNCTION {schema}.note_key_cap();

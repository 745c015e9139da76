-- The Python clients call `add_job` and `add_jobs`. Both run as their owner, so a producer needs no
-- rights on the tables. Users grant rights on them by name, so their signatures must never change.

-- name: first_state
-- `gated` is true for a job that has parents or an ordering key.
CREATE OR REPLACE FUNCTION {schema}.first_state(
    gated boolean, delayed boolean, concurrency_key text
) RETURNS smallint LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN gated THEN {blocked} WHEN delayed THEN {scheduled}
    WHEN concurrency_key IS NOT NULL THEN {awaiting_key_slot} ELSE {ready}
END;

-- name: ordering_lock
-- A transaction takes this lock in shared mode before it numbers a job of the key. `pass_turns`
-- tests it. Keys share 32 locks, so that any number of them fit in the server's lock table.
CREATE OR REPLACE FUNCTION {schema}.ordering_lock(key text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN {schema}.lock_key('ordering', '') # (hashtext(key) & 31);

-- name: options
-- The fields are those of `CheckedOptions` in model/inserts.py.
DO $$ BEGIN
    CREATE TYPE {schema}.options_v{version} AS (kind text, {option_fields}, parents bigint[]);
EXCEPTION WHEN duplicate_object THEN NULL; -- The routines are installed again after a rename.
END $$;

-- name: unknown_parent
CREATE OR REPLACE FUNCTION {schema}.unknown_parent(parents bigint[]) RETURNS bigint
LANGUAGE plpgsql STABLE {planner_settings} AS $$
BEGIN
    RETURN (
        SELECT min(p) FROM unnest(parents) p
        WHERE (SELECT 1 FROM {schema}.job WHERE id = p) IS NULL
          AND (SELECT 1 FROM {schema}.history WHERE id = p) IS NULL
    );
END $$;

-- name: add_tags
CREATE OR REPLACE FUNCTION {schema}.add_tags(tagged_id bigint, tags text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {schema}.tag SELECT key, value, tagged_id FROM json_each_text(tags::json)
    ON CONFLICT DO NOTHING;
END $$;

-- name: replace_job
-- Gives the job that waits under the coalesce key the new args, run time, expiry and tags. Returns
-- its id, or NULL if it takes no more. A job that was due and still is keeps its place, or a
-- stream of replacements would hold it at the back of its queue.
CREATE OR REPLACE FUNCTION {schema}.replace_job_v{version}(
    o {schema}.options_v{version}, new_args text, now bigint, due bigint
) RETURNS bigint LANGUAGE plpgsql {planner_settings} AS $$
DECLARE
    waiting record;
    is_contended boolean;
BEGIN
    PERFORM FROM {schema}.job
    WHERE kind = o.kind AND coalesce_key = o.coalesce_key AND claimed_at IS NULL
    FOR NO KEY UPDATE SKIP LOCKED;
    is_contended := NOT FOUND;
    SELECT id, queue, run_at, tags, ordering_key, concurrency_key INTO waiting FROM {schema}.job
    WHERE kind = o.kind AND coalesce_key = o.coalesce_key AND claimed_at IS NULL
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN RETURN NULL; END IF;
    -- Replacements that queue up for the row leave claims no gap to take it in. So if workers are
    -- running, and it has been due for a while with no job ahead of it, it stops absorbing.
    UPDATE {schema}.job SET claimed_at = now
    WHERE id = waiting.id AND is_contended AND due <= now AND waiting.run_at < now - 100000
      AND waiting.id = (
        SELECT id FROM {schema}.job WHERE state = {ready} AND queue = waiting.queue
        ORDER BY precedence, run_at, id LIMIT 1
      ) AND (
        SELECT 1 FROM {schema}.worker WHERE seen_at > now - 60000000 ORDER BY name LIMIT 1
      ) = 1;
    IF FOUND THEN RETURN NULL; END IF;
    UPDATE {schema}.job SET args = new_args, tags = o.tags, delay = o.delay,
        expires_at = coalesce(o.expires_at, now + o.expires),
        run_at = CASE WHEN due > now THEN due ELSE least(run_at, due) END,
        state = CASE WHEN due > now AND state <> {blocked} THEN {scheduled} ELSE state END
    WHERE id = waiting.id;
    IF waiting.tags IS DISTINCT FROM o.tags THEN
        DELETE FROM {schema}.tag WHERE job_id = waiting.id;
        PERFORM {schema}.add_tags(waiting.id, o.tags);
    END IF;
    -- The job may have given up a slot of its key, or been passed over while it was locked.
    IF coalesce(waiting.ordering_key, waiting.concurrency_key) IS NOT NULL THEN
        INSERT INTO {schema}.review (queue, ordering_key, concurrency_key)
        VALUES (waiting.queue, waiting.ordering_key, waiting.concurrency_key);
    END IF;
    RETURN waiting.id;
END $$;

-- name: insert_job
-- Inserts one job with any options. Returns `new_id`, or the id of the job that it duplicates.
-- A batch gives the time at which it took its ids, because searches rely on ids rising with time.
CREATE OR REPLACE FUNCTION {schema}.insert_job_v{version}(
    new_id bigint, o {schema}.options_v{version}, new_args text, trace text, is_linked boolean,
    numbered_at bigint DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql {planner_settings} AS $$
DECLARE
    now bigint := {schema}.clock();
    due bigint := greatest(o.run_at, now + o.delay, now);
    other bigint;
    has_expired boolean;
BEGIN
    WHILE o.idempotency_key IS NOT NULL AND other IS NULL LOOP
        INSERT INTO {schema}.inbox VALUES (o.kind, o.idempotency_key, new_id)
        ON CONFLICT DO NOTHING RETURNING job_id INTO other;
        IF NOT FOUND THEN
            SELECT job_id INTO other FROM {schema}.inbox
            WHERE kind = o.kind AND idempotency_key = o.idempotency_key;
        END IF;
    END LOOP;
    IF other <> new_id THEN RETURN other; END IF;

    LOOP
        other := CASE o.on_duplicate
            WHEN 'replace' THEN {schema}.replace_job_v{version}(o, new_args, now, due)
        END;
        IF other IS NULL THEN
            INSERT INTO {schema}.job (
                id, run_at, created_at, precedence, state, linked, kind, args, traceparent, {options}
            ) VALUES (
                new_id, due, coalesce(numbered_at, now), -o.priority,
                {schema}.first_state(
                    o.ordering_key IS NOT NULL OR o.parents IS NOT NULL, due > now, o.concurrency_key
                ),
                is_linked::int, o.kind, new_args, trace, {option_values o}
            )
            ON CONFLICT (kind, coalesce_key) WHERE coalesce_key IS NOT NULL AND claimed_at IS NULL
            DO NOTHING;
            EXIT WHEN FOUND;
            CONTINUE WHEN o.on_duplicate = 'replace';
            -- The lock keeps claims off the other job until this transaction has ended.
            SELECT id, expires_at <= now INTO other, has_expired FROM {schema}.job
            WHERE kind = o.kind AND coalesce_key = o.coalesce_key AND claimed_at IS NULL
            FOR KEY SHARE;
            IF has_expired THEN -- It will never run, so it stops absorbing.
                UPDATE {schema}.job SET claimed_at = now WHERE id = other;
                CONTINUE;
            END IF;
        END IF;
        IF other IS NOT NULL THEN
            UPDATE {schema}.inbox SET job_id = other
            WHERE kind = o.kind AND idempotency_key = o.idempotency_key;
            INSERT INTO {schema}.deferred_hint
            SELECT queue FROM {schema}.job WHERE id = other AND queue <> o.queue;
            RETURN other;
        END IF;
    END LOOP;

    IF o.tags IS NOT NULL THEN PERFORM {schema}.add_tags(new_id, o.tags); END IF;
    IF o.parents IS NOT NULL THEN
        -- Pruning cannot see this child before the commit, and could delete a parent. It can
        -- see this lock, whose key gives the minute in which the transaction began.
        PERFORM pg_advisory_xact_lock_shared(
            hashtext('pumphouse:{name}:children'),
            floor(date_part('epoch', transaction_timestamp()) / 60)::integer
        );
        INSERT INTO {schema}.dependency
        SELECT DISTINCT p, new_id, coalesce(
            (SELECT state FROM {schema}.history WHERE id = p AND state = {succeeded}),
            {dependency.new}
        ), o.queue
        FROM unnest(o.parents) p;
        INSERT INTO {schema}.review (queue, job_id) VALUES (o.queue, new_id);
    ELSIF coalesce(o.ordering_key, o.concurrency_key) IS NOT NULL THEN
        INSERT INTO {schema}.review (queue, ordering_key, concurrency_key)
        VALUES (o.queue, o.ordering_key, o.concurrency_key);
    END IF;
    RETURN new_id;
END $$;

-- name: add_job
-- This is a short path for the commonest call: one job with no options but these, in a transaction
-- of its own. Setting the search path would be a tenth of its work, so instead every name and
-- operator is qualified with its schema.
CREATE OR REPLACE FUNCTION {schema}.add_job(
    args text, traceparent text, linked smallint, kind text, queue text, precedence integer,
    delay bigint, max_attempts integer, timeout bigint, retry_delay bigint
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    now bigint := {schema}.clock();
    new_id bigint;
    woke boolean;
BEGIN
    INSERT INTO {schema}.job (
        id, run_at, created_at, precedence, state, linked, queue, kind, args, max_attempts, timeout,
        retry_delay, traceparent, delay
    ) VALUES (
        {schema}.next_job_id(now), now OPERATOR(pg_catalog.+) delay, now, precedence,
        {schema}.first_state(false, delay OPERATOR(pg_catalog.>) 0, NULL), linked, queue, kind,
        args, max_attempts, timeout, retry_delay, traceparent, delay
    )
    RETURNING id, (SELECT {schema}.wake(add_job.queue) FROM {schema}.hinting) INTO new_id, woke;
    RETURN new_id;
END $$;

-- name: take_idempotency_keys
-- Gives each key that is free to the job at the same place in `ids`. Returns, for each job, the id
-- that holds its key, or its own if it has none.
CREATE OR REPLACE FUNCTION {schema}.take_idempotency_keys(ids bigint[], kinds text[], keys text[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    taken bigint;
    holders bigint[];
BEGIN
    LOOP
        -- Keys are taken in one order, so that two batches never deadlock over them.
        INSERT INTO {schema}.inbox
        SELECT * FROM (SELECT unnest(kinds) AS kind, unnest(keys) AS key, unnest(ids) AS id) given
        WHERE key IS NOT NULL ORDER BY kind COLLATE "C", key COLLATE "C", id
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS taken = ROW_COUNT;
        IF taken = cardinality(array_remove(keys, NULL)) THEN RETURN ids; END IF;
        holders := ARRAY(
            SELECT CASE WHEN key IS NULL THEN id ELSE (
                SELECT job_id FROM {schema}.inbox WHERE kind = given.kind AND idempotency_key = key
            ) END
            FROM (SELECT unnest(kinds) AS kind, unnest(keys) AS key, unnest(ids) AS id) given
        );
        -- A key may have been pruned since the insert met it.
        IF array_position(holders, NULL) IS NULL THEN RETURN holders; END IF;
    END LOOP;
END $$;

-- name: add_jobs
-- Inserts an `InsertSet`, whose args come one to a line. Returns the ids as a JSON array. An
-- unknown parent is returned as a bare number, since an error would abort the caller's transaction.
-- After its array, `option_of` may have a line with each job's idempotency key, so that jobs which
-- differ only in those can share their options. Such jobs have no parents and no coalesce keys.
CREATE OR REPLACE FUNCTION {schema}.add_jobs(
    all_options text, option_of text, all_args text, trace text, is_linked boolean
) RETURNS text LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp {planner_settings}
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    options {schema}.options_v{version}[];
    now bigint := {schema}.clock();
    lines text[] := string_to_array(option_of, E'\n', '');
    indexes integer[] := lines[1];
    ids bigint[];
    holders bigint[];
    queues text[];
    has_keys boolean;
    has_relations boolean; -- Some job may have to do with one that is stored already.
    has_parents boolean;
    has_tags boolean;
    missing bigint;
    n integer;
    job_options {schema}.options_v{version};
    needs_new_ids boolean := false;
    new_id bigint;
BEGIN
    IF cardinality(indexes) = 1 THEN -- A single job skips the set-up that a batch needs.
        job_options := json_populate_record(job_options, all_options::json -> 0);
        IF job_options.parents IS NULL THEN
            IF job_options.ordering_key IS NOT NULL THEN
                PERFORM pg_advisory_xact_lock_shared({schema}.ordering_lock(job_options.ordering_key));
            END IF;
            new_id := {schema}.insert_job_v{version}(
                {schema}.next_job_id(now), job_options, all_args, trace, is_linked
            );
            INSERT INTO {schema}.deferred_hint VALUES (job_options.queue);
            RETURN '[' || new_id || ']';
        END IF;
    END IF;
    options := ARRAY(
        SELECT o
        FROM json_populate_recordset(NULL::{schema}.options_v{version}, all_options::json) o
    );
    SELECT array_agg(DISTINCT queue), bool_or(coalesce(ordering_key, concurrency_key) IS NOT NULL),
        bool_or(coalesce(idempotency_key, coalesce_key) IS NOT NULL OR 0 < ANY (parents)),
        bool_or(parents IS NOT NULL), bool_or(tags IS NOT NULL)
    INTO queues, has_keys, has_relations, has_parents, has_tags FROM unnest(options);
    IF has_keys THEN
        PERFORM pg_advisory_xact_lock_shared({schema}.ordering_lock(ordering_key))
        FROM unnest(options);
    END IF;
    PERFORM {schema}.forget_last_id();
    new_id := {schema}.unused_id(nextval('{schema}.job_id'));
    ids := new_id || ARRAY(
        SELECT nextval('{schema}.job_id') FROM generate_series(2, cardinality(indexes))
    );

    IF has_relations THEN
        missing := {schema}.unknown_parent(
            ARRAY(SELECT DISTINCT p FROM unnest(options) o, unnest(o.parents) p WHERE p > 0)
        );
        IF missing IS NOT NULL THEN RETURN missing; END IF;
        PERFORM {schema}.take_idempotency_keys(
            array_agg(ids[ordinality]), array_agg(kind), array_agg(idempotency_key)
        )
        FROM unnest(options) WITH ORDINALITY WHERE idempotency_key IS NOT NULL HAVING count(*) > 0;
        lines := string_to_array(all_args, E'\n');
        -- A FOR loop would copy `options` into a form in which a subscript takes linear time.
        FOREACH n IN ARRAY ARRAY(
            SELECT place FROM unnest(indexes) WITH ORDINALITY j (index, place)
            ORDER BY (options[index + 1]).coalesce_key,
                (options[index + 1]).coalesce_key || (options[index + 1]).kind, place
        ) LOOP
            job_options := options[indexes[n] + 1];
            IF job_options.parents IS NOT NULL THEN
                job_options.parents := ARRAY(
                    SELECT CASE WHEN p < 0 THEN ids[-p] ELSE p END
                    FROM unnest(job_options.parents) p
                );
                needs_new_ids := needs_new_ids OR ids[n] < ANY (job_options.parents);
            END IF;
            -- A parent may be a duplicate of a job whose id is above this batch's. Under one
            -- ordering key it and the child would wait for each other, so the rest get new ids.
            new_id := ids[n];
            IF needs_new_ids THEN
                new_id := nextval('{schema}.job_id');
                UPDATE {schema}.inbox SET job_id = new_id WHERE job_id = ids[n];
            END IF;
            ids[n] := {schema}.insert_job_v{version}(
                new_id, job_options, lines[n], trace, is_linked,
                CASE WHEN NOT needs_new_ids THEN now END
            );
        END LOOP;
    ELSE
        IF cardinality(lines) > 1 THEN
            holders := {schema}.take_idempotency_keys(
                ids, ARRAY(SELECT (options[index + 1]).kind FROM unnest(indexes) index), lines[2:]
            );
        END IF;
        INSERT INTO {schema}.job (
            id, run_at, created_at, precedence, state, watched, linked, kind, args, traceparent,
            {options}
        )
        SELECT j.id, greatest(o.run_at, now + o.delay), now, -o.priority,
            {schema}.first_state(
                o.ordering_key IS NOT NULL OR o.parents IS NOT NULL,
                greatest(o.run_at, now + o.delay) > now, o.concurrency_key
            ),
            CASE WHEN has_parents AND j.id IN (SELECT ids[-unnest(parents)] FROM unnest(options))
                THEN {watched.by_child} ELSE 0 END,
            is_linked::int, o.kind, j.args, trace, {option_values o j.key}
        FROM (
            SELECT unnest(ids) AS id, options[unnest(indexes) + 1] AS o, unnest(holders) AS holder,
                unnest(lines[2:]) AS key, string_to_table(all_args, E'\n') AS args
        ) j, LATERAL (SELECT (j.o).*) o
        WHERE j.holder IS NULL OR j.holder = j.id;
        IF has_tags THEN
            INSERT INTO {schema}.tag
            SELECT t.key, t.value, j.id FROM (
                SELECT unnest(ids) AS id, (options[unnest(indexes) + 1]).tags,
                    unnest(holders) AS holder
            ) j, json_each_text(j.tags::json) t
            WHERE j.holder IS NULL OR j.holder = j.id
            ON CONFLICT DO NOTHING;
        END IF;
        ids := coalesce(holders, ids);
        -- No parent can end before this commit, so they are watched at once and need no review.
        IF has_parents THEN
            INSERT INTO {schema}.dependency
            SELECT ids[-unnest((options[index + 1]).parents)], ids[place], {dependency.watching},
                (options[index + 1]).queue
            FROM unnest(indexes) WITH ORDINALITY j (index, place);
        END IF;
        IF has_keys THEN
            INSERT INTO {schema}.review (queue, ordering_key, concurrency_key)
            SELECT DISTINCT queue, ordering_key, concurrency_key FROM unnest(options)
            WHERE coalesce(ordering_key, concurrency_key) IS NOT NULL;
        END IF;
    END IF;

    INSERT INTO {schema}.deferred_hint
    SELECT unnest(
        CASE WHEN cardinality(queues) > {max.queues_woken_by_name} THEN ARRAY[''] ELSE queues END
    );
    RETURN to_json(ids);
END $$;

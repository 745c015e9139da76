SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA pumphouse;
CREATE TYPE pumphouse.claimed AS (
	precedence integer,
	run_at bigint,
	id bigint,
	kind text,
	args text,
	attempt integer,
	max_attempts integer,
	timeout bigint,
	traceparent text,
	flags integer
);
CREATE TYPE pumphouse.options AS (
	kind text,
	queue text,
	priority integer,
	delay bigint,
	run_at bigint,
	max_attempts integer,
	timeout bigint,
	retry_delay bigint,
	idempotency_key text,
	coalesce_key text,
	ordering_key text,
	concurrency_key text,
	parents bigint[],
	after_any_outcome boolean
);
CREATE FUNCTION pumphouse.add_job(args text, traceparent text, linked smallint, kind text, queue text, precedence integer, delay bigint, max_attempts integer, timeout bigint, retry_delay bigint) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    AS $$
DECLARE
    now bigint := "pumphouse".clock();
    new_id bigint;
    woke boolean;
BEGIN
    INSERT INTO "pumphouse".job (
        id, run_at, created_at, precedence, state, linked, queue, kind, args, max_attempts, timeout,
        retry_delay, traceparent
    ) VALUES (
        pg_catalog.nextval('"pumphouse".job_id'), now OPERATOR(pg_catalog.+) delay, now, precedence,
        "pumphouse".first_state(false, delay OPERATOR(pg_catalog.>) 0, NULL), linked, queue, kind, args,
        max_attempts, timeout, retry_delay, traceparent
    )
    RETURNING id, (SELECT "pumphouse".wake(add_job.queue) FROM "pumphouse".hinting) INTO new_id, woke;
    RETURN new_id;
END $$;
CREATE FUNCTION pumphouse.add_jobs(all_options text, option_of text, all_args text, trace text, is_linked boolean) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
DECLARE
    options "pumphouse".options[];
    now bigint := "pumphouse".clock();
    indexes integer[] := option_of;
    ids bigint[];
    queues text[];
    has_keys boolean;
    has_relations boolean;
    missing bigint;
    item record;
    one "pumphouse".options;
    overtaken boolean := false;
    new_id bigint;
BEGIN
    IF cardinality(indexes) = 1 THEN
        one := json_populate_record(one, all_options::json -> 0);
        IF one.parents IS NULL THEN
            new_id := "pumphouse".insert_job(nextval('"pumphouse".job_id'), one, all_args, trace, is_linked);
            INSERT INTO "pumphouse".deferred_hint VALUES (one.queue);
            RETURN '[' || new_id || ']';
        END IF;
    END IF;
    options := ARRAY(
        SELECT o FROM json_populate_recordset(NULL::"pumphouse".options, all_options::json) o
    );
    SELECT array_agg(DISTINCT queue), bool_or(coalesce(ordering_key, concurrency_key) IS NOT NULL),
           bool_or(coalesce(idempotency_key, coalesce_key) IS NOT NULL OR parents IS NOT NULL)
    INTO queues, has_keys, has_relations FROM unnest(options);
    ids := ARRAY(SELECT nextval('"pumphouse".job_id') FROM generate_series(1, cardinality(indexes)));
    IF has_relations THEN
        missing := "pumphouse".unknown_parent(
            ARRAY(SELECT DISTINCT p FROM unnest(options) o, unnest(o.parents) p WHERE p > 0)
        );
        IF missing IS NOT NULL THEN RETURN missing; END IF;
        INSERT INTO "pumphouse".inbox
        SELECT kind, idempotency_key, ids[ordinality] FROM unnest(options) WITH ORDINALITY
        WHERE idempotency_key IS NOT NULL AND cardinality(ids) > 1
        ORDER BY kind, idempotency_key ON CONFLICT DO NOTHING;
        FOR item IN
            SELECT j.n, j.args, o.value
            FROM ROWS FROM (unnest(indexes), string_to_table(all_args, E'\n'))
                WITH ORDINALITY j (index, args, n)
            JOIN (SELECT unnest(options) AS value, generate_subscripts(options, 1) - 1 AS index) o
                USING (index)
            ORDER BY (o.value).coalesce_key, (o.value).coalesce_key || (o.value).kind, j.n
        LOOP
            one := item.value;
            IF one.parents IS NOT NULL THEN
                one.parents := ARRAY(
                    SELECT CASE WHEN p < 0 THEN ids[-p] ELSE p END FROM unnest(one.parents) p
                );
                overtaken := overtaken OR ids[item.n] < ANY (one.parents);
            END IF;
            new_id := ids[item.n];
            IF overtaken THEN
                new_id := nextval('"pumphouse".job_id');
                UPDATE "pumphouse".inbox SET job_id = new_id WHERE job_id = ids[item.n];
            END IF;
            ids[item.n] := "pumphouse".insert_job(new_id, one, item.args, trace, is_linked);
        END LOOP;
    ELSE
        INSERT INTO "pumphouse".job (
            id, run_at, created_at, precedence, state, linked, after_any_outcome, queue, kind, args,
            max_attempts, timeout, retry_delay, traceparent, ordering_key, concurrency_key
        )
        SELECT j.id, greatest(o.run_at, now + o.delay), now, -o.priority,
            "pumphouse".first_state(
                o.ordering_key IS NOT NULL, greatest(o.run_at, now + o.delay) > now,
                o.concurrency_key
            ),
            is_linked::int, 0, o.queue, o.kind, j.args, o.max_attempts, o.timeout, o.retry_delay,
            trace, o.ordering_key, o.concurrency_key
        FROM (
            SELECT unnest(ids) AS id, unnest(indexes) + 1 AS index,
                   string_to_table(all_args, E'\n') AS args
        ) j
        JOIN unnest(options) WITH ORDINALITY o ON o.ordinality = j.index;
        IF has_keys THEN
            INSERT INTO "pumphouse".review (queue, ordering_key, concurrency_key)
            SELECT DISTINCT queue, ordering_key, concurrency_key FROM unnest(options)
            WHERE coalesce(ordering_key, concurrency_key) IS NOT NULL;
        END IF;
    END IF;
    INSERT INTO "pumphouse".deferred_hint
    SELECT unnest(CASE WHEN cardinality(queues) > 16 THEN ARRAY[''] ELSE queues END);
    RETURN to_json(ids);
END $$;
CREATE FUNCTION pumphouse.checked_name(value text, what text, most integer) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $_$
BEGIN
    IF length(value) NOT BETWEEN 1 AND most OR value ~ '[\u0001-\u001f\u007f]| $' THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s %L is not allowed: give 1 to %s characters, with no control character and no'
            ' space at the end.', what, left(value, 60), most
        );
    END IF;
    RETURN value;
END $_$;
CREATE FUNCTION pumphouse.claim(queues text[], bounds bigint[], new_token bigint, lease bigint, claimer text, woken_by smallint) RETURNS SETOF pumphouse.claimed
    LANGUAGE plpgsql
    AS $$
DECLARE
    ignored text := set_config('synchronous_commit', 'off', true);
    began bigint := "pumphouse".clock();
    now bigint := began;
    total integer := 0;
    holds_lock boolean;
    this text;
    room integer;
    allowed bigint;
    taken integer;
    status integer;
    next_due bigint;
    has_settings boolean;
    first_permit bigint;
    settings "pumphouse".queue;
BEGIN
    FOR n IN 1..cardinality(queues) LOOP
        this := queues[n];
        room := bounds[4 * n - 3] - total;
        IF room > 0 AND bounds[4 * n] = 0 THEN
            status := CASE
                WHEN NOT pg_try_advisory_lock("pumphouse".lock_key('committing', this)) THEN 16
                WHEN pg_advisory_unlock("pumphouse".lock_key('committing', this)) THEN 0
            END;
            SELECT room, EXISTS (SELECT FROM "pumphouse".queue WHERE name = this),
                CASE WHEN EXISTS (SELECT FROM "pumphouse".review WHERE queue = this)
                    THEN status | 8 ELSE status END,
                (
                    SELECT run_at FROM "pumphouse".job WHERE state = 2 AND queue = this
                    ORDER BY run_at LIMIT 1
                )
            INTO allowed, has_settings, status, next_due;
            IF next_due <= "pumphouse".clock() THEN
                SELECT status | p.flags, p.due, "pumphouse".clock() INTO status, next_due, now
                FROM "pumphouse".promote(this, room) p;
            END IF;
        ELSE
            SELECT room, room > 0 AND EXISTS (SELECT FROM "pumphouse".queue WHERE name = this), 0, NULL
            INTO allowed, has_settings, status, next_due;
        END IF;
        IF has_settings THEN
            SELECT * INTO settings FROM "pumphouse".queue WHERE name = this;
            IF settings.paused = 1 THEN
                allowed := 0;
            ELSIF coalesce(settings.max_running, settings.permit_interval) IS NOT NULL THEN
                IF holds_lock THEN
                    SELECT * INTO settings FROM "pumphouse".queue WHERE name = this
                    FOR NO KEY UPDATE SKIP LOCKED;
                ELSE
                    SELECT * INTO settings FROM "pumphouse".queue WHERE name = this FOR NO KEY UPDATE;
                END IF;
                IF NOT FOUND THEN
                    room := 0;
                    allowed := 0;
                END IF;
                holds_lock := true;
                now := "pumphouse".clock();
                IF settings.max_running IS NOT NULL THEN
                    SELECT least(allowed, settings.max_running - count(*)), status | 4
                        | CASE WHEN 2 * (count(*) + room) < settings.max_running THEN 32 ELSE 0 END
                    INTO allowed, status
                    FROM "pumphouse".job WHERE state = 1 AND queue = this;
                END IF;
                IF settings.permit_interval IS NOT NULL THEN
                    first_permit := now - (coalesce(settings.burst, 1) - 1) * settings.permit_interval;
                    IF settings.next_permit >= first_permit - 10000 THEN
                        first_permit := settings.next_permit;
                    END IF;
                    allowed := least(
                        allowed,
                        (now - first_permit + settings.permit_interval) / settings.permit_interval
                    );
                END IF;
            END IF;
        END IF;
        IF allowed > 0 THEN
            RETURN QUERY
            UPDATE "pumphouse".job
            SET state = 1, attempt = attempt + 1, token = new_token,
                lease_until = now + lease, claimed_at = greatest(now, run_at), worker = claimer,
                wake_source = woken_by
            WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM "pumphouse".job
                WHERE state = 0 AND queue = this AND (precedence, run_at, id)
                    > (bounds[4 * n - 2], bounds[4 * n - 1], bounds[4 * n])
                ORDER BY precedence, run_at, id LIMIT allowed FOR UPDATE SKIP LOCKED
            ))
            RETURNING precedence, run_at, id, kind, args, attempt, max_attempts, timeout,
                traceparent,
                CASE WHEN ordering_key IS NULL AND concurrency_key IS NULL THEN 0
                    ELSE (SELECT "pumphouse".keep_durable()) END
                + CASE WHEN watched = 0 THEN 0 ELSE 2 END
                + CASE WHEN leases_lost >= 2 THEN 4 ELSE 0 END
                + CASE WHEN traceparent IS NOT NULL AND attempt = 1 AND linked = 0
                    AND run_at = created_at THEN 8 ELSE 0 END;
            GET DIAGNOSTICS taken = ROW_COUNT;
            total := total + taken;
        ELSE
            taken := 0;
        END IF;
        IF has_settings THEN
            IF holds_lock AND taken > 0 THEN
                ignored := "pumphouse".keep_durable();
                IF current_setting('transaction_isolation') <> 'read committed' THEN
                    UPDATE "pumphouse".queue SET paused = paused WHERE name = this;
                END IF;
            END IF;
            IF settings.paused = 0 AND settings.permit_interval IS NOT NULL THEN
                first_permit := first_permit + taken * settings.permit_interval;
                IF taken > 0 THEN
                    UPDATE "pumphouse".queue SET next_permit = first_permit WHERE name = this;
                END IF;
                IF taken >= allowed AND allowed < room AND first_permit > now THEN
                    next_due := least(next_due, first_permit);
                END IF;
            END IF;
        END IF;
        RETURN NEXT ROW(
            status | CASE WHEN taken < allowed THEN 0 WHEN allowed < room THEN 2 ELSE 1 END,
            next_due, began, NULL, NULL, taken, NULL, "pumphouse".clock(), NULL, NULL
        )::"pumphouse".claimed;
    END LOOP;
END $$;
CREATE FUNCTION pumphouse.clock() RETURNS bigint
    LANGUAGE sql
    RETURN ((date_part('epoch'::text, clock_timestamp()) * (1000000)::double precision))::bigint;
CREATE FUNCTION pumphouse.complete(ids bigint[], tokens bigint[], starts bigint[], causes smallint[], results text[], freed text[]) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '100ms'
    AS $$
DECLARE
    now bigint := "pumphouse".clock();
    moved bigint;
    this text;
BEGIN
    WITH done AS (
        DELETE FROM "pumphouse".job j
        USING (
            SELECT unnest(ids) AS id, unnest(tokens) AS token, unnest(starts) AS started_at,
                   unnest(causes) AS cause, unnest(results) AS result
        ) o
        WHERE j.id BETWEEN o.id AND o.id AND j.token = o.token AND j.watched = 0
        RETURNING j.id, j.run_at, j.created_at, greatest(now, o.started_at), j.claimed_at,
            o.started_at, j.precedence, j.attempt, 5, j.after_any_outcome, j.wake_source,
            o.cause, j.queue, j.kind, j.args, j.worker, o.result, j.max_attempts, j.timeout,
            j.retry_delay, j.traceparent, j.idempotency_key, j.coalesce_key, j.ordering_key,
            j.concurrency_key, NULL, j.progress
    )
    INSERT INTO "pumphouse".history SELECT * FROM done;
    GET DIAGNOSTICS moved = ROW_COUNT;
    FOREACH this IN ARRAY freed LOOP
        PERFORM "pumphouse".wake(this) FROM "pumphouse".hinting;
    END LOOP;
    IF moved = cardinality(ids) THEN RETURN NULL; END IF;
    RETURN to_json(ARRAY(
        SELECT id FROM "pumphouse".history
        WHERE id = ANY (ids) AND state + 0 = 5 AND finished_at >= now
    ));
END $$;
CREATE FUNCTION pumphouse.enqueue(kind text, args anycompatible DEFAULT '{}'::text, queue text DEFAULT 'default'::text, priority integer DEFAULT 0, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, timeout interval DEFAULT NULL::interval, retry_delay interval DEFAULT NULL::interval, idempotency_key text DEFAULT NULL::text, coalesce_key text DEFAULT NULL::text, ordering_key text DEFAULT NULL::text, concurrency_key text DEFAULT NULL::text, depends_on bigint[] DEFAULT NULL::bigint[], after_any_outcome boolean DEFAULT false, traceparent text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    body text := coalesce(args::text, 'null');
    parents bigint[] := nullif(depends_on, '{}');
    problem text;
    new_id bigint;
BEGIN
    problem := CASE
        WHEN kind IS NULL OR queue IS NULL OR priority IS NULL
            THEN 'kind, queue and priority cannot be NULL.'
        WHEN priority = -2147483648 THEN 'priority must be above -2147483648.'
        WHEN octet_length(body) > 4194304
            THEN 'args are over the limit of 4 MiB: store the data elsewhere and pass a reference.'
        WHEN delay <> '0' AND run_at IS NOT NULL
            THEN 'delay and run_at are both given: give one of them.'
        WHEN delay NOT BETWEEN '0' AND '36500 days' THEN 'delay must be from 0 to 100 years.'
        WHEN run_at NOT BETWEEN '0001-01-01Z' AND '9999-01-01Z'
            THEN 'run_at must be before the year 9999.'
        WHEN timeout NOT BETWEEN '1 ms' AND '36500 days'
            OR retry_delay NOT BETWEEN '1 ms' AND '36500 days'
            THEN 'timeout and retry_delay must be from a millisecond to 100 years.'
        WHEN max_attempts < 1 THEN 'max_attempts must be 1 or more.'
        WHEN cardinality(parents) > 10000 THEN 'depends_on names over 10,000 jobs.'
    END;
    IF problem IS NULL AND parents IS NOT NULL THEN
        problem := CASE
            WHEN array_position(parents, NULL) IS NOT NULL THEN 'depends_on holds a NULL.'
            ELSE 'depends_on names job ' || "pumphouse".unknown_parent(parents)
                || ', which does not exist or has been pruned.'
        END;
    END IF;
    IF problem IS NULL AND length(body::json::text) > 200 THEN
        IF length(body) - length(replace(replace(body, '[', ''), '{', '')) > 100 AND (
            SELECT max(depth) > 100 FROM (
                SELECT sum(CASE WHEN mark IN ('[', '{') THEN 1 ELSE -1 END)
                    OVER (ROWS UNBOUNDED PRECEDING) AS depth
                FROM string_to_table(
                    regexp_replace(body, '"(?:[^"\\]|\\.)*"|[^][{}"]+', '', 'g'), NULL
                ) mark
            ) depths
        ) THEN
            problem := 'args are nested more than 100 levels deep: flatten them.';
        END IF;
    END IF;
    IF problem IS NOT NULL THEN RAISE invalid_parameter_value USING MESSAGE = problem; END IF;
    new_id := "pumphouse".insert_job(
        nextval('"pumphouse".job_id'),
        ROW(
            "pumphouse".checked_name(kind, 'kind', 128), "pumphouse".checked_name(queue, 'queue', 128),
            priority, coalesce(extract(epoch FROM delay) * 1000000, 0),
            extract(epoch FROM run_at) * 1000000, max_attempts,
            extract(epoch FROM timeout) * 1000000, extract(epoch FROM retry_delay) * 1000000,
            "pumphouse".checked_name(idempotency_key, 'idempotency_key', 255),
            CASE WHEN parents IS NULL
                THEN "pumphouse".checked_name(coalesce_key, 'coalesce_key', 255) END,
            "pumphouse".checked_name(ordering_key, 'ordering_key', 255),
            "pumphouse".checked_name(concurrency_key, 'concurrency_key', 255),
            parents, after_any_outcome
        )::"pumphouse".options,
        body,
        CASE WHEN traceparent ~ '^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$' THEN traceparent END,
        false
    );
    INSERT INTO "pumphouse".deferred_hint VALUES (queue);
    RETURN new_id;
END $_$;
CREATE FUNCTION pumphouse.first_state(gated boolean, delayed boolean, concurrency_key text) RETURNS smallint
    LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN gated THEN 3 WHEN delayed THEN 2 WHEN (concurrency_key IS NOT NULL) THEN 4 ELSE 0 END;
CREATE FUNCTION pumphouse.insert_job(new_id bigint, o pumphouse.options, new_args text, trace text, is_linked boolean) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    now bigint := "pumphouse".clock();
    due bigint := greatest(o.run_at, now + o.delay);
    other bigint;
BEGIN
    WHILE o.idempotency_key IS NOT NULL AND other IS NULL LOOP
        INSERT INTO "pumphouse".inbox VALUES (o.kind, o.idempotency_key, new_id)
        ON CONFLICT DO NOTHING RETURNING job_id INTO other;
        IF NOT FOUND THEN
            SELECT job_id INTO other FROM "pumphouse".inbox
            WHERE kind = o.kind AND idempotency_key = o.idempotency_key;
        END IF;
    END LOOP;
    IF other <> new_id THEN RETURN other; END IF;
    LOOP
        INSERT INTO "pumphouse".job (
            id, run_at, created_at, precedence, state, linked, after_any_outcome, queue, kind, args,
            max_attempts, timeout, retry_delay, traceparent, idempotency_key, coalesce_key,
            ordering_key, concurrency_key
        ) VALUES (
            new_id, due, now, -o.priority,
            "pumphouse".first_state(
                o.ordering_key IS NOT NULL OR o.parents IS NOT NULL, due > now, o.concurrency_key
            ),
            is_linked::int, (o.after_any_outcome IS TRUE)::int, o.queue, o.kind, new_args,
            o.max_attempts, o.timeout, o.retry_delay, trace, o.idempotency_key, o.coalesce_key,
            o.ordering_key, o.concurrency_key
        )
        ON CONFLICT (kind, coalesce_key) WHERE coalesce_key IS NOT NULL AND claimed_at IS NULL
        DO NOTHING;
        EXIT WHEN FOUND;
        SELECT id INTO other FROM "pumphouse".job
        WHERE kind = o.kind AND coalesce_key = o.coalesce_key AND claimed_at IS NULL
        FOR KEY SHARE;
        IF FOUND THEN
            UPDATE "pumphouse".inbox SET job_id = other
            WHERE kind = o.kind AND idempotency_key = o.idempotency_key;
            INSERT INTO "pumphouse".deferred_hint
            SELECT queue FROM "pumphouse".job WHERE id = other AND queue <> o.queue;
            RETURN other;
        END IF;
    END LOOP;
    IF o.parents IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock_shared(
            hashtext('pumphouse:pumphouse:children'),
            floor(date_part('epoch', transaction_timestamp()) / 60)::integer
        );
        INSERT INTO "pumphouse".dependency
        SELECT DISTINCT p, new_id, coalesce(
            (SELECT state FROM "pumphouse".history WHERE id = p AND state = 5), 0
        ), o.queue
        FROM unnest(o.parents) p;
        INSERT INTO "pumphouse".review (queue, job_id) VALUES (o.queue, new_id);
    ELSIF coalesce(o.ordering_key, o.concurrency_key) IS NOT NULL THEN
        INSERT INTO "pumphouse".review (queue, ordering_key, concurrency_key)
        VALUES (o.queue, o.ordering_key, o.concurrency_key);
    END IF;
    RETURN new_id;
END $$;
CREATE FUNCTION pumphouse.keep_durable() RETURNS integer
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (set_config('synchronous_commit', NULL, true) IS NOT NULL)::int;
END $$;
CREATE FUNCTION pumphouse.lock_key(purpose text, subject text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN hashtextextended(((('pumphouse:pumphouse:'::text || purpose) || ':'::text) || subject), (0)::bigint);
CREATE FUNCTION pumphouse.promote(this text, room integer, OUT flags integer, OUT due bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    now bigint := "pumphouse".clock();
    moved integer;
BEGIN
    WITH promoted AS (
        UPDATE "pumphouse".job SET state = "pumphouse".first_state(false, false, concurrency_key)
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM "pumphouse".job
            WHERE state = 2 AND queue = this AND run_at <= now
            ORDER BY run_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING concurrency_key
    ), reviews AS (
        INSERT INTO "pumphouse".review (queue, concurrency_key)
        SELECT this, concurrency_key FROM promoted WHERE concurrency_key IS NOT NULL
    )
    SELECT count(*), CASE WHEN count(concurrency_key) > 0 THEN 8 ELSE 0 END, (
        SELECT run_at FROM "pumphouse".job
        WHERE state = 2 AND queue = this AND run_at > now ORDER BY run_at LIMIT 1
    )
    INTO moved, flags, due FROM promoted;
    IF moved = 1000 THEN due := now; END IF;
    IF moved > room THEN INSERT INTO "pumphouse".deferred_hint VALUES (this); END IF;
END $$;
CREATE FUNCTION pumphouse.send_hint(payload text) RETURNS boolean
    LANGUAGE sql
    RETURN (pg_notify('pumphouse'::text, payload) IS NOT NULL);
CREATE FUNCTION pumphouse.tune_for_claims(is_local boolean) RETURNS boolean
    LANGUAGE sql
    RETURN (ARRAY[set_config('enable_seqscan'::text, 'off'::text, is_local), set_config('enable_bitmapscan'::text, 'off'::text, is_local), set_config('enable_sort'::text, 'off'::text, is_local), set_config('jit'::text, 'off'::text, is_local), set_config('plan_cache_mode'::text, 'force_generic_plan'::text, is_local), set_config('lock_timeout'::text, '8s'::text, is_local)] IS NOT NULL);
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE pumphouse.history (
    id bigint NOT NULL,
    run_at bigint NOT NULL,
    created_at bigint NOT NULL,
    finished_at bigint NOT NULL,
    claimed_at bigint,
    started_at bigint,
    precedence integer NOT NULL,
    attempt integer NOT NULL,
    state smallint NOT NULL,
    after_any_outcome smallint NOT NULL,
    wake_source smallint,
    wait_cause smallint,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args text NOT NULL,
    worker text,
    result text,
    max_attempts integer,
    timeout bigint,
    retry_delay bigint,
    traceparent text,
    idempotency_key text COLLATE pg_catalog."C",
    coalesce_key text COLLATE pg_catalog."C",
    ordering_key text COLLATE pg_catalog."C",
    concurrency_key text COLLATE pg_catalog."C",
    error text,
    progress text
)
WITH (autovacuum_vacuum_scale_factor='0.05');
CREATE TABLE pumphouse.job (
    id bigint NOT NULL,
    run_at bigint NOT NULL,
    created_at bigint NOT NULL,
    precedence integer NOT NULL,
    state smallint NOT NULL,
    watched smallint DEFAULT 0 NOT NULL,
    attempt integer DEFAULT 0 NOT NULL,
    linked smallint DEFAULT 0 NOT NULL,
    after_any_outcome smallint DEFAULT 0 NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args text NOT NULL,
    token bigint,
    lease_until bigint,
    claimed_at bigint,
    wake_source smallint,
    worker text,
    max_attempts integer,
    timeout bigint,
    retry_delay bigint,
    traceparent text,
    idempotency_key text COLLATE pg_catalog."C",
    coalesce_key text COLLATE pg_catalog."C",
    ordering_key text COLLATE pg_catalog."C",
    concurrency_key text COLLATE pg_catalog."C",
    leases_lost smallint,
    cancel_requested smallint,
    committed smallint,
    unserved smallint,
    error text,
    progress text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', autovacuum_vacuum_cost_delay='1', vacuum_index_cleanup='on', vacuum_truncate=off);
CREATE FUNCTION pumphouse.unknown_parent(parents bigint[]) RETURNS bigint
    LANGUAGE sql STABLE
    RETURN (SELECT min(p.p) AS min FROM unnest(unknown_parent.parents) p(p) WHERE (((SELECT 1 FROM pumphouse.job WHERE (job.id = p.p)) IS NULL) AND ((SELECT 1 FROM pumphouse.history WHERE (history.id = p.p)) IS NULL)));
CREATE FUNCTION pumphouse.wake(queue text) RETURNS boolean
    LANGUAGE sql
    RETURN CASE WHEN (queue = ''::text) THEN pumphouse.send_hint('w:'::text) WHEN ((NOT pg_try_advisory_xact_lock_shared(pumphouse.lock_key('committing'::text, queue))) OR pg_try_advisory_xact_lock(pumphouse.lock_key('notifying'::text, queue))) THEN pumphouse.send_hint(('w:'::text || queue)) ELSE false END;
CREATE FUNCTION pumphouse.wake_at_commit() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    DELETE FROM "pumphouse".deferred_hint WHERE ctid = NEW.ctid;
    PERFORM "pumphouse".wake(NEW.queue) FROM "pumphouse".hinting;
    RETURN NULL;
END $$;
CREATE TABLE pumphouse.attempt (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    run_at bigint NOT NULL,
    claimed_at bigint NOT NULL,
    started_at bigint,
    finished_at bigint NOT NULL,
    number integer NOT NULL,
    wake_source smallint,
    wait_cause smallint,
    outcome text NOT NULL,
    worker text,
    error text
);
ALTER TABLE pumphouse.attempt ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pumphouse.attempt_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE pumphouse.chore (
    name text NOT NULL COLLATE pg_catalog."C",
    worker text NOT NULL COLLATE pg_catalog."C",
    held_until bigint NOT NULL
);
CREATE TABLE pumphouse.declaration (
    owner text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL,
    seen_at bigint NOT NULL
);
CREATE UNLOGGED TABLE pumphouse.deferred_hint (
    queue text NOT NULL
)
WITH (vacuum_truncate=off);
CREATE TABLE pumphouse.dependency (
    parent_id bigint NOT NULL,
    child_id bigint NOT NULL,
    outcome smallint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE pumphouse.installation (
    id smallint NOT NULL,
    version integer NOT NULL,
    oldest_code integer NOT NULL,
    hints smallint NOT NULL
);
CREATE VIEW pumphouse.hinting AS
 SELECT
   FROM pumphouse.installation
  WHERE ((installation.hints = 1) AND (pg_notification_queue_usage() < (0.75)::double precision));
CREATE TABLE pumphouse.inbox (
    kind text NOT NULL COLLATE pg_catalog."C",
    idempotency_key text NOT NULL COLLATE pg_catalog."C",
    job_id bigint NOT NULL,
    expires_at bigint
);
CREATE SEQUENCE pumphouse.job_id
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE pumphouse.queue (
    name text NOT NULL COLLATE pg_catalog."C",
    paused smallint DEFAULT 0 NOT NULL,
    max_running integer,
    max_running_per_key integer,
    rate text,
    permit_interval bigint,
    burst integer,
    next_permit bigint DEFAULT 0 NOT NULL,
    ordering_on_failure text,
    retain bigint,
    retain_failed bigint,
    owner text COLLATE pg_catalog."C"
);
CREATE TABLE pumphouse.turn (
    queue text NOT NULL COLLATE pg_catalog."C",
    ordering_key text NOT NULL COLLATE pg_catalog."C",
    job_id bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');
CREATE VIEW pumphouse.live_job AS
 SELECT j.id,
    j.run_at,
    j.created_at,
    j.precedence,
    j.state,
    j.watched,
    j.attempt,
    j.linked,
    j.after_any_outcome,
    j.queue,
    j.kind,
    j.args,
    j.token,
    j.lease_until,
    j.claimed_at,
    j.wake_source,
    j.worker,
    j.max_attempts,
    j.timeout,
    j.retry_delay,
    j.traceparent,
    j.idempotency_key,
    j.coalesce_key,
    j.ordering_key,
    j.concurrency_key,
    j.leases_lost,
    j.cancel_requested,
    j.committed,
    j.unserved,
    j.error,
    j.progress,
        CASE
            WHEN (j.state = 1) THEN 'running'::text
            WHEN (j.state < 3) THEN 'pending'::text
            WHEN (j.state = 4) THEN COALESCE(( SELECT 'blocked'::text
               FROM pumphouse.queue q
              WHERE ((q.name = j.queue) AND (q.max_running_per_key > 0))), 'pending'::text)
            WHEN (( SELECT 1
               FROM pumphouse.dependency d
              WHERE ((d.child_id = j.id) AND (d.outcome <> 5) AND (NOT (EXISTS ( SELECT 1
                       FROM pumphouse.history p
                      WHERE ((p.id = d.parent_id) AND ((p.state = 5) OR (j.after_any_outcome = 1)))))))
             LIMIT 1) = 1) THEN 'blocked'::text
            WHEN ((j.ordering_key IS NOT NULL) AND (j.id <> COALESCE(( SELECT t.job_id
               FROM pumphouse.turn t
              WHERE ((t.queue = j.queue) AND (t.ordering_key = j.ordering_key))), ( SELECT o.id
               FROM pumphouse.job o
              WHERE ((o.queue = j.queue) AND (o.ordering_key >= j.ordering_key))
              ORDER BY o.ordering_key, o.id
             LIMIT 1)))) THEN 'blocked'::text
            ELSE 'pending'::text
        END AS status
   FROM pumphouse.job j;
CREATE VIEW pumphouse.jobs AS
 SELECT retained.id,
    retained.kind,
    retained.queue,
    retained.status AS state,
    retained.attempt,
    (retained.args)::json AS args,
    (retained.result)::json AS result,
    retained.error,
    (- retained.precedence) AS priority,
    retained.max_attempts,
    retained.worker,
    retained.idempotency_key,
    retained.coalesce_key,
    retained.ordering_key,
    retained.concurrency_key,
    to_timestamp(((retained.created_at)::double precision / ('1000000'::numeric)::double precision)) AS created_at,
    to_timestamp(((retained.run_at)::double precision / ('1000000'::numeric)::double precision)) AS run_at,
    to_timestamp(((retained.started_at)::double precision / ('1000000'::numeric)::double precision)) AS started_at,
    to_timestamp(((retained.finished_at)::double precision / ('1000000'::numeric)::double precision)) AS finished_at
   FROM ( SELECT live_job.status,
            live_job.id,
            live_job.kind,
            live_job.queue,
            live_job.attempt,
            live_job.args,
            live_job.error,
            live_job.precedence,
            live_job.max_attempts,
            live_job.worker,
            live_job.idempotency_key,
            live_job.coalesce_key,
            live_job.ordering_key,
            live_job.concurrency_key,
            live_job.created_at,
            live_job.run_at,
            NULL::text AS result,
            NULL::bigint AS started_at,
            NULL::bigint AS finished_at
           FROM pumphouse.live_job
          WHERE (live_job.state >= 3)
        UNION ALL
         SELECT 'pending'::text,
            job.id,
            job.kind,
            job.queue,
            job.attempt,
            job.args,
            job.error,
            job.precedence,
            job.max_attempts,
            job.worker,
            job.idempotency_key,
            job.coalesce_key,
            job.ordering_key,
            job.concurrency_key,
            job.created_at,
            job.run_at,
            NULL::text,
            NULL::bigint AS started_at,
            NULL::bigint AS finished_at
           FROM pumphouse.job
          WHERE (job.state = ANY (ARRAY[0, 2]))
        UNION ALL
         SELECT 'running'::text,
            job.id,
            job.kind,
            job.queue,
            job.attempt,
            job.args,
            job.error,
            job.precedence,
            job.max_attempts,
            job.worker,
            job.idempotency_key,
            job.coalesce_key,
            job.ordering_key,
            job.concurrency_key,
            job.created_at,
            job.run_at,
            NULL::text,
            job.claimed_at,
            NULL::bigint AS finished_at
           FROM pumphouse.job
          WHERE (job.state = 1)
        UNION ALL
         SELECT 'succeeded'::text,
            history.id,
            history.kind,
            history.queue,
            history.attempt,
            history.args,
            history.error,
            history.precedence,
            history.max_attempts,
            history.worker,
            history.idempotency_key,
            history.coalesce_key,
            history.ordering_key,
            history.concurrency_key,
            history.created_at,
            history.run_at,
            history.result,
            history.started_at,
            history.finished_at
           FROM pumphouse.history
          WHERE (history.state = 5)
        UNION ALL
         SELECT 'failed'::text,
            history.id,
            history.kind,
            history.queue,
            history.attempt,
            history.args,
            history.error,
            history.precedence,
            history.max_attempts,
            history.worker,
            history.idempotency_key,
            history.coalesce_key,
            history.ordering_key,
            history.concurrency_key,
            history.created_at,
            history.run_at,
            history.result,
            history.started_at,
            history.finished_at
           FROM pumphouse.history
          WHERE (history.state = 6)
        UNION ALL
         SELECT 'cancelled'::text,
            history.id,
            history.kind,
            history.queue,
            history.attempt,
            history.args,
            history.error,
            history.precedence,
            history.max_attempts,
            history.worker,
            history.idempotency_key,
            history.coalesce_key,
            history.ordering_key,
            history.concurrency_key,
            history.created_at,
            history.run_at,
            history.result,
            history.started_at,
            history.finished_at
           FROM pumphouse.history
          WHERE (history.state = 7)) retained;
CREATE TABLE pumphouse.review (
    queue text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    job_id bigint,
    parent_id bigint,
    ordering_key text COLLATE pg_catalog."C",
    concurrency_key text COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');
ALTER TABLE pumphouse.review ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME pumphouse.review_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE pumphouse.schedule (
    name text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL,
    owner text COLLATE pg_catalog."C",
    next_run_at bigint,
    last_run_at bigint,
    last_job_id bigint,
    error text
);
CREATE TABLE pumphouse.worker (
    name text NOT NULL COLLATE pg_catalog."C",
    seen_at bigint NOT NULL,
    report text NOT NULL
);
INSERT INTO pumphouse.attempt OVERRIDING SYSTEM VALUE VALUES (1, 2, 1735732799905482, 1735732799913939, 1735732799905482, 1735732799917436, 1, 1, 0, 'fatal', 'by hand', 'broken');
INSERT INTO pumphouse.attempt OVERRIDING SYSTEM VALUE VALUES (2, 3, 1735732799904891, 1735732799913939, 1735732799904891, 1735732799919887, 1, 1, 0, 'error', 'by hand', 'try again');
INSERT INTO pumphouse.dependency VALUES (1, 8, 5, 'default');
INSERT INTO pumphouse.dependency VALUES (4, 8, 1, 'default');
INSERT INTO pumphouse.history VALUES (1, 1735732799903442, 1735732799903442, 1735732799916068, 1735732799913939, 1735732799903442, 0, 1, 5, 0, 1, 0, 'default', 'echo', '"succeeded"', 'by hand', '{"text":"naïve 🚰 ''quoted'' \\","exact":9007199254740993}', NULL, NULL, NULL, NULL, 'once', NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.history VALUES (2, 1735732799905482, 1735732799904278, 1735732799917436, 1735732799913939, 1735732799905482, 0, 1, 6, 0, 1, 0, 'default', 'echo', '"failed"', 'by hand', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'stuck', NULL, 'broken', NULL);
INSERT INTO pumphouse.history VALUES (5, 1735732799920720, 1735732799920720, 1735732799920970, NULL, NULL, 0, 0, 7, 0, NULL, NULL, 'default', 'echo', '"cancelled"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.inbox VALUES ('echo', 'once', 1, NULL);
INSERT INTO pumphouse.installation VALUES (1, 1, 1, 1);
INSERT INTO pumphouse.job VALUES (3, 1735732800830221, 1735732799904891, 0, 2, 0, 1, 0, 0, 'default', 'echo', '"retried"', NULL, NULL, 1735732799913939, 1, 'by hand', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 'try again', NULL);
INSERT INTO pumphouse.job VALUES (6, 1735732799921943, 1735732799921943, 0, 3, 0, 0, 0, 0, 'default', 'echo', '"behind the failed"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'stuck', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (7, 1735732799922282, 1735732799922282, 0, 3, 0, 0, 0, 0, 'default', 'echo', '"behind the running"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'busy', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (8, 1735732799923516, 1735732799923516, 0, 3, 0, 0, 0, 0, 'default', 'echo', '"child"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (9, 1735732799924362, 1735732799924362, -5, 0, 0, 0, 0, 0, 'default', 'echo', '"coalescing"', NULL, NULL, NULL, NULL, NULL, 3, 600000000, NULL, NULL, NULL, 'refresh', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (10, 2681812799924669, 1735732799924669, 0, 2, 0, 0, 0, 0, 'default', 'echo', '"delayed"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (11, 1735732799924905, 1735732799924905, 0, 0, 0, 0, 0, 0, 'paused', 'echo', '"paused"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (13, 1735732799925331, 1735732799925331, 0, 4, 0, 0, 0, 0, 'limited', 'echo', '"over the cap"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'tenant', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (4, 1735732799905482, 1735732799905202, 0, 1, 2, 1, 0, 0, 'default', 'echo', '"running"', 2150229033035183509, 1735732829913939, 1735732799913939, 1, 'by hand', NULL, NULL, NULL, NULL, NULL, NULL, 'busy', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.job VALUES (12, 1735732799927806, 1735732799925120, 0, 0, 0, 0, 0, 0, 'limited', 'echo', '"within the cap"', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'tenant', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.queue VALUES ('default', 0, NULL, NULL, NULL, NULL, NULL, 0, NULL, 946080000000000, NULL, NULL);
INSERT INTO pumphouse.queue VALUES ('limited', 0, 2, 1, '100/s', 10000, 5, 0, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.queue VALUES ('paused', 1, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL);
INSERT INTO pumphouse.schedule VALUES ('nightly', 'default', '{"name":"nightly","cron":"0 3 * * *","kind":"echo","args":"tick","timezone":"Europe/Berlin","queue":"default","priority":0,"max_attempts":null,"timeout":null,"catch_up":"one","overlap":"allow"}', NULL, 1735780822520824, NULL, NULL, NULL);
INSERT INTO pumphouse.turn VALUES ('default', 'stuck', 2);
INSERT INTO pumphouse.turn VALUES ('default', 'busy', 4);
SELECT pg_catalog.setval('pumphouse.attempt_id_seq', 2, true);
SELECT pg_catalog.setval('pumphouse.job_id', 13, true);
SELECT pg_catalog.setval('pumphouse.review_id_seq', 8, true);
ALTER TABLE ONLY pumphouse.attempt
    ADD CONSTRAINT attempt_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pumphouse.chore
    ADD CONSTRAINT chore_pkey PRIMARY KEY (name);
ALTER TABLE ONLY pumphouse.declaration
    ADD CONSTRAINT declaration_pkey PRIMARY KEY (owner);
ALTER TABLE ONLY pumphouse.dependency
    ADD CONSTRAINT dependency_pkey PRIMARY KEY (parent_id, child_id);
ALTER TABLE ONLY pumphouse.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pumphouse.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (kind, idempotency_key);
ALTER TABLE ONLY pumphouse.installation
    ADD CONSTRAINT installation_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pumphouse.job
    ADD CONSTRAINT job_pkey PRIMARY KEY (id) WITH (fillfactor='48');
ALTER TABLE ONLY pumphouse.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (name);
ALTER TABLE ONLY pumphouse.review
    ADD CONSTRAINT review_pkey PRIMARY KEY (queue, id);
ALTER TABLE ONLY pumphouse.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY (name);
ALTER TABLE ONLY pumphouse.turn
    ADD CONSTRAINT turn_job_id_key UNIQUE (job_id);
ALTER TABLE ONLY pumphouse.turn
    ADD CONSTRAINT turn_pkey PRIMARY KEY (queue, ordering_key);
ALTER TABLE ONLY pumphouse.worker
    ADD CONSTRAINT worker_pkey PRIMARY KEY (name);
CREATE INDEX attempt_of_job ON pumphouse.attempt USING btree (job_id);
CREATE INDEX dependency_of_child ON pumphouse.dependency USING btree (child_id, outcome);
CREATE INDEX history_ended ON pumphouse.history USING btree (state, queue, finished_at);
CREATE INDEX inbox_expiring ON pumphouse.inbox USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX inbox_of_job ON pumphouse.inbox USING btree (job_id);
CREATE INDEX job_capped ON pumphouse.job USING btree (queue, concurrency_key, state, precedence, id) WHERE (concurrency_key IS NOT NULL);
CREATE UNIQUE INDEX job_coalescing ON pumphouse.job USING btree (kind, coalesce_key) WHERE ((coalesce_key IS NOT NULL) AND (claimed_at IS NULL));
CREATE INDEX job_ordered ON pumphouse.job USING btree (queue, ordering_key, id) WHERE (ordering_key IS NOT NULL);
CREATE INDEX job_ready ON pumphouse.job USING btree (queue, precedence, run_at, id) WITH (deduplicate_items=off) WHERE (state = 0);
CREATE INDEX job_running ON pumphouse.job USING btree (queue, state) WITH (deduplicate_items=off) WHERE (state = 1);
CREATE INDEX job_waiting ON pumphouse.job USING btree (state, queue, run_at) WHERE (state >= 2);
CREATE INDEX schedule_due ON pumphouse.schedule USING btree (next_run_at);
CREATE CONSTRAINT TRIGGER wake_at_commit AFTER INSERT ON pumphouse.deferred_hint DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pumphouse.wake_at_commit();
REVOKE ALL ON FUNCTION pumphouse.add_job(args text, traceparent text, linked smallint, kind text, queue text, precedence integer, delay bigint, max_attempts integer, timeout bigint, retry_delay bigint) FROM PUBLIC;
REVOKE ALL ON FUNCTION pumphouse.add_jobs(all_options text, option_of text, all_args text, trace text, is_linked boolean) FROM PUBLIC;
REVOKE ALL ON FUNCTION pumphouse.enqueue(kind text, args anycompatible, queue text, priority integer, delay interval, run_at timestamp with time zone, max_attempts integer, timeout interval, retry_delay interval, idempotency_key text, coalesce_key text, ordering_key text, concurrency_key text, depends_on bigint[], after_any_outcome boolean, traceparent text) FROM PUBLIC;
REVOKE ALL ON FUNCTION pumphouse.wake_at_commit() FROM PUBLIC;

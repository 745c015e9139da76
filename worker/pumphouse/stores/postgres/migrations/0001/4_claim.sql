-- PL/pgSQL sets each expression up anew in every transaction, so a queue without settings meets few.

-- name: tune_for_claims
-- A queue's statistics swing with its depth, so plans are pinned to the indexes. Behind a pooler the
-- settings must end with the transaction, or they would reach its other clients.
CREATE FUNCTION {schema}.tune_for_claims(is_local boolean) RETURNS boolean LANGUAGE sql
RETURN ARRAY[
    set_config('enable_seqscan', 'off', is_local),
    set_config('enable_bitmapscan', 'off', is_local),
    set_config('enable_sort', 'off', is_local),
    set_config('jit', 'off', is_local),
    set_config('plan_cache_mode', 'force_generic_plan', is_local),
    -- The pump gives up after 10 s, and would leave this session waiting.
    set_config('lock_timeout', '8s', is_local)
] IS NOT NULL;

-- name: keep_durable
-- Undoes the first line of `claim`, and returns the flag KEYED.
CREATE FUNCTION {schema}.keep_durable() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    RETURN (set_config('synchronous_commit', NULL, true) IS NOT NULL)::int;
END $$;

-- name: promote
-- Moves a queue's due jobs on. `flags` is REVIEW or 0.
CREATE FUNCTION {schema}.promote(this text, room integer, OUT flags integer, OUT due bigint)
LANGUAGE plpgsql AS $$
DECLARE
    now bigint := {schema}.clock();
    moved integer;
BEGIN
    WITH promoted AS (
        UPDATE {schema}.job SET state = {schema}.first_state(false, false, concurrency_key)
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {schema}.job
            WHERE state = {scheduled} AND queue = this AND run_at <= now
            ORDER BY run_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING concurrency_key
    ), reviews AS (
        INSERT INTO {schema}.review (queue, concurrency_key)
        SELECT this, concurrency_key FROM promoted WHERE concurrency_key IS NOT NULL
    )
    SELECT count(*), CASE WHEN count(concurrency_key) > 0 THEN 8 ELSE 0 END, (
        SELECT run_at FROM {schema}.job
        WHERE state = {scheduled} AND queue = this AND run_at > now ORDER BY run_at LIMIT 1
    )
    INTO moved, flags, due FROM promoted;
    IF moved = 1000 THEN due := now; END IF;
    -- Other pumps passed over these rows while they were locked.
    IF moved > room THEN INSERT INTO {schema}.deferred_hint VALUES (this); END IF;
END $$;

-- name: claimed
-- As `Claimed` in claims.py.
CREATE TYPE {schema}.claimed AS (
    precedence integer, run_at bigint, id bigint, kind text, args text, attempt integer,
    max_attempts integer, timeout bigint, traceparent text, flags integer
);

-- name: claim
-- For each `Want`, `queues` has its name and `bounds` four numbers: up_to, and the position to resume
-- after, with id 0 for the head. For each it returns the jobs, and then a row without a kind:
-- (flags, next due time, start of the call, -, -, number of jobs, -, now).
CREATE FUNCTION {schema}.claim(
    queues text[], bounds bigint[], new_token bigint, lease bigint, claimer text, woken_by smallint
) RETURNS SETOF {schema}.claimed LANGUAGE plpgsql AS $$
DECLARE
    -- A crash may then forget this claim, and its jobs run again. That would break a limit or an
    -- order, so a claim under either goes back to the server's setting.
    ignored text := set_config('synchronous_commit', 'off', true);
    began bigint := {schema}.clock();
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
    settings {schema}.queue;
BEGIN
    FOR n IN 1..cardinality(queues) LOOP
        this := queues[n];
        room := bounds[4 * n - 3] - total;
        IF room > 0 AND bounds[4 * n] = 0 THEN
            -- Before any snapshot that this queue's claim will use.
            status := CASE
                WHEN NOT pg_try_advisory_lock({schema}.lock_key('committing', this)) THEN 16
                WHEN pg_advisory_unlock({schema}.lock_key('committing', this)) THEN 0
            END;
            SELECT room, EXISTS (SELECT FROM {schema}.queue WHERE name = this),
                CASE WHEN EXISTS (SELECT FROM {schema}.review WHERE queue = this)
                    THEN status | 8 ELSE status END, -- REVIEW
                (
                    SELECT run_at FROM {schema}.job WHERE state = {scheduled} AND queue = this
                    ORDER BY run_at LIMIT 1
                )
            INTO allowed, has_settings, status, next_due;
            IF next_due <= {schema}.clock() THEN
                SELECT status | p.flags, p.due, {schema}.clock() INTO status, next_due, now
                FROM {schema}.promote(this, room) p;
            END IF;
        ELSE
            SELECT room, room > 0 AND EXISTS (SELECT FROM {schema}.queue WHERE name = this), 0, NULL
            INTO allowed, has_settings, status, next_due;
        END IF;

        IF has_settings THEN
            SELECT * INTO settings FROM {schema}.queue WHERE name = this;
            IF settings.paused = 1 THEN
                allowed := 0;
            ELSIF coalesce(settings.max_running, settings.permit_interval) IS NOT NULL THEN
                -- Pumps list their queues in different orders, so only a first lock may wait.
                IF holds_lock THEN
                    SELECT * INTO settings FROM {schema}.queue WHERE name = this
                    FOR NO KEY UPDATE SKIP LOCKED;
                ELSE
                    SELECT * INTO settings FROM {schema}.queue WHERE name = this FOR NO KEY UPDATE;
                END IF;
                IF NOT FOUND THEN -- Reported as MORE.
                    room := 0;
                    allowed := 0;
                END IF;
                holds_lock := true;
                now := {schema}.clock();
                IF settings.max_running IS NOT NULL THEN
                    SELECT least(allowed, settings.max_running - count(*)), status | 4 -- CAPPED
                        | CASE WHEN 2 * (count(*) + room) < settings.max_running THEN 32 ELSE 0 END
                    INTO allowed, status
                    FROM {schema}.job WHERE state = {running} AND queue = this;
                END IF;
                IF settings.permit_interval IS NOT NULL THEN
                    -- As `permits` in claims.py.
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
            UPDATE {schema}.job
            SET state = {running}, attempt = attempt + 1, token = new_token,
                lease_until = now + lease, claimed_at = greatest(now, run_at), worker = claimer,
                wake_source = woken_by
            WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM {schema}.job
                WHERE state = {ready} AND queue = this AND (precedence, run_at, id)
                    > (bounds[4 * n - 2], bounds[4 * n - 1], bounds[4 * n])
                ORDER BY precedence, run_at, id LIMIT allowed FOR UPDATE SKIP LOCKED
            ))
            RETURNING precedence, run_at, id, kind, args, attempt, max_attempts, timeout,
                traceparent,
                CASE WHEN ordering_key IS NULL AND concurrency_key IS NULL THEN 0
                    ELSE (SELECT {schema}.keep_durable()) END -- A subquery runs only once.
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
                ignored := {schema}.keep_durable();
                -- Behind a pooler the database's default applies. A claim that would count
                -- running jobs in an older snapshot must then fail, and be tried again.
                IF current_setting('transaction_isolation') <> 'read committed' THEN
                    UPDATE {schema}.queue SET paused = paused WHERE name = this;
                END IF;
            END IF;
            IF settings.paused = 0 AND settings.permit_interval IS NOT NULL THEN
                first_permit := first_permit + taken * settings.permit_interval;
                IF taken > 0 THEN
                    UPDATE {schema}.queue SET next_permit = first_permit WHERE name = this;
                END IF;
                IF taken >= allowed AND allowed < room AND first_permit > now THEN
                    next_due := least(next_due, first_permit);
                END IF;
            END IF;
        END IF;

        RETURN NEXT ROW(
            -- LIMITED or MORE
            status | CASE WHEN taken < allowed THEN 0 WHEN allowed < room THEN 2 ELSE 1 END,
            next_due, began, NULL, NULL, taken, NULL, {schema}.clock(), NULL, NULL
        )::{schema}.claimed;
    END LOOP;
END $$;

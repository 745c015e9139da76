-- Workers of release 0.1.0 also call `tune_for_claims`.

-- name: tune_for_claims
-- Behind a pooler the settings must end with the transaction, or they would reach other clients.
CREATE OR REPLACE FUNCTION {schema}.tune_for_claims(is_local boolean) RETURNS boolean LANGUAGE sql
RETURN ARRAY[
    {planner_configs is_local},
    set_config('plan_cache_mode', 'force_generic_plan', is_local),
    -- The pump gives up after 10 s, and this session must not go on waiting after that.
    set_config('lock_timeout', '8s', is_local)
] IS NOT NULL;

-- name: flush_claim
-- Makes a claim wait for the disk after all. It returns the flag KEYED, so that the claim can call
-- it from the expression for a job's flags.
CREATE OR REPLACE FUNCTION {schema}.flush_claim() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    RETURN {flag.keyed} * (set_config('synchronous_commit', NULL, true) IS NOT NULL)::int;
END $$;

-- name: most_urgent
-- Locks the first of a queue's many due jobs. model/claims.py says which are compared, and why.
CREATE OR REPLACE FUNCTION {schema}.most_urgent(this text, room integer, now bigint) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    backlog integer := (
        SELECT count(*) FROM (
            SELECT FROM {schema}.job WHERE state = {scheduled} AND queue = this AND run_at <= now
            ORDER BY run_at LIMIT {promotion_window}
        ) due
    );
BEGIN
    RETURN ARRAY(
        SELECT ctid FROM {schema}.job WHERE {unindexed state} = {scheduled} AND ctid = ANY (ARRAY(
            SELECT ctid FROM (
                (
                    SELECT ctid, precedence, run_at, id FROM {schema}.job
                    WHERE state = {scheduled} AND queue = this AND run_at <= now
                    ORDER BY run_at LIMIT {promotion_window}
                ) UNION ALL (
                    SELECT ctid, precedence, run_at, id FROM {schema}.job
                    WHERE state = {scheduled} AND queue = this AND run_at <= now
                    ORDER BY run_at DESC LIMIT {promotion_batch} * (backlog / {promotion_window})
                )
            ) due
            ORDER BY precedence, run_at, id
            LIMIT room + {promotion_batch} + backlog / {promotion_share}
        ))
        FOR NO KEY UPDATE SKIP LOCKED
    );
END $$;

-- name: promote
-- Promotes the due jobs of the queue named `this`, of which the caller can claim `room`. Returns
-- the flag REVIEW or 0, and when the next job is due.
CREATE OR REPLACE FUNCTION {schema}.promote(
    this text, room integer, OUT flags integer, OUT due bigint
) LANGUAGE plpgsql AS $$
DECLARE
    now bigint := {schema}.clock();
    chosen tid[] := ARRAY(
        SELECT ctid FROM {schema}.job WHERE state = {scheduled} AND queue = this AND run_at <= now
        ORDER BY run_at LIMIT {promotion_batch} FOR NO KEY UPDATE SKIP LOCKED
    );
    moved integer;
BEGIN
    IF cardinality(chosen) = {promotion_batch} THEN
        chosen := chosen || {schema}.most_urgent(this, room, now);
    END IF;
    WITH promoted AS (
        UPDATE {schema}.job SET state = {schema}.first_state(false, false, concurrency_key)
        WHERE ctid = ANY (chosen) RETURNING concurrency_key, run_at
    ), reviews AS (
        INSERT INTO {schema}.review (queue, concurrency_key, opened_at)
        SELECT this, concurrency_key, min(run_at) FROM promoted WHERE concurrency_key IS NOT NULL
        GROUP BY concurrency_key
    )
    SELECT count(*), CASE WHEN count(concurrency_key) > 0 THEN {flag.review} ELSE 0 END, (
        SELECT run_at FROM {schema}.job
        WHERE state = {scheduled} AND queue = this AND run_at > now ORDER BY run_at LIMIT 1
    )
    INTO moved, flags, due FROM promoted;
    IF moved >= {promotion_batch} THEN due := now; END IF;
    -- Other pumps skipped these rows while they were locked, so they need a hint.
    IF moved > room THEN INSERT INTO {schema}.deferred_hint VALUES (this); END IF;
END $$;

-- name: is_done_absorbing
-- A transaction that has merged a duplicate into a job holds a lock on it, and the job must not
-- start before that ends. Such transactions can overlap for ever. So a job that a claim has to pass
-- over stops absorbing, as if it had been claimed, and later duplicates make a new job.
CREATE OR REPLACE FUNCTION {schema}.is_done_absorbing(job_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM {schema}.job WHERE id = job_id FOR UPDATE SKIP LOCKED;
    IF FOUND THEN RETURN true; END IF;
    UPDATE {schema}.job SET claimed_at = {schema}.clock() WHERE ctid = (
        SELECT ctid FROM {schema}.job WHERE id = job_id AND claimed_at IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    );
    RETURN false;
END $$;

-- name: key_permits
-- Does a claim's part under a rate per key, which engine/permits.py explains. Returns the flags
-- REVIEW and PERMIT_DUE as they apply, and when a key is next due.
CREATE OR REPLACE FUNCTION {schema}.key_permits(
    this text, key_interval bigint, claimed bigint[], OUT flags integer, OUT due bigint
) LANGUAGE plpgsql AS $$
DECLARE
    now bigint := {schema}.clock();
BEGIN
    INSERT INTO {schema}.review (queue, concurrency_key)
    SELECT DISTINCT this, concurrency_key FROM {schema}.job
    WHERE id = ANY (claimed) AND coalesce(concurrency_key, '') <> ''
      AND {unindexed run_at} <= now - least(key_interval, {first_permit_check});
    flags := CASE WHEN FOUND THEN {flag.review} ELSE 0 END;
    SELECT due_at INTO due FROM {schema}.key_permit WHERE queue = this AND due_at > 0
    ORDER BY due_at LIMIT 1;
    IF due <= now THEN
        flags := flags | {flag.permit_due};
        due := NULL;
    END IF;
END $$;

-- name: rare_flags
-- As a function this costs a claim of plain jobs less to set up than its expressions would. With
-- `notes_id` it keeps the id for `take_claimed`, since a claim cannot read the rows that it returns.
CREATE OR REPLACE FUNCTION {schema}.rare_flags(
    job_id bigint, notes_id boolean, handed_back_at bigint, unserved smallint, leases_lost smallint
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    ignored text := CASE WHEN notes_id THEN set_config(
        'pumphouse.claimed', concat(current_setting('pumphouse.claimed', true), job_id, ' '), true
    ) END;
BEGIN
    RETURN CASE WHEN leases_lost >= {suspect_after} THEN {flag.suspect} ELSE 0 END + CASE
        WHEN handed_back_at IS NULL THEN 0
        ELSE {flag.out_of_place} + {flag.unserved} * coalesce(unserved, 0)
    END;
END $$;

-- name: entries_at_head
CREATE OR REPLACE FUNCTION {schema}.entries_at_head() RETURNS bigint LANGUAGE sql
RETURN {schema}.entries_read('{schema}.job_ready') + {schema}.entries_read('{schema}.job_waiting')
    + {schema}.entries_read('{schema}.review_pkey');

-- name: claim_row
DO $$ BEGIN
    CREATE TYPE {schema}.claim_row_v2 AS (
        -- These are the fields of `Claimed` in model/claims.py.
        precedence integer, run_at bigint, id bigint, kind text, args text, attempt integer,
        max_attempts integer, timeout bigint, traceparent text, flags integer, extras_text text
    );
EXCEPTION WHEN duplicate_object THEN NULL;
END $$;

-- name: claim
-- For each `QueueRequest`, `queues` has its name and `bounds` has four numbers: up_to, and the
-- position to resume after, whose id is 0 for the head of the queue. For each queue the function
-- returns the jobs that it claimed, and then a report.
-- PL/pgSQL sets up each expression anew in every transaction, so the path of a queue without
-- settings evaluates as few as it can.
CREATE OR REPLACE FUNCTION {schema}.claim_v2(
    queues text[], bounds bigint[], new_token bigint, lease bigint, claimer text, woken_by smallint,
    once_kinds text[] DEFAULT '{}'
) RETURNS SETOF {schema}.claim_row_v2 LANGUAGE plpgsql AS $$
DECLARE
    -- The commit does not wait for the disk, so a crash may undo this claim and run its jobs again.
    -- That would break a limit, an order or a job's single attempt, so such a claim calls
    -- `flush_claim`. A job has a single attempt if it says so, or if its kind is in `once_kinds`.
    ignored text := set_config('synchronous_commit', 'off', true);
    began_at bigint := {schema}.clock();
    now bigint := began_at;
    total integer := 0;
    holds_lock boolean;
    queue_name text;
    room integer; -- The pump can take this many jobs from the queue.
    allowed bigint; -- The queue's settings let this many of them start.
    job_count integer;
    queue_flags integer;
    next_due bigint;
    has_settings boolean;
    first_permit bigint;
    entries_before bigint;
    dead_rows integer;
    settings {schema}.queue;
    roster {schema}.roster;
    keeps_roster boolean;
    notes_ids boolean;
    claimed_ids bigint[];
BEGIN
    FOR n IN 1..cardinality(queues) LOOP
        queue_name := queues[n];
        room := bounds[4 * n - 3] - total;
        IF room > 0 AND bounds[4 * n] = 0 THEN
            -- The test for a committing enqueue must come before the snapshots that the claim uses.
            queue_flags := CASE
                WHEN NOT pg_try_advisory_lock({schema}.lock_key('committing', queue_name))
                    THEN {flag.committing}
                WHEN pg_advisory_unlock({schema}.lock_key('committing', queue_name)) THEN 0
            END;
            SELECT {schema}.entries_at_head(), room,
                EXISTS (SELECT FROM {schema}.queue WHERE name = queue_name),
                CASE WHEN EXISTS (SELECT FROM {schema}.review WHERE queue = queue_name)
                    THEN queue_flags | {flag.review} ELSE queue_flags END,
                (
                    SELECT run_at FROM {schema}.job WHERE state = {scheduled} AND queue = queue_name
                    ORDER BY run_at LIMIT 1
                )
            INTO entries_before, allowed, has_settings, queue_flags, next_due;
            IF next_due <= {schema}.clock() THEN
                SELECT queue_flags | p.flags, p.due, {schema}.clock()
                INTO queue_flags, next_due, now FROM {schema}.promote(queue_name, room) p;
                IF next_due <= now THEN entries_before := NULL; END IF; -- It read live rows.
            END IF;
        ELSE
            SELECT NULL, room,
                room > 0 AND EXISTS (SELECT FROM {schema}.queue WHERE name = queue_name), 0, NULL
            INTO entries_before, allowed, has_settings, queue_flags, next_due;
        END IF;

        IF has_settings THEN
            SELECT * INTO settings FROM {schema}.queue WHERE name = queue_name;
            IF settings.paused = 1 THEN
                allowed := 0;
            ELSIF coalesce(settings.max_running, settings.permit_interval) IS NOT NULL THEN
                -- Pumps list their queues in different orders, so only the first lock may wait.
                IF holds_lock IS NULL THEN
                    PERFORM pg_advisory_xact_lock({schema}.lock_key('claiming', queue_name));
                END IF;
                holds_lock := true;
                SELECT * INTO settings FROM {schema}.queue WHERE name = queue_name
                    AND pg_try_advisory_xact_lock({schema}.lock_key('claiming', queue_name))
                FOR NO KEY UPDATE SKIP LOCKED;
                -- The row's holder may be a caller's long transaction, so the pump must back off.
                IF NOT FOUND THEN
                    allowed := 0;
                    queue_flags := queue_flags | {flag.committing};
                END IF;
                now := {schema}.clock();
                IF settings.max_running IS NOT NULL THEN
                    roster := {schema}.running_jobs(queue_name);
                    keeps_roster := roster.editions_left > 0;
                    allowed := least(allowed, settings.max_running - cardinality(roster.ids));
                    queue_flags := queue_flags | {flag.has_max_running} | CASE
                        WHEN 2 * (cardinality(roster.ids) + room) < settings.max_running
                        THEN {flag.far_below_limit} ELSE 0
                    END;
                END IF;
                IF settings.permit_interval IS NOT NULL THEN
                    -- This is the same calculation as `permits` in model/claims.py.
                    first_permit :=
                        now - (coalesce(settings.burst, 1) - 1) * settings.permit_interval;
                    IF settings.next_permit >= first_permit - {rate_slack} THEN
                        first_permit := settings.next_permit;
                    END IF;
                    allowed := least(
                        allowed,
                        (now - first_permit + settings.permit_interval) / settings.permit_interval
                    );
                END IF;
            END IF;
            notes_ids := keeps_roster OR settings.max_running_per_key = 0;
        END IF;

        IF allowed > 0 THEN
            RETURN QUERY
            UPDATE {schema}.job
            SET state = {running}, attempt = attempt + 1, token = new_token,
                lease_until = now + lease, claimed_at = greatest(now, run_at), worker = claimer,
                wake_source = woken_by, run_at = CASE
                    WHEN handed_back_at BETWEEN run_at AND now
                        OR unserved = 1 AND handed_back_at < run_at
                    THEN handed_back_at ELSE run_at END
            WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM {schema}.job
                WHERE state = {ready} AND queue = queue_name AND (precedence, run_at, id)
                    > (bounds[4 * n - 2], bounds[4 * n - 1], bounds[4 * n])
                  AND {is_unexpired now}
                  AND (coalesce_key IS NULL OR {schema}.is_done_absorbing(id))
                ORDER BY precedence, run_at, id LIMIT allowed FOR UPDATE SKIP LOCKED
            ))
            RETURNING precedence, run_at, id, kind, args, attempt, max_attempts, timeout,
                traceparent,
                -- As a subquery, `flush_claim` runs only once.
                CASE WHEN ordering_key IS NULL AND concurrency_key IS NULL
                    AND NOT coalesce(max_attempts = 1, kind = ANY (once_kinds)) THEN 0
                    ELSE (SELECT {schema}.flush_claim())
                        * (coalesce(ordering_key, concurrency_key) IS NOT NULL)::int END
                + CASE WHEN notes_ids OR handed_back_at IS NOT NULL OR leases_lost IS NOT NULL
                    THEN {schema}.rare_flags(id, notes_ids, handed_back_at, unserved, leases_lost)
                    ELSE 0 END
                + CASE WHEN watched = 0 THEN 0 ELSE {flag.watched} END
                + CASE WHEN traceparent IS NOT NULL AND attempt = 1 AND linked = 0
                    AND run_at = created_at THEN {flag.continues_trace} ELSE 0 END,
                CASE WHEN {has_extras} THEN json_build_array({extras})::text END;
            GET DIAGNOSTICS job_count = ROW_COUNT;
            total := total + job_count;
        ELSE
            job_count := 0;
        END IF;

        IF has_settings THEN
            IF holds_lock AND job_count > 0 THEN
                ignored := {schema}.flush_claim();
                -- Behind a pooler the database's default isolation level applies. This write makes
                -- a rival claim there fail and try again, rather than count jobs in an old snapshot.
                IF settings.max_running IS NOT NULL AND 'read committed' <> ANY (ARRAY[
                    current_setting('transaction_isolation'),
                    current_setting('pumphouse.default_isolation', true)
                ]) THEN
                    UPDATE {schema}.queue SET paused = paused WHERE name = queue_name;
                END IF;
            END IF;
            IF settings.paused = 0 AND settings.permit_interval IS NOT NULL THEN
                first_permit := first_permit + job_count * settings.permit_interval;
                IF job_count > 0 THEN
                    UPDATE {schema}.queue SET next_permit = first_permit WHERE name = queue_name;
                END IF;
                IF job_count >= allowed AND allowed < room AND first_permit > now THEN
                    next_due := least(next_due, first_permit);
                END IF;
            END IF;
            IF notes_ids THEN
                claimed_ids := {schema}.take_claimed();
                IF keeps_roster THEN
                    PERFORM {schema}.keep_roster(queue_name, roster, claimed_ids);
                END IF;
                IF settings.max_running_per_key = 0 THEN
                    SELECT queue_flags | p.flags, least(next_due, p.due) INTO queue_flags, next_due
                    FROM {schema}.key_permits(queue_name, settings.key_interval, claimed_ids) p;
                END IF;
                keeps_roster := false;
                notes_ids := false;
            END IF;
        END IF;

        IF entries_before IS NOT NULL THEN
            dead_rows := {schema}.entries_at_head() - entries_before - job_count;
        END IF;
        -- Columns of its own would widen every job's row, so a report borrows theirs.
        RETURN NEXT ROW(
            job_count, began_at, {schema}.clock(), NULL, NULL,
            CASE WHEN entries_before IS NULL THEN 0 ELSE dead_rows END, NULL, next_due, NULL,
            queue_flags | CASE
                WHEN job_count < allowed THEN 0
                WHEN allowed < room THEN {flag.limited}
                ELSE {flag.more}
            END,
            NULL
        )::{schema}.claim_row_v2;
    END LOOP;
END $$;

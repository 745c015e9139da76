-- name: record_steps
-- The arrays hold the fields of `NewStep` in model/step_records.py. The function returns a JSON array
-- of the positions that it passed over, since their jobs were locked or no longer leased, or NULL.
CREATE OR REPLACE FUNCTION {schema}.record_steps(
    ids bigint[], tokens bigint[], names text[], results text[], durations bigint[]
) RETURNS text LANGUAGE plpgsql {planner_settings} SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now bigint := {schema}.clock();
    passed_over text;
BEGIN
    UPDATE {schema}.job SET stepped = 1 WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {schema}.job WHERE id = ANY (ids) AND stepped IS NULL AND token = ANY (tokens)
        FOR NO KEY UPDATE SKIP LOCKED
    ));
    WITH given AS MATERIALIZED (
        SELECT g.*, (
            SELECT stepped FROM {schema}.job j WHERE j.id = g.id AND j.token = g.token
            FOR KEY SHARE SKIP LOCKED
        ) IS NOT NULL AS is_held
        FROM unnest(ids, tokens, names, results, durations)
            WITH ORDINALITY g (id, token, name, result, duration, n)
    ), recorded AS (
        INSERT INTO {schema}.step (job_id, kind, name, number, started_at, ended_at, size, result)
        SELECT id, {step.step}, name, 0, now - duration, now, octet_length(result), result
        FROM given WHERE is_held ON CONFLICT DO NOTHING
    )
    SELECT json_agg(n - 1) INTO passed_over FROM given WHERE NOT is_held;
    RETURN passed_over;
END $$;

-- name: add_signal
-- Returns whether the signal was stored, or NULL if there is no such job. The lock keeps the job
-- from being claimed or suspended before this commits, but lets it go on running.
CREATE OR REPLACE FUNCTION {schema}.add_signal(target bigint, signal_name text, body text)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
{planner_settings} AS $$
DECLARE
    its_queue text;
    waiter bigint;
    is_early boolean;
    now bigint := {schema}.clock();
BEGIN
    -- A job that this will resume is locked for that at once. To strengthen the lock later would
    -- deadlock with a cancellation, which does the same.
    PERFORM FROM {schema}.job WHERE id = target AND {is_suspended now} AND suspended_by = (
        SELECT s.token FROM {schema}.step s
        WHERE s.job_id = target AND s.kind = {step.signal} AND s.name = signal_name AND s.number = 0
    ) FOR NO KEY UPDATE;
    SELECT queue INTO its_queue FROM {schema}.job WHERE id = target FOR KEY SHARE;
    IF NOT FOUND THEN
        -- A job that is in `job` by now has been retried since it was found to have ended.
        RETURN (
            SELECT false FROM {schema}.history WHERE id = target
            UNION ALL SELECT false FROM {schema}.job WHERE id = target
        );
    END IF;
    now := {schema}.clock();
    INSERT INTO {schema}.step AS s (job_id, kind, name, number, ended_at, size, result)
    VALUES (target, {step.signal}, signal_name, 0, now, octet_length(body), body)
    ON CONFLICT (job_id, kind, name, number) DO UPDATE
    SET ended_at = now, size = excluded.size, result = body WHERE s.ended_at IS NULL
    RETURNING token, started_at IS NULL INTO waiter, is_early;
    IF NOT FOUND THEN
        INSERT INTO {schema}.deferred_hint VALUES (its_queue); -- Claims have skipped the locked job.
        RETURN false;
    END IF;
    IF is_early AND (
        SELECT count(*) > {max.steps} OR sum(size) > {max.steps_bytes} FROM {schema}.step
        WHERE job_id = target AND kind = {step.signal} AND started_at IS NULL
    ) THEN RAISE invalid_parameter_value USING MESSAGE = '{too_many_signals}'; END IF;
    UPDATE {schema}.job SET run_at = now, delay = 1
    WHERE id = target AND {is_suspended now} AND suspended_by = waiter;
    INSERT INTO {schema}.deferred_hint VALUES (its_queue);
    RETURN true;
END $$;

-- name: signal
-- The public twin of `client.signal`. `value` may be json, jsonb or text.
CREATE OR REPLACE FUNCTION {schema}.signal(
    job_id bigint, name text, value anycompatible DEFAULT NULL::text
) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    body text := coalesce(value::text, 'null');
    is_first boolean;
    problem text := CASE
        WHEN octet_length(body) > {max.args_bytes}
            THEN 'a signal''s values are over the limit of {max.args_mib} MiB:'
                ' store the data elsewhere and pass a reference.'
        WHEN {schema}.is_too_deep(body::json::text)
            THEN 'a signal''s values are nested more than {max.args_depth} levels deep: flatten them.'
    END;
BEGIN
    IF problem IS NOT NULL THEN RAISE invalid_parameter_value USING MESSAGE = problem; END IF;
    is_first := {schema}.add_signal(
        job_id, {schema}.checked_name(coalesce(name, ''), 'name', {max.key}), body
    );
    IF is_first IS NULL THEN
        RAISE no_data_found USING MESSAGE = format(
            'There is no job %s: it never existed, or has been pruned.', job_id
        );
    END IF;
    RETURN is_first;
END $$;

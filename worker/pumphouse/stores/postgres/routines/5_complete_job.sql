-- name: complete_job
-- The public twin of `job.complete`: it marks the job in its application's own transaction, and any
-- pump that then settles the job records a success. model/tokens.py describes the token. `result`
-- may be json, jsonb or text. The function runs as its owner, so its caller needs no rights on the
-- tables.
CREATE OR REPLACE FUNCTION {schema}.complete_job(token text, result anycompatible DEFAULT NULL::text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
{planner_settings} AS $$
DECLARE
    body text := result::text;
    parts text[] := regexp_match(token, '^([0-9]{1,18})-([0-9]{1,19})$');
    problem text := CASE
        WHEN parts IS NULL THEN format(
            'The token %L is malformed: pass the delivery''s ce-token on unchanged.', left(token, 60)
        )
        WHEN octet_length(body) > {max.args_bytes}
            THEN 'results are over the limit of {max.args_mib} MiB:'
                ' store the data elsewhere and pass a reference.'
        WHEN {schema}.is_too_deep(body::json::text)
            THEN 'results are nested more than {max.args_depth} levels deep: flatten them.'
    END;
BEGIN
    IF problem IS NOT NULL THEN RAISE invalid_parameter_value USING MESSAGE = problem; END IF;
    UPDATE {schema}.job j SET committed = 1, result = coalesce(body, j.result)
    WHERE j.id = parts[1]::bigint AND j.token::text = parts[2];
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'Job %s no longer belongs to this attempt: roll the work back.', parts[1]
        );
    END IF;
END $$;

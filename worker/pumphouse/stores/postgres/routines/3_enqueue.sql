-- The public function `enqueue`, and the checks that postgres/dialect.py assigns to each type of
-- option. A check returns the value as it is stored. It is STRICT, so it is not called for NULL.

-- name: checked_name
CREATE OR REPLACE FUNCTION {schema}.checked_name(value text, what text, most integer)
RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF length(value) NOT BETWEEN 1 AND most OR value ~ '[\u0001-\u001f\u007f]| $' THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s %L is not allowed: give 1 to %s characters, with no control character and no'
            ' space at the end.', what, left(value, 60), most
        );
    END IF;
    RETURN value;
END $$;

-- name: checked_integer
CREATE OR REPLACE FUNCTION {schema}.checked_integer(value integer, what text, lowest integer)
RETURNS integer LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF value < lowest THEN
        RAISE invalid_parameter_value
        USING MESSAGE = format('%s must be %s or more.', what, lowest);
    END IF;
    RETURN value;
END $$;

-- name: checked_duration
CREATE OR REPLACE FUNCTION {schema}.checked_duration(value interval, what text, shortest interval)
RETURNS bigint LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF value NOT BETWEEN shortest AND make_interval(secs => {max.seconds}) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s must be from %s s to {max.years} years.', what, date_part('epoch', shortest)
        );
    END IF;
    RETURN extract(epoch FROM value) * 1000000;
END $$;

-- name: checked_time
CREATE OR REPLACE FUNCTION {schema}.checked_time(value timestamptz, what text)
RETURNS bigint LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF value NOT BETWEEN '0001-01-01Z' AND '{max.calendar_year}-01-01Z' THEN
        RAISE invalid_parameter_value
        USING MESSAGE = what || ' must be before the year {max.calendar_year}.';
    END IF;
    RETURN extract(epoch FROM value) * 1000000;
END $$;

-- name: is_too_deep
-- Once the strings have been removed from JSON, the brackets that are left give its depth.
CREATE OR REPLACE FUNCTION {schema}.is_too_deep(body text)
RETURNS boolean LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF length(body) - length(replace(replace(body, '[', ''), '{', '')) <= {max.args_depth} THEN
        RETURN false;
    END IF;
    RETURN (
        SELECT coalesce(max(depth), 0) > {max.args_depth} FROM (
            SELECT sum(CASE WHEN mark IN ('[', '{') THEN 1 ELSE -1 END)
                OVER (ROWS UNBOUNDED PRECEDING) AS depth
            FROM string_to_table(
                regexp_replace(body, '"(?:[^"\\]|\\.)*"|[^][{}"]+', '', 'g'), NULL
            ) mark
        ) depths
    );
END $$;

-- name: checked_choice
CREATE OR REPLACE FUNCTION {schema}.checked_choice(value text, what text, usual text, other text)
RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF value NOT IN (usual, other) THEN
        RAISE invalid_parameter_value
        USING MESSAGE = format('%s %L is unknown: use %s or %s.', what, left(value, 40), usual, other);
    END IF;
    RETURN value;
END $$;

-- name: checked_tags
CREATE OR REPLACE FUNCTION {schema}.checked_tags(tags jsonb)
RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF jsonb_typeof(tags) = 'object' THEN
        IF (
            SELECT count(*) <= {max.tags} AND bool_and(
                strpos({schema}.checked_name(key, 'A tag''s name', {max.name}), '=') = 0
                AND {schema}.checked_name(tags ->> key, 'A tag''s value', {max.key}) IS NOT NULL
                AND jsonb_typeof(value) = 'string'
            ) IS NOT FALSE
            FROM jsonb_each(tags)
        ) THEN RETURN nullif(tags::text, '{}'); END IF;
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = format(
        'tags %s is not allowed: give a JSON object of up to {max.tags} strings, such as'
        ' {"customer": "42"}, with no "=" in a name.', left(tags::text, 60)
    );
END $$;

-- name: enqueue
-- `args` may be json, jsonb or text. The function runs as its owner, so a producer needs no rights
-- on the tables. migrations/after.sql keeps its grants when it gains a parameter.
CREATE OR REPLACE FUNCTION {schema}.enqueue(
    kind text, args anycompatible DEFAULT '{}'::text{first_option_parameters},
    traceparent text DEFAULT NULL{later_option_parameters}
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    body text := coalesce(args::text, 'null');
    parents bigint[] := nullif(depends_on, '{}');
    problem text;
    new_id bigint;
BEGIN
    problem := CASE
        WHEN kind IS NULL OR queue IS NULL OR priority IS NULL
            THEN 'kind, queue and priority cannot be NULL.'
        WHEN octet_length(body) > {max.args_bytes}
            THEN 'args are over the limit of {max.args_mib} MiB:'
                ' store the data elsewhere and pass a reference.'
        WHEN delay <> '0' AND run_at IS NOT NULL
            THEN 'delay and run_at are both given: give one of them.'
        WHEN expires IS NOT NULL AND expires_at IS NOT NULL
            THEN 'expires and expires_at are both given: give one of them.'
        WHEN on_duplicate = 'replace' AND coalesce_key IS NULL
            THEN 'on_duplicate "replace" needs a coalesce_key, to name the job to replace.'
        WHEN after_any_outcome AND on_parent_failure IS NOT NULL
            THEN 'after_any_outcome and on_parent_failure are both given: give one of them.'
        WHEN cardinality(parents) > {max.parents}
            THEN 'depends_on names over {max.parents_in_words} jobs.'
    END;
    IF problem IS NULL AND parents IS NOT NULL THEN
        problem := CASE
            WHEN array_position(parents, NULL) IS NOT NULL THEN 'depends_on holds a NULL.'
            ELSE 'depends_on names job ' || {schema}.unknown_parent(parents)
                || ', which does not exist or has been pruned.'
        END;
        coalesce_key := NULL; -- Merging would let the job run before its parents.
    END IF;
    IF problem IS NULL AND length(body::json::text) > 2 * {max.args_depth} THEN
        IF {schema}.is_too_deep(body) THEN
            problem := 'args are nested more than {max.args_depth} levels deep: flatten them.';
        END IF;
    END IF;
    IF problem IS NOT NULL THEN RAISE invalid_parameter_value USING MESSAGE = problem; END IF;

    IF traceparent !~ '^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$' THEN traceparent := NULL; END IF;
    IF ordering_key IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock_shared({schema}.ordering_lock(ordering_key));
    END IF;
    new_id := {schema}.insert_job_v{version}(
        {schema}.next_job_id({schema}.clock()),
        ROW(
            {schema}.checked_name(kind, 'kind', {max.name}), {checked_options}, parents
        )::{schema}.options_v{version},
        body, traceparent, false
    );
    INSERT INTO {schema}.deferred_hint VALUES (queue);
    RETURN new_id;
END $$;

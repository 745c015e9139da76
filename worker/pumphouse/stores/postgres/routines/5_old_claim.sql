-- name: claim_v1
-- In an upgraded store, the claim of release 0.1.0 becomes a call of the present one. So its
-- workers start no expired job, and keep the same count under a limit.
DO $do$ BEGIN
    IF to_regtype('{schema}.claimed') IS NULL THEN RETURN; END IF;
    CREATE OR REPLACE FUNCTION {schema}.claim(
        queues text[], bounds bigint[], new_token bigint, lease bigint, claimer text,
        woken_by smallint
    ) RETURNS SETOF {schema}.claimed LANGUAGE plpgsql AS $$
    DECLARE
        r {schema}.claim_row_v2;
    BEGIN
        FOR r IN SELECT * FROM {schema}.claim_v2(queues, bounds, new_token, lease, claimer, woken_by)
        LOOP
            -- The flags that release 0.1.0 does not know are left out.
            RETURN NEXT CASE WHEN r.kind IS NULL THEN ROW(
                r.flags % {flag.permit_due}, r.timeout, r.run_at, NULL, NULL, r.precedence, NULL,
                r.id, NULL, NULL
            )::{schema}.claimed ELSE ROW(
                r.precedence, r.run_at, r.id, r.kind, r.args, r.attempt, r.max_attempts, r.timeout,
                r.traceparent, r.flags % {flag.out_of_place}
            )::{schema}.claimed END;
        END LOOP;
    END $$;
END $do$;

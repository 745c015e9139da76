-- name: claim_v1
-- In an upgraded store, the claim of release 0.1.0 becomes a call of the present one. So its
-- workers start no expired job, and keep the same count under a limit. Their handlers would
-- repeat a job's recorded steps, so such a job is put off, and a later worker is told of it.
DO $do$ BEGIN
    IF to_regtype('{schema}.claimed') IS NULL THEN RETURN; END IF;
    CREATE OR REPLACE FUNCTION {schema}.claim(
        queues text[], bounds bigint[], new_token bigint, lease bigint, claimer text,
        woken_by smallint
    ) RETURNS SETOF {schema}.claimed LANGUAGE plpgsql AS $$
    DECLARE
        r {schema}.claim_row_v2;
        put_off integer := 0;
    BEGIN
        FOR r IN SELECT * FROM {schema}.claim_v2(queues, bounds, new_token, lease, claimer, woken_by)
        LOOP
            IF r.extras_text IS NOT NULL THEN
                WITH kept AS (
                    UPDATE {schema}.job SET state = {scheduled}, attempt = attempt - 1, token = NULL,
                        lease_until = NULL, run_at = {schema}.clock() + {old_claim_pause},
                        suspended_by = NULL
                    WHERE id = r.id AND stepped IS NOT NULL RETURNING queue, concurrency_key
                ), freed AS (
                    INSERT INTO {schema}.review (queue, concurrency_key)
                    SELECT queue, concurrency_key FROM kept WHERE concurrency_key IS NOT NULL
                )
                INSERT INTO {schema}.deferred_hint SELECT queue FROM kept;
                put_off := put_off + FOUND::int;
                CONTINUE WHEN FOUND;
            ELSIF r.kind IS NULL THEN
                r.precedence := r.precedence - put_off;
                put_off := 0;
            END IF;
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

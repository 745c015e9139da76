-- The public twin of `job.complete`. SQLite has no procedures, so an application inserts into this
-- view. That marks the job in the application's own transaction, and any pump that then settles
-- the job records a success. model/tokens.py describes the token.

-- name: drop_complete_job
DROP VIEW IF EXISTS {schema}.complete_job;

-- name: complete_job
CREATE VIEW {schema}.complete_job AS SELECT NULL AS token, NULL AS result WHERE 0;

-- name: on_complete_job
-- A refusal rolls the transaction back, so that even a caller that ignores it commits no work.
CREATE TRIGGER {schema}.on_complete_job INSTEAD OF INSERT ON {schema}.complete_job
BEGIN
    SELECT CASE
        WHEN typeof(NEW.token) <> 'text' OR NEW.token NOT GLOB '[0-9]*-[0-9]*' THEN RAISE(
            ROLLBACK, 'The token is malformed: pass the delivery''s ce-token on unchanged.'
        )
        WHEN NEW.result IS NULL THEN NULL
        WHEN length(CAST(NEW.result AS blob)) > {max.args_bytes} THEN RAISE(
            ROLLBACK,
            'results are over the limit of {max.args_mib} MiB: store the data elsewhere and pass a reference.'
        )
        WHEN typeof(NEW.result) = 'blob' OR instr(NEW.result, char(0))
            OR NOT json_valid(CAST(NEW.result AS text)) THEN RAISE(
            ROLLBACK, 'results are not JSON: give one JSON value as text, such as ''{}''.'
        )
        WHEN (
            WITH RECURSIVE nested (depth, body) AS (
                SELECT 0, '[' || NEW.result || ']'
                UNION ALL
                SELECT depth + 1, member.value FROM nested, json_each(body) member
                WHERE member.type IN ('array', 'object') AND depth <= {max.args_depth}
            )
            SELECT max(depth) > {max.args_depth} FROM nested
        ) THEN RAISE(
            ROLLBACK, 'results are nested more than {max.args_depth} levels deep: flatten them.'
        )
    END;
    -- The cast reads the digits before the hyphen.
    UPDATE {schema}.job SET committed = 1, result = coalesce(NEW.result, result)
    WHERE id = CAST(NEW.token AS integer) AND id || '-' || token = NEW.token;
    SELECT RAISE(ROLLBACK, 'The job no longer belongs to this attempt, so the work was rolled back.')
    WHERE changes() = 0;
END;

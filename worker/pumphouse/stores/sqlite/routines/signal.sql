-- The public twin of `client.signal`. SQLite has no procedures, so an application inserts into this
-- view. A repeat, or a signal to a job that has ended, changes no row.

-- name: drop_signal
DROP VIEW IF EXISTS {schema}.signal;

-- name: signal
CREATE VIEW {schema}.signal AS SELECT NULL AS job_id, NULL AS name, NULL AS value WHERE 0;

-- name: on_signal
CREATE TRIGGER {schema}.on_signal INSTEAD OF INSERT ON {schema}.signal
BEGIN
    SELECT CASE
        WHEN typeof(NEW.name) <> 'text' OR length(NEW.name) NOT BETWEEN 1 AND {max.key}
            OR NEW.name GLOB '*[' || char(1) || '-' || char(31, 127) || ']*' OR NEW.name GLOB '* '
        THEN RAISE(
            ABORT,
            'name is not allowed: give 1 to {max.key} characters, with no control character and no space at the end.'
        )
        WHEN (
            SELECT id FROM {schema}.job WHERE id = NEW.job_id
            UNION ALL SELECT id FROM {schema}.history WHERE id = NEW.job_id
        ) IS NULL THEN RAISE(ABORT, 'There is no such job: it never existed, or has been pruned.')
        WHEN NEW.value IS NULL THEN NULL
        WHEN length(CAST(NEW.value AS blob)) > {max.args_bytes} THEN RAISE(
            ABORT,
            'a signal''s values are over the limit of {max.args_mib} MiB: store the data elsewhere and pass a reference.'
        )
        WHEN typeof(NEW.value) = 'blob' OR instr(NEW.value, char(0))
            OR NOT json_valid(CAST(NEW.value AS text)) THEN RAISE(
            ABORT, 'a signal''s values are not JSON: give one JSON value as text, such as ''{}''.'
        )
    END;
    INSERT INTO {schema}.step (job_id, kind, name, number, ended_at, size, result)
    SELECT id, {step.signal}, NEW.name, 0, {coarse_clock},
        {bytes coalesce(NEW.value, 'null')}, coalesce(NEW.value, 'null')
    FROM {schema}.job WHERE id = NEW.job_id
    ON CONFLICT (job_id, kind, name, number) DO UPDATE
    SET ended_at = excluded.ended_at, size = excluded.size, result = excluded.result
    WHERE ended_at IS NULL;
    SELECT RAISE(ABORT, '{too_many_signals}') FROM {schema}.step
    WHERE job_id = NEW.job_id AND kind = {step.signal} AND name = NEW.name AND number = 0
        AND started_at IS NULL AND changes() > 0 AND (
            SELECT count(*) > {max.steps} OR sum(s.size) > {max.steps_bytes} FROM {schema}.step s
            WHERE s.job_id = NEW.job_id AND s.kind = {step.signal} AND s.started_at IS NULL
        );
    UPDATE {schema}.job SET run_at = {coarse_clock}, delay = 1
    WHERE changes() > 0 AND id = NEW.job_id AND {is_suspended {coarse_clock}} AND suspended_by = (
        SELECT s.token FROM {schema}.step s
        WHERE s.job_id = NEW.job_id AND s.kind = {step.signal} AND s.name = NEW.name AND s.number = 0
    );
    -- This appends a hint, as stores/sqlite/hints.sql does.
    UPDATE {schema}.installation SET (hint_log, hint_log_length) = (
        SELECT substr(hint_log || 'w:' || queue || char(10), -2000),
            hint_log_length + length(queue) + 3
        FROM {schema}.job WHERE id = NEW.job_id
    )
    WHERE changes() > 0 AND hints = 1;
END;

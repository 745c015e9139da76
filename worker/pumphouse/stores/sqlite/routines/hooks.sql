-- These are the same triggers as in PostgreSQL's 5_hooks.sql, which explains them.

-- name: drop_enqueue_hook
DROP TRIGGER IF EXISTS {schema}.enqueue_hook;

-- name: enqueue_hook
-- A subscriber notices the new job by its id, so it needs no hint.
CREATE TRIGGER {schema}.enqueue_hook AFTER INSERT ON {schema}.history
WHEN NEW.state <> {succeeded} AND (
    SELECT COALESCE({shared_query hook_kind}, j.on_failure, j.on_parent_failure)
    FROM {schema}.job j WHERE j.id = NEW.id
) IS NOT NULL
BEGIN
    UPDATE {schema}.history SET (on_failure, on_parent_failure, hook_id) = (
        SELECT j.on_failure, j.on_parent_failure,
            CASE WHEN {shared_query hook_kind} IS NOT NULL THEN 1 + max(
                (SELECT last_job_id FROM {schema}.installation),
                (SELECT max(id) FROM {schema}.job), (SELECT max(id) FROM {schema}.history)
            ) END
        FROM {schema}.job j WHERE j.id = NEW.id
    )
    WHERE id = NEW.id;
    INSERT INTO {schema}.job (
        id, run_at, created_at, precedence, state, linked, queue, kind, args, traceparent,
        tracestate, tags, on_failure
    )
    SELECT h.hook_id, NEW.finished_at, NEW.finished_at, COALESCE(hook.precedence, 0), {ready},
        j.linked, COALESCE(hook.queue, j.queue), {shared_query hook_kind},
        json_object(
            'id', j.id, 'kind', j.kind,
            'state', CASE NEW.state WHEN {failed} THEN 'failed' ELSE 'cancelled' END,
            'error', NEW.error
        ),
        j.traceparent, j.tracestate, j.tags, ''
    FROM {schema}.history h CROSS JOIN {schema}.job j
    LEFT JOIN {schema}.handler hook ON hook.kind = {shared_query hook_kind}
    WHERE h.id = NEW.id AND j.id = NEW.id AND h.hook_id IS NOT NULL;
    INSERT OR IGNORE INTO {schema}.tag (name, value, job_id)
    SELECT t.name, t.value, h.hook_id FROM {schema}.history h CROSS JOIN {schema}.tag t
    WHERE h.id = NEW.id AND t.job_id = NEW.id AND h.hook_id IS NOT NULL;
    UPDATE {schema}.installation
    SET last_job_id = COALESCE((SELECT hook_id FROM {schema}.history WHERE id = NEW.id), last_job_id);
END;

-- name: drop_keep_failure_options
DROP TRIGGER IF EXISTS {schema}.keep_failure_options;

-- name: keep_failure_options
CREATE TRIGGER {schema}.keep_failure_options AFTER DELETE ON {schema}.history
WHEN OLD.state <> {succeeded} AND COALESCE(OLD.on_failure, OLD.on_parent_failure) IS NOT NULL
BEGIN
    UPDATE {schema}.job SET on_failure = OLD.on_failure, on_parent_failure = OLD.on_parent_failure
    WHERE id = OLD.id AND COALESCE(on_failure, on_parent_failure) IS NULL;
END;

-- name: drop_end_with_parent
DROP TRIGGER IF EXISTS {schema}.end_with_parent;

-- name: end_with_parent
CREATE TRIGGER {schema}.end_with_parent AFTER UPDATE OF outcome ON {schema}.dependency
WHEN NEW.outcome = {failed}
    AND (SELECT {shared_query ends_with_parent} FROM {schema}.job j WHERE j.id = NEW.child_id)
BEGIN
    UPDATE {schema}.dependency SET outcome = {cancelled}
    WHERE parent_id = NEW.parent_id AND child_id = NEW.child_id;
END;

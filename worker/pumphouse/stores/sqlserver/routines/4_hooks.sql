-- These are the same triggers as in PostgreSQL's 5_hooks.sql, which explains them. Each runs once
-- for a statement, and returns at once for successes. A trigger forbids OUTPUT without INTO in the
-- statements that fire it.

-- name: enqueue_hook
{create} TRIGGER {schema}.enqueue_hook ON {schema}.history AFTER INSERT AS
BEGIN
    SET NOCOUNT ON;
    IF NOT EXISTS (SELECT 1 FROM inserted WHERE state <> {succeeded}) RETURN;
    DECLARE @ended TABLE (
        id bigint PRIMARY KEY, hook_kind {name_type} NULL, on_failure {name_type} NULL,
        on_parent_failure {name_type} NULL
    );
    INSERT INTO @ended
    SELECT j.id, {shared_query hook_kind}, j.on_failure, j.on_parent_failure
    FROM inserted i JOIN {schema}.job j {with dirty_seek} ON j.id = i.id
    WHERE i.state <> {succeeded};
    DELETE FROM @ended WHERE COALESCE(hook_kind, on_failure, on_parent_failure) IS NULL;

    DECLARE @id bigint, @hook_id bigint, @hook_kind nvarchar(256);
    SELECT @id = MIN(id) FROM @ended;
    WHILE @id IS NOT NULL
    BEGIN
        SELECT @hook_id = NULL, @hook_kind = hook_kind FROM @ended WHERE id = @id;
        IF @hook_kind IS NOT NULL
        BEGIN
            EXEC {schema}.next_job_id @hook_id OUTPUT;
            INSERT INTO {schema}.job (
                id, run_at, created_at, precedence, state, linked, queue, kind, args, traceparent,
                tracestate, tags, on_failure
            )
            SELECT @hook_id, h.finished_at, h.finished_at, ISNULL(hook.precedence, 0), {ready},
                j.linked, ISNULL(hook.queue, j.queue), @hook_kind,
                (
                    SELECT j.id, j.kind,
                        CASE h.state WHEN {failed} THEN N'failed' ELSE N'cancelled' END AS state,
                        h.error
                    FOR JSON PATH, WITHOUT_ARRAY_WRAPPER, INCLUDE_NULL_VALUES
                ),
                j.traceparent, j.tracestate, j.tags, N''
            FROM {schema}.job j JOIN {schema}.history h ON h.id = @id
            LEFT JOIN {schema}.handler hook ON hook.kind = @hook_kind
            WHERE j.id = @id;
            INSERT INTO {schema}.tag (name, value, job_id)
            SELECT name, value, @hook_id FROM {schema}.tag {with dirty_read} WHERE job_id = @id;
        END;
        UPDATE {schema}.history SET hook_id = @hook_id,
            on_failure = (SELECT e.on_failure FROM @ended e WHERE e.id = @id),
            on_parent_failure = (SELECT e.on_parent_failure FROM @ended e WHERE e.id = @id)
        WHERE id = @id;
        SELECT @id = MIN(id) FROM @ended WHERE id > @id;
    END;
END;

-- name: keep_failure_options
{create} TRIGGER {schema}.keep_failure_options ON {schema}.history AFTER DELETE AS
BEGIN
    SET NOCOUNT ON;
    IF NOT EXISTS (
        SELECT 1 FROM deleted
        WHERE state <> {succeeded} AND COALESCE(on_failure, on_parent_failure) IS NOT NULL
    ) RETURN;
    UPDATE j SET on_failure = d.on_failure, on_parent_failure = d.on_parent_failure
    FROM deleted d JOIN {schema}.job j {with seek} ON j.id = d.id
    WHERE COALESCE(j.on_failure, j.on_parent_failure) IS NULL;
END;

-- name: end_with_parent
{create} TRIGGER {schema}.end_with_parent ON {schema}.dependency AFTER UPDATE AS
BEGIN
    SET NOCOUNT ON;
    IF NOT EXISTS (SELECT 1 FROM inserted WHERE outcome = {failed}) RETURN;
    UPDATE d SET outcome = {cancelled}
    FROM inserted i
    JOIN {schema}.job j {with dirty_seek} ON j.id = i.child_id
    JOIN {schema}.dependency d {with seek} ON d.parent_id = i.parent_id AND d.child_id = i.child_id
    WHERE i.outcome = {failed} AND {shared_query ends_with_parent};
END;

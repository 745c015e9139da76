-- name: add_signal
-- Sets @is_first to whether the signal was stored, or to NULL if there is no such job.
{create} PROCEDURE {schema}.add_signal
    @job_id bigint, @name nvarchar(510), @value nvarchar(max), @is_first bit = NULL OUTPUT
AS
BEGIN
    {session_settings}
    SET XACT_ABORT ON;
    DECLARE @now bigint, @is_live bit = 0, @ended_at bigint, @waiter bigint, @has_row bit = 0;
    SET @is_first = NULL;
    BEGIN TRANSACTION;
    SELECT @is_live = 1 FROM {schema}.job {with lock} WHERE id = @job_id;
    SELECT @has_row = 1, @ended_at = ended_at, @waiter = token
    FROM {schema}.step WITH (READCOMMITTEDLOCK)
    WHERE job_id = @job_id AND kind = {step.signal} AND name = @name AND number = 0;
    SET @now = {clock};
    IF @is_live = 0
        SELECT @is_first = 0 FROM {schema}.history {with dirty_seek} WHERE id = @job_id;
    ELSE IF @ended_at IS NOT NULL
        SET @is_first = 0;
    ELSE IF @has_row = 0 AND EXISTS (
        SELECT 1 FROM {schema}.step {with dirty_seek}
        WHERE job_id = @job_id AND kind = {step.signal} AND started_at IS NULL
        HAVING COUNT(*) >= {max.steps} OR SUM(size) + LEN(@value) > {max.steps_bytes}
    )
    BEGIN
        COMMIT;
        SET XACT_ABORT OFF; -- Nothing was written, so the caller's transaction can go on.
        THROW 50000, N'{too_many_signals}', 1;
    END
    ELSE
    BEGIN
        SET @is_first = 1;
        IF @has_row = 0
            INSERT INTO {schema}.step (job_id, kind, name, number, size)
            VALUES (@job_id, {step.signal}, @name, 0, 0);
        UPDATE {schema}.step WITH (READCOMMITTEDLOCK)
        SET ended_at = @now, size = LEN(@value), result = @value
        WHERE job_id = @job_id AND kind = {step.signal} AND name = @name AND number = 0;
        UPDATE {schema}.job SET run_at = @now, delay = 1
        WHERE id = @job_id AND {is_suspended @now} AND suspended_by = @waiter;
    END;
    COMMIT;
END;

-- name: signal
-- The public twin of `client.signal`.
{create} PROCEDURE {schema}.signal
    @job_id bigint, @name nvarchar(max), @value nvarchar(max) = NULL, @is_first bit = NULL OUTPUT
AS
BEGIN
    {session_settings}
    SET XACT_ABORT OFF; -- Bad input must roll nothing back, even if the caller has this on.
    SELECT @name = ISNULL(@name, N''), @value = ISNULL(@value, N'null');
    EXEC {schema}.check_name @name, N'name', {max.key};
    EXEC {schema}.check_args @value, N'a signal''s values';
    EXEC {schema}.add_signal @job_id, @name, @value, @is_first OUTPUT;
    IF @is_first IS NULL
    BEGIN
        DECLARE @message nvarchar(300) = CONCAT(
            N'There is no job ', @job_id, N': it never existed, or has been pruned.'
        );
        THROW 50000, @message, 1;
    END;
END;

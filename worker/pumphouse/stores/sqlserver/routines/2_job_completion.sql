-- name: complete_job
-- The public twin of `job.complete`: it marks the job in its application's own transaction, and any
-- pump that then settles the job records a success. model/tokens.py describes the token.
{create} PROCEDURE {schema}.complete_job @token nvarchar(max), @result nvarchar(max) = NULL AS
BEGIN
    {session_settings}
    SET XACT_ABORT ON; -- After a refusal, even a caller that catches it cannot commit its work.
    DECLARE @hyphen bigint = PATINDEX(N'%-%', @token {exact}), @id bigint, @number bigint;
    IF @hyphen > 1 AND LEN(@token) BETWEEN @hyphen + 1 AND 39
        SELECT @id = TRY_CAST(CAST(LEFT(@token, @hyphen - 1) AS nvarchar(40)) AS bigint),
            @number = TRY_CAST(CAST(SUBSTRING(@token, @hyphen + 1, 40) AS nvarchar(40)) AS bigint);
    IF @id IS NULL OR @number IS NULL
        THROW 50000, 'The token is malformed: pass the delivery''s ce-token on unchanged.', 1;
    IF @result IS NOT NULL EXEC {schema}.check_args @result, N'results';

    UPDATE {schema}.job SET committed = 1, result = COALESCE(@result, result)
    WHERE id = @id AND token = @number;
    IF @@ROWCOUNT = 0
    BEGIN
        DECLARE @message nvarchar(300) = CONCAT(
            N'Job ', @id, N' no longer belongs to this attempt: roll the work back.'
        );
        THROW 55000, @message, 1;
    END;
END;

-- The public procedure `enqueue`, and its checks.

-- name: check_name
{create} PROCEDURE {schema}.check_name @value nvarchar(max), @what nvarchar(128), @most int AS
BEGIN
    -- LEN leaves out spaces at the end.
    DECLARE @length bigint = LEN(@value + N'.') - 1, @message nvarchar(300);
    IF @length NOT BETWEEN 1 AND @most OR @length <> LEN(@value) OR PATINDEX(
        N'%[' + NCHAR(1) + N'-' + NCHAR(31) + NCHAR(127) + N']%', @value {exact}
    ) > 0
    BEGIN
        SET @message = CONCAT(
            @what, N' is not allowed: give 1 to ', @most,
            N' characters, with no control character and no space at the end.'
        );
        THROW 50000, @message, 1;
    END;
END;

-- name: check_args
{create} PROCEDURE {schema}.check_args @args nvarchar(max), @what nvarchar(20) = N'args' AS
BEGIN
    SET NOCOUNT ON;
    DECLARE @problem nvarchar(300) = @what
        + N' are over the limit of {max.args_mib} MiB: store the data elsewhere and pass a reference.';
    IF LEN(@args) > {max.args_bytes} THROW 50000, @problem, 1;
    -- The value is put in brackets, because ISJSON takes only an array or an object.
    DECLARE @list nvarchar(max) = N'[' + @args + N']', @values int = 0, @depth int = 0;
    IF ISJSON(@list) = 1 SELECT @values = COUNT(*) FROM OPENJSON(@list);
    SET @problem = @what + N' are not JSON: give one JSON value, such as N''{}''.';
    IF @values <> 1 THROW 50000, @problem, 1;

    IF LEN(@args) - LEN(REPLACE(REPLACE(@args {exact}, N'[', N''), N'{', N'')) <= {max.args_depth}
        RETURN;
    DECLARE @level TABLE (depth int, body nvarchar(max));
    INSERT INTO @level VALUES (0, @list);
    SET @problem = @what + N' are nested more than {max.args_depth} levels deep: flatten them.';
    WHILE EXISTS (SELECT 1 FROM @level)
    BEGIN
        IF @depth > {max.args_depth} THROW 50000, @problem, 1;
        SET @depth = @depth + 1;
        INSERT INTO @level
        SELECT @depth, member.value FROM @level CROSS APPLY OPENJSON(body) member
        WHERE member.type IN (4, 5); -- These are OPENJSON's codes for an array and an object.
        DELETE FROM @level WHERE depth < @depth;
    END;
END;

-- name: check_tags
-- An empty object becomes NULL.
{create} PROCEDURE {schema}.check_tags @tags nvarchar(max) OUTPUT AS
BEGIN
    SET NOCOUNT ON;
    DECLARE @count int = -1, @names int, @name nvarchar(max), @value nvarchar(max), @type int;
    IF ISJSON(@tags) = 1 AND CHARINDEX(N'{', @tags) BETWEEN 1 AND CHARINDEX(N'[', @tags + N'[')
        SELECT @count = COUNT(*), @names = COUNT(DISTINCT [key]) FROM OPENJSON(@tags);
    IF @count NOT BETWEEN 0 AND {max.tags} OR @names <> @count THROW 50000,
        'tags must be a JSON object of up to {max.tags} strings, each with its own name.', 1;
    IF @count = 0 SET @tags = NULL;
    WHILE @count > 0
    BEGIN
        SET @count = @count - 1;
        SELECT @name = [key], @value = value, @type = type FROM OPENJSON(@tags)
        ORDER BY [key] OFFSET @count ROWS FETCH NEXT 1 ROWS ONLY;
        -- Type 1 is OPENJSON's code for a string.
        IF @type <> 1 OR CHARINDEX(N'=', @name {exact}) > 0
            THROW 50000, 'tags must have strings as values, and no "=" in a name.', 1;
        EXEC {schema}.check_name @name, N'A tag''s name', {max.name};
        EXEC {schema}.check_name @value, N'A tag''s value', {max.key};
    END;
END;

-- name: enqueue
-- Durations are seconds, and @depends_on is a JSON array of ids. The id comes back in @id if the
-- caller passes that, and otherwise as a row. Text has no length here, because a longer value
-- would be cut to fit without an error.
{create} PROCEDURE {schema}.enqueue
    @kind nvarchar(max), @args nvarchar(max) = N'{}'{first_option_parameters},
    @traceparent nvarchar(max) = NULL, @id bigint = -1 OUTPUT{later_option_parameters}
AS
BEGIN
    {session_settings}
    SET XACT_ABORT OFF; -- Bad input must roll nothing back, even if the caller has this on.
    DECLARE @parents int = 0, @missing bigint;
    DECLARE @problem nvarchar(300) = CASE
        WHEN @kind IS NULL OR @queue IS NULL OR @priority IS NULL
            THEN N'kind, queue and priority cannot be NULL.'
        WHEN @delay <> 0 AND @run_at IS NOT NULL
            THEN N'delay and run_at are both given: give one of them.'
        WHEN @expires IS NOT NULL AND @expires_at IS NOT NULL
            THEN N'expires and expires_at are both given: give one of them.'
        WHEN @on_duplicate = N'replace' AND @coalesce_key IS NULL
            THEN N'on_duplicate "replace" needs a coalesce_key, to name the job to replace.'
        WHEN @after_any_outcome = 1 AND @on_parent_failure IS NOT NULL
            THEN N'after_any_outcome and on_parent_failure are both given: give one of them.'
        WHEN ISJSON(@depends_on) = 0 OR LEFT(LTRIM(@depends_on), 1) <> N'['
            THEN N'depends_on is not a JSON array: give one such as N''[1, 2]''.'
    END;
    IF @problem IS NULL AND @depends_on IS NOT NULL
        SELECT @parents = COUNT(*), @problem = CASE
            WHEN COUNT(*) > {max.parents} THEN N'depends_on names over {max.parents_in_words} jobs.'
            -- Type 2 is OPENJSON's code for a number.
            WHEN COUNT(*) > COUNT(CASE WHEN type = 2 THEN TRY_CAST(value AS bigint) END)
                THEN N'depends_on holds something other than a job id.'
        END
        FROM OPENJSON(@depends_on);
    IF @problem IS NULL AND @parents > 0
    BEGIN
        EXEC {schema}.unknown_parent @depends_on, @missing OUTPUT;
        IF @missing IS NOT NULL SET @problem = CONCAT(
            N'depends_on names job ', @missing, N', which does not exist or has been pruned.'
        );
    END;
    IF @problem IS NOT NULL THROW 50000, @problem, 1;
    EXEC {schema}.check_name @kind, N'kind', {max.name};
    {option_checks}
    SET @args = COALESCE(@args, N'null');
    EXEC {schema}.check_args @args;

    -- Merging would let a job run before its parents.
    IF @parents > 0 SET @coalesce_key = NULL ELSE SET @depends_on = NULL;
    IF LEN(@traceparent) <> 55 OR @traceparent NOT LIKE N'00-%' SET @traceparent = NULL;
    DECLARE @now bigint = {clock}, @new_id bigint, {stored_option_variables};
    DECLARE @due bigint = CASE
        WHEN @stored_run_at > @now THEN @stored_run_at ELSE @now + ISNULL(@stored_delay, 0)
    END;
    SET @stored_expires_at = ISNULL(@stored_expires_at, @now + @stored_expires);
    EXEC {schema}.next_job_id @new_id OUTPUT;

    SET XACT_ABORT ON;
    BEGIN TRANSACTION;
    EXEC {schema}.insert_job_v{version} @new_id OUTPUT, @kind, @args, @stored_priority, @now, @due,
        @depends_on, @traceparent, 0, @stored_on_duplicate, {options @stored_*};
    COMMIT;
    IF @id = -1 SELECT @new_id AS id;
    SET @id = @new_id;
END;

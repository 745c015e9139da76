-- These procedures run in the caller's transaction. So each read names its own isolation level
-- with a hint, and no statement may violate a constraint. Their SET options end with them. Their
-- BEGIN TRANSACTION nests inside the caller's, so that their COMMIT commits nothing.
--
-- They reach the tables through their owner, so a producer needs only EXECUTE.
--
-- A commit releases its locks one by one, so a read with READPAST may find a review but skip its
-- jobs. A key's review therefore names a job too, and is kept until that job's row is free.

-- name: next_job_id
-- A copy of the tables may have left the sequence behind, so it is run past the ids in use. That
-- needs no right on the sequence, whereas ALTER SEQUENCE and sp_sequence_get_range would.
{create} PROCEDURE {schema}.next_job_id @id bigint OUTPUT AS
BEGIN
    SET NOCOUNT ON;
    -- A read with locks would wait for other callers, and READPAST is refused at some of their
    -- isolation levels. A read without locks can fail with error 601, which must roll nothing back.
    SET XACT_ABORT OFF;
    DECLARE @used bigint;
    WHILE @used IS NULL
    BEGIN TRY
        SELECT @used = ISNULL(MAX(id), 0) FROM (
            SELECT MAX(id) AS id FROM {schema}.job WITH (NOLOCK)
            UNION ALL SELECT MAX(id) FROM {schema}.history WITH (NOLOCK)
            UNION ALL SELECT last_job_id FROM {schema}.installation WITH (NOLOCK)
        ) highest
        -- MAX warns about an empty table's NULL, and ODBC gives that to the caller as a result.
        WHERE id IS NOT NULL;
    END TRY
    BEGIN CATCH
        IF ERROR_NUMBER() <> 601 THROW;
    END CATCH;
    SELECT @id = NEXT VALUE FOR {schema}.job_id;
    DECLARE @skipped TABLE (id bigint);
    WHILE @id <= @used
    BEGIN
        INSERT INTO @skipped
        SELECT NEXT VALUE FOR {schema}.job_id FROM STRING_SPLIT(REPLICATE(',', 7999), ',');
        DELETE FROM @skipped;
        SELECT @id = NEXT VALUE FOR {schema}.job_id;
    END;
END;

-- name: lock
-- Returns 0, or 1 if it had to wait. It returns -1 if it would have had to, and may not.
{create} PROCEDURE {schema}.take_lock @name nvarchar(max), @may_wait bit = 1 AS
BEGIN
    SET NOCOUNT ON;
    -- The name is hashed, because a lock's name is cut at 255 characters.
    DECLARE @outcome int, @resource nvarchar(255) = CONCAT(
        N'pumphouse/{name}/', CAST(SUBSTRING(HASHBYTES('SHA2_256', @name), 1, 8) AS bigint)
    );
    IF @may_wait = 1
        EXEC @outcome = sp_getapplock @Resource = @resource, @LockMode = 'Exclusive';
    ELSE
        EXEC @outcome = sp_getapplock @Resource = @resource, @LockMode = 'Exclusive',
            @LockTimeout = 0;
    -- sp_getapplock reports a failure only by its return code.
    IF @outcome = -3 THROW 51205, 'The transaction was chosen as a deadlock victim.', 1;
    IF @outcome < 0 AND @may_wait = 1 THROW 51222, 'A lock could not be had in time.', 1;
    RETURN @outcome;
END;

-- name: unknown_parent
{create} PROCEDURE {schema}.unknown_parent @parents nvarchar(max), @missing bigint OUTPUT AS
BEGIN
    SET NOCOUNT ON;
    DECLARE @unseen TABLE (parent bigint PRIMARY KEY);
    -- `job` is read before `history`, so that a job which ends meanwhile is still found.
    INSERT INTO @unseen
    SELECT DISTINCT CAST(p.value AS bigint) FROM OPENJSON(@parents) p
    WHERE NOT EXISTS (
        SELECT 1 FROM {schema}.job WITH (READCOMMITTEDLOCK, FORCESEEK)
        WHERE id = CAST(p.value AS bigint)
    );
    SELECT @missing = MIN(parent) FROM @unseen WHERE NOT EXISTS (
        SELECT 1 FROM {schema}.history WITH (READCOMMITTEDLOCK, FORCESEEK) WHERE id = parent
    );
END;

-- name: insert_job
-- Inserts one job with any options, inside a transaction. If it duplicates another job, @id becomes
-- that job's id. A key is guarded by a lock on its name, since HOLDLOCK would also hold up the keys
-- around it for as long as the caller's transaction lasts.
{create} PROCEDURE {schema}.insert_job_v{version}
    @id bigint OUTPUT, @kind nvarchar(256), @args nvarchar(max), @priority int, @now bigint,
    @due bigint, @parents nvarchar(max), @traceparent nvarchar(55), @linked smallint,
    @on_duplicate nvarchar(256), {option_variables}
AS
BEGIN
    SET NOCOUNT ON;
    DECLARE @other bigint, @lock nvarchar(max), @waited int, @its_queue nvarchar(256);
    IF @idempotency_key IS NOT NULL
    BEGIN
        SET @lock = N'inbox/' + @idempotency_key + N'/' + @kind;
        EXEC {schema}.take_lock @lock;
        SELECT @other = job_id FROM {schema}.inbox WITH (READCOMMITTEDLOCK, FORCESEEK)
        WHERE kind = @kind AND idempotency_key = @idempotency_key;
        IF @other IS NOT NULL
        BEGIN
            SET @id = @other;
            RETURN;
        END;
    END;

    IF @coalesce_key IS NOT NULL
    BEGIN
        SET @lock = N'coalesce/' + @coalesce_key + N'/' + @kind;
        EXEC @waited = {schema}.take_lock @lock;
        SELECT @other = id, @its_queue = queue FROM {schema}.job WITH (READCOMMITTEDLOCK)
        WHERE kind = @kind AND coalesce_key = @coalesce_key
          AND coalesce_key IS NOT NULL AND claimed_at IS NULL;
        -- Duplicates that queue up for a job leave claims no gap to take it in. So if it has been
        -- due for a while with no job ahead of it, it stops absorbing, as if it had been claimed.
        IF @waited = 1 AND @other = (
            SELECT TOP 1 id FROM {schema}.job WITH (READCOMMITTEDLOCK, READPAST)
            WHERE state = {ready} AND queue = @its_queue ORDER BY precedence, run_at, id
        )
            UPDATE {schema}.job WITH (READCOMMITTEDLOCK) SET claimed_at = @now
            WHERE id = @other AND claimed_at IS NULL AND run_at < @now - 100000;
        -- A job that has expired will never run, so it stops absorbing too.
        IF ISNULL(@on_duplicate, N'keep') <> N'replace'
            UPDATE {schema}.job WITH (READCOMMITTEDLOCK) SET claimed_at = @now
            WHERE id = @other AND claimed_at IS NULL AND expires_at <= @now;
        -- The write keeps claims off the other job until this transaction has ended.
        UPDATE {schema}.job WITH (READCOMMITTEDLOCK) SET linked = linked
        WHERE id = @other AND claimed_at IS NULL;
        IF @@ROWCOUNT = 0 SET @other = NULL;
    END;

    SET @id = COALESCE(@other, @id);
    IF @idempotency_key IS NOT NULL
        INSERT INTO {schema}.inbox (kind, idempotency_key, job_id)
        VALUES (@kind, @idempotency_key, @id);
    IF @other IS NOT NULL AND ISNULL(@on_duplicate, N'keep') <> N'replace' RETURN;

    IF @other IS NOT NULL DELETE FROM {schema}.tag WITH (READCOMMITTEDLOCK) WHERE job_id = @id;
    IF @tags IS NOT NULL
        INSERT INTO {schema}.tag (name, value, job_id) SELECT [key], value, @id FROM OPENJSON(@tags);
    IF @other IS NOT NULL
    BEGIN
        -- PostgreSQL's `replace_job` explains this.
        UPDATE {schema}.job SET args = @args, tags = @tags, delay = @delay, expires_at = @expires_at,
            run_at = CASE WHEN @due > @now OR run_at > @due THEN @due ELSE run_at END,
            state = CASE WHEN @due > @now AND state <> {blocked} THEN {scheduled} ELSE state END
        WHERE id = @id;
        INSERT INTO {schema}.review (queue, job_id, ordering_key, concurrency_key, opened_at)
        SELECT queue, id, ordering_key, concurrency_key, @now
        FROM {schema}.job WITH (READCOMMITTEDLOCK, FORCESEEK)
        WHERE id = @id AND (ordering_key IS NOT NULL OR concurrency_key IS NOT NULL);
        RETURN;
    END;

    INSERT INTO {schema}.job (
        id, run_at, created_at, precedence, state, linked, kind, args, traceparent, {options}
    ) VALUES (
        @id, @due, @now, -@priority,
        CASE
            WHEN @ordering_key IS NOT NULL OR @parents IS NOT NULL THEN {blocked}
            WHEN @due > @now THEN {scheduled}
            WHEN @concurrency_key IS NOT NULL THEN {awaiting_key_slot}
            ELSE {ready}
        END,
        @linked, @kind, @args, @traceparent, {options @*}
    );
    IF @parents IS NOT NULL
    BEGIN
        -- COALESCE would run the subquery twice, and give NULL if the parent were pruned between.
        INSERT INTO {schema}.dependency (parent_id, child_id, outcome, queue)
        SELECT p.id, @id, ISNULL((
            SELECT h.state FROM {schema}.history h WITH (READCOMMITTEDLOCK, FORCESEEK)
            WHERE h.id = p.id AND h.state = {succeeded}
        ), {dependency.new}), @queue
        FROM (SELECT DISTINCT CAST(value AS bigint) AS id FROM OPENJSON(@parents)) p;
        INSERT INTO {schema}.review (queue, job_id, opened_at) VALUES (@queue, @id, @now);
    END
    ELSE IF @ordering_key IS NOT NULL OR @concurrency_key IS NOT NULL
        INSERT INTO {schema}.review (queue, job_id, ordering_key, concurrency_key, opened_at)
        VALUES (@queue, @id, @ordering_key, @concurrency_key, @now);
END;

-- name: add_jobs
-- Inserts an `InsertSet`, as enqueue.py lays it out. Returns the ids in order. An unknown parent is
-- returned as a negative id, since an error could roll back the caller's transaction.
-- Older releases call this too, so its signature must never change.
{create} PROCEDURE {schema}.add_jobs
    @jobs nvarchar(max), @lines nvarchar(max), @links nvarchar(max), @stored_parents nvarchar(max),
    @traceparent nvarchar(55), @linked smallint
AS
BEGIN
    {session_settings}
    SET XACT_ABORT ON;
    DECLARE @missing bigint;
    IF @stored_parents <> N'[]' EXEC {schema}.unknown_parent @stored_parents, @missing OUTPUT;
    IF @missing IS NOT NULL
    BEGIN
        SELECT -@missing AS id;
        RETURN;
    END;

    DECLARE @now bigint = {clock};
    DECLARE @ids TABLE (id bigint PRIMARY KEY);
    DECLARE @line TABLE (n int PRIMARY KEY, body nvarchar(max));
    DECLARE @job TABLE (
        place int PRIMARY KEY, id bigint, step int NULL, priority int, due bigint,
        args int, kind {name_type}, on_duplicate nvarchar(256), {option_columns}
    );
    DECLARE @first_id bigint;
    EXEC {schema}.next_job_id @first_id OUTPUT;
    INSERT INTO @ids VALUES (@first_id);
    INSERT INTO @ids SELECT NEXT VALUE FOR {schema}.job_id FROM OPENJSON(@jobs) WHERE [key] <> N'0';
    INSERT INTO @line {lines};
    INSERT INTO @job
    SELECT j.place, ids.id, j.step, j.priority,
        CASE WHEN j.run_at > @now THEN j.run_at ELSE @now + j.delay END,
        j.args, (SELECT body FROM @line WHERE n = j.kind),
        (SELECT body FROM @line WHERE n = j.on_duplicate), {option_json_values}
    FROM OPENJSON(@jobs) WITH (
        place int, step int, priority int, run_at bigint, args int, kind int, on_duplicate int,
        expires bigint,
        {option_json_fields}
    ) j
    -- Only a hash join stays linear whatever the optimizer guesses about the two sizes.
    INNER HASH JOIN (SELECT id, ROW_NUMBER() OVER (ORDER BY id) AS place FROM @ids) ids
        ON ids.place = j.place;

    BEGIN TRANSACTION;
    INSERT INTO {schema}.job (
        id, run_at, created_at, precedence, state, linked, kind, args, traceparent, {options}
    )
    SELECT j.id, j.due, @now, -j.priority,
        CASE
            WHEN j.ordering_key IS NOT NULL THEN {blocked}
            WHEN j.due > @now THEN {scheduled}
            WHEN j.concurrency_key IS NOT NULL THEN {awaiting_key_slot}
            ELSE {ready}
        END,
        @linked, j.kind, (SELECT body FROM @line WHERE n = j.args), @traceparent, {options j.*}
    FROM @job j WHERE j.step IS NULL;
    IF EXISTS (SELECT 1 FROM @job WHERE tags IS NOT NULL)
        INSERT INTO {schema}.tag (name, value, job_id)
        SELECT t.[key], t.value, j.id FROM @job j CROSS APPLY OPENJSON(j.tags) t
        WHERE j.step IS NULL;
    INSERT INTO {schema}.review (queue, job_id, ordering_key, concurrency_key, opened_at)
    SELECT queue, MIN(id), ordering_key, concurrency_key, @now FROM @job
    WHERE step IS NULL AND (ordering_key IS NOT NULL OR concurrency_key IS NOT NULL)
    GROUP BY queue, ordering_key, concurrency_key;

    IF EXISTS (SELECT 1 FROM @job WHERE step IS NOT NULL)
    BEGIN
        DECLARE @steps TABLE (step int PRIMARY KEY, place int);
        DECLARE @link TABLE (child int, parent bigint, PRIMARY KEY (child, parent));
        INSERT INTO @steps SELECT step, place FROM @job WHERE step IS NOT NULL;
        INSERT INTO @link
        SELECT child, parent FROM OPENJSON(@links) WITH (child int, parent bigint);
        DECLARE @step int = 1, @last int = (SELECT MAX(step) FROM @steps), @place int, @id bigint,
            @kind nvarchar(256), @args nvarchar(max), @priority int, @due bigint,
            @parents nvarchar(max), @newest_parent bigint, @needs_new_ids bit = 0,
            @on_duplicate nvarchar(256), {option_variables};
        WHILE @step <= @last
        BEGIN
            SELECT @place = place FROM @steps WHERE step = @step;
            SELECT @id = j.id, @kind = j.kind, @args = (SELECT body FROM @line WHERE n = j.args),
                @priority = j.priority, @due = j.due, @on_duplicate = j.on_duplicate,
                {options @* = j.*}
            FROM @job j WHERE j.place = @place;
            -- A negative parent is a place in this batch.
            SELECT @parents = N'[' + STRING_AGG(CAST(p.id AS nvarchar(max)), N',') + N']',
                @newest_parent = MAX(p.id)
            FROM (
                SELECT COALESCE((SELECT id FROM @job WHERE place = -l.parent), l.parent) AS id
                FROM @link l WHERE l.child = @place
            ) p;
            -- A parent may be a duplicate of a job whose id is above this batch's. Under one
            -- ordering key it and the child would wait for each other, so the rest get new ids.
            IF @newest_parent > @id SET @needs_new_ids = 1;
            IF @needs_new_ids = 1 SELECT @id = NEXT VALUE FOR {schema}.job_id;
            EXEC {schema}.insert_job_v{version} @id OUTPUT, @kind, @args, @priority, @now, @due,
                @parents, @traceparent, @linked, @on_duplicate, {options @*};
            UPDATE @job SET id = @id WHERE place = @place;
            SET @step = @step + 1;
        END;
    END;
    COMMIT;
    SELECT id FROM @job ORDER BY place;
END;

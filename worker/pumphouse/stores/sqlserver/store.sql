-- name: open
-- This takes no parameters, since the settings and the transaction would end with a call that did.
-- READPAST is refused above READ COMMITTED, and any error must undo the whole transaction.
{session_settings}
SET XACT_ABORT ON; SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
BEGIN TRANSACTION;
SELECT {clock};

-- name: lock
EXEC {schema}.take_lock :name

-- name: lock_unless_held
DECLARE @outcome int; EXEC @outcome = {schema}.take_lock :name, 0; SELECT @outcome;

-- name: lock_to_migrate
-- The procedure take_lock may not exist yet.
DECLARE @outcome int;
EXEC @outcome = sp_getapplock @Resource = N'pumphouse/{name}/migrate', @LockMode = 'Exclusive';
IF @outcome < 0 THROW 51222, 'A lock could not be had in time.', 1;

-- name: is_installed
SELECT 1 WHERE OBJECT_ID(N'{schema}.installation') IS NOT NULL

-- name: add_jobs
EXEC {schema}.add_jobs :jobs, :lines, :links, :stored_parents, :traceparent, :linked

-- name: take_job_id
DECLARE @id bigint; EXEC {schema}.next_job_id @id OUTPUT; SELECT @id;

-- name: is_shared_schema
SELECT TOP 1 1 FROM sys.objects WHERE schema_id = SCHEMA_ID('{name}')

-- name: signal
DECLARE @id bigint = :id, @name nvarchar(510) = :name, @value nvarchar(max) = :value, @is_first bit;
EXEC {schema}.add_signal @id, @name, @value, @is_first OUTPUT;
SELECT @is_first

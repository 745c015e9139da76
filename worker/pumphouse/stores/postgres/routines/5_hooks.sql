-- `on_failure` and `on_parent_failure` act through triggers, so that they hold for every way in
-- which a job ends and for every release that ends it. A success calls none of these functions.

-- name: enqueue_hook
-- Whatever ends a job inserts it into `history` while its row in `job` is locked and still there.
-- Release 0.1.0 does not copy the two options, so that is done here.
CREATE OR REPLACE FUNCTION {schema}.enqueue_hook() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp {planner_settings} AS $$
DECLARE
    ended record;
    hook {schema}.handler;
    now bigint := NEW.finished_at;
BEGIN
    SELECT {shared_query hook_kind} AS hook_kind, on_failure, on_parent_failure, linked, tracestate,
        tags
    INTO ended FROM {schema}.job j WHERE id = NEW.id;
    IF NOT FOUND THEN RETURN NEW; END IF; -- A restore is loading the row.
    NEW.on_failure := ended.on_failure;
    NEW.on_parent_failure := ended.on_parent_failure;
    IF ended.hook_kind IS NULL THEN RETURN NEW; END IF;

    SELECT * INTO hook FROM {schema}.handler WHERE kind = ended.hook_kind;
    hook.queue := coalesce(hook.queue, NEW.queue);
    NEW.hook_id := {schema}.next_job_id(now);
    INSERT INTO {schema}.job (
        id, run_at, created_at, precedence, state, linked, queue, kind, args, traceparent,
        tracestate, tags, on_failure
    )
    SELECT NEW.hook_id, now, now, coalesce(hook.precedence, 0), {ready}, ended.linked, hook.queue,
        ended.hook_kind, to_json(args), NEW.traceparent, ended.tracestate, ended.tags, ''
    FROM (
        SELECT NEW.id, NEW.kind,
            CASE NEW.state WHEN {failed} THEN 'failed' ELSE 'cancelled' END AS state, NEW.error
    ) args;
    IF ended.tags IS NOT NULL THEN PERFORM {schema}.add_tags(NEW.hook_id, ended.tags); END IF;
    INSERT INTO {schema}.deferred_hint VALUES (hook.queue);
    RETURN NEW;
END $$;

-- name: enqueue_hook_trigger
CREATE OR REPLACE TRIGGER enqueue_hook BEFORE INSERT ON {schema}.history
FOR EACH ROW WHEN (NEW.state <> {succeeded}) EXECUTE FUNCTION {schema}.enqueue_hook();

-- name: keep_failure_options
-- A retry by release 0.1.0 puts the job back without these options.
CREATE OR REPLACE FUNCTION {schema}.keep_failure_options() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp {planner_settings} AS $$
BEGIN
    UPDATE {schema}.job SET on_failure = OLD.on_failure, on_parent_failure = OLD.on_parent_failure
    WHERE id = OLD.id AND coalesce(on_failure, on_parent_failure) IS NULL;
    RETURN NULL;
END $$;

-- name: keep_failure_options_trigger
CREATE OR REPLACE TRIGGER keep_failure_options AFTER DELETE ON {schema}.history FOR EACH ROW
WHEN (OLD.state <> {succeeded} AND coalesce(OLD.on_failure, OLD.on_parent_failure) IS NOT NULL)
EXECUTE FUNCTION {schema}.keep_failure_options();

-- name: end_with_parent
-- To such a child a failed parent counts as a cancelled one, so its review cancels it.
CREATE OR REPLACE FUNCTION {schema}.end_with_parent() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp {planner_settings} AS $$
BEGIN
    UPDATE {schema}.dependency SET outcome = {cancelled} WHERE ctid = NEW.ctid
      AND (SELECT {shared_query ends_with_parent} FROM {schema}.job j WHERE id = NEW.child_id);
    RETURN NULL;
END $$;

-- name: end_with_parent_trigger
CREATE OR REPLACE TRIGGER end_with_parent AFTER UPDATE OF outcome ON {schema}.dependency
FOR EACH ROW WHEN (NEW.outcome = {failed}) EXECUTE FUNCTION {schema}.end_with_parent();

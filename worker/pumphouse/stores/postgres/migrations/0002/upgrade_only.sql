-- name: mark_stepped_job
-- A retry by release 0.1.0 puts the job back without this mark.
CREATE FUNCTION {schema}.mark_stepped_job() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp {planner_settings} AS $$
BEGIN
    UPDATE {schema}.job SET stepped = 1
    WHERE id = OLD.id AND stepped IS NULL AND {has_steps OLD.id} = 1;
    RETURN NULL;
END $$;

-- name: mark_stepped_job_trigger
CREATE TRIGGER mark_stepped_job AFTER DELETE ON {schema}.history
FOR EACH ROW WHEN (OLD.state <> {succeeded}) EXECUTE FUNCTION {schema}.mark_stepped_job();

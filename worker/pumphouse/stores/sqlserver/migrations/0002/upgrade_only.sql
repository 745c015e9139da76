-- name: spare_stepped_job
-- A handler of release 0.1.0 would repeat a job's recorded steps. Its claim has an OUTPUT clause,
-- which rules out a trigger, so this makes the claim fail until a later worker has taken the job.
ALTER TABLE {schema}.job WITH NOCHECK ADD CONSTRAINT spare_stepped_job
CHECK (token IS NULL OR stepped IS NULL OR ISNULL(suspended_by, 0) = token);

-- name: mark_stepped_job
-- A retry by release 0.1.0 puts the job back without this mark.
CREATE TRIGGER {schema}.mark_stepped_job ON {schema}.history AFTER DELETE AS
BEGIN
    SET NOCOUNT ON;
    IF NOT EXISTS (SELECT 1 FROM deleted WHERE state <> {succeeded}) RETURN;
    UPDATE j SET stepped = 1 FROM deleted d JOIN {schema}.job j {with seek} ON j.id = d.id
    WHERE {has_steps d.id} = 1;
END;

-- name: spare_expired_job
-- The claim of release 0.1.0 knows no expiry. This makes it put such a job off for a minute.
-- Any such trigger slows every claim, so a store that 0.1.0 cannot open goes without.
CREATE TRIGGER {schema}.spare_expired_job BEFORE UPDATE OF wake_source ON {schema}.job
WHEN OLD.expires_at <= NEW.claimed_at AND OLD.attempt = 0 AND OLD.never_expires IS NULL
    AND NOT EXISTS (SELECT 1 FROM {schema}.attempt WHERE job_id = OLD.id)
BEGIN
    UPDATE {schema}.job SET state = {scheduled}, run_at = NEW.claimed_at + 60000000
    WHERE id = OLD.id;
    SELECT RAISE(IGNORE);
END;

-- name: spare_stepped_job
-- A handler of release 0.1.0 would repeat a job's recorded steps, so its claim puts such a job off.
CREATE TRIGGER {schema}.spare_stepped_job BEFORE UPDATE OF wake_source ON {schema}.job
WHEN OLD.stepped = NEW.stepped
BEGIN
    UPDATE {schema}.job
    SET state = {scheduled}, run_at = NEW.claimed_at + {old_claim_pause}, suspended_by = NULL
    WHERE id = OLD.id;
    INSERT INTO {schema}.review (queue, concurrency_key)
    SELECT OLD.queue, OLD.concurrency_key WHERE OLD.concurrency_key IS NOT NULL;
    SELECT RAISE(IGNORE);
END;

-- name: mark_stepped_job
-- A retry by release 0.1.0 puts the job back without this mark.
CREATE TRIGGER {schema}.mark_stepped_job AFTER DELETE ON {schema}.history
WHEN OLD.state <> {succeeded}
BEGIN
    UPDATE {schema}.job SET stepped = {has_steps OLD.id} WHERE id = OLD.id;
END;

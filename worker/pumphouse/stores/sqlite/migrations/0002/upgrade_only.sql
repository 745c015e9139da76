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

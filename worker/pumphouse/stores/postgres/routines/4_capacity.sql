-- Counts a queue's running jobs, for max_running. The caller has locked the queue's row.
--
-- Beside a held snapshot the index of running jobs keeps an entry for every job that has run since,
-- and a count has to step over them all. A claim that meets many starts a roster: the ids of the
-- running jobs. Each later claim looks up those ids alone, and writes the roster's next edition.

-- name: entries_read
-- How many entries of an index this session has read lately, those of dead rows included.
CREATE OR REPLACE FUNCTION {schema}.entries_read(index regclass) RETURNS bigint LANGUAGE sql
RETURN pg_stat_get_xact_tuples_returned(index);

-- name: running_jobs
-- Returns a roster with the ids of the running jobs. It is to be kept if it has editions left.
CREATE OR REPLACE FUNCTION {schema}.running_jobs(this text) RETURNS {schema}.roster
LANGUAGE plpgsql AS $$
DECLARE
    latest {schema}.roster;
    dead_rows bigint := -{schema}.entries_read('{schema}.job_running');
BEGIN
    SELECT * INTO latest FROM {schema}.roster WHERE queue = this ORDER BY edition DESC LIMIT 1;
    -- A claim that keeps no roster follows a change to the queue's row, or makes one.
    IF latest.editions_left > 0
        AND latest.queue_version = (SELECT xmin FROM {schema}.queue WHERE name = this)
    THEN
        latest.ids := ARRAY(
            SELECT id FROM {schema}.job
            WHERE id = ANY (latest.ids) AND {unindexed state} = {running}
        );
    ELSE
        latest.ids := ARRAY(SELECT id FROM {schema}.job WHERE state = {running} AND queue = this);
        dead_rows := dead_rows + {schema}.entries_read('{schema}.job_running');
        -- A look-up costs about as much as ten entries. Editions are numerous enough to make the
        -- next full count negligible, and that count shows whether a roster is still needed.
        latest.editions_left := CASE
            WHEN dead_rows > 500 + 10 * cardinality(latest.ids) THEN dead_rows / 50 ELSE 0
        END;
    END IF;
    -- Behind a pooler the isolation level may be one that hides a rival's edition.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        latest.editions_left := 0;
    END IF;
    RETURN latest;
END $$;

-- name: take_claimed
-- Returns the ids that `rare_flags` has noted, and forgets them.
CREATE OR REPLACE FUNCTION {schema}.take_claimed() RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[] := string_to_array(rtrim(current_setting('pumphouse.claimed', true)), ' ');
BEGIN
    PERFORM set_config('pumphouse.claimed', '', true);
    RETURN ids;
END $$;

-- name: keep_roster
CREATE OR REPLACE FUNCTION {schema}.keep_roster(
    this text, latest {schema}.roster, claimed bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM {schema}.roster WHERE queue = this AND edition = latest.edition;
    INSERT INTO {schema}.roster
    SELECT this, coalesce(latest.edition, 0) + 1, latest.editions_left - 1, xmin,
        latest.ids || claimed
    FROM {schema}.queue WHERE name = this;
END $$;

-- name: lock_live
SELECT id, state, queue FROM {schema}.job {with lock} WHERE id {in :ids} ORDER BY id {for lock}

-- name: lock_ended
SELECT id, state, queue FROM {schema}.history {with lock} WHERE id {in :ids} ORDER BY id {for lock}

-- name: give_up
UPDATE {schema}.history SET state = {cancelled}, finished_at = :now
{seek history} WHERE id {in :ids}

-- name: delayed
SELECT id FROM {schema}.job {with seek}
WHERE id {in :ids}
  AND ({unindexed state} = {scheduled} OR ({unindexed state} = {blocked} AND run_at > :now))
  AND NOT ({is_suspended :now})

-- name: unsuspend
UPDATE {schema}.job SET suspended_by = NULL WHERE id = :id

-- name: bring_forward
UPDATE {schema}.job SET run_at = :now {seek job} WHERE id {in :ids} AND run_at > :now

-- name: revive
-- The job is marked as watched by a child, because a new child may be reading its row in history
-- right now, and would then not mark it.
INSERT INTO {schema}.job (
    id, run_at, created_at, precedence, state, watched, kind, args, traceparent, error, never_expires,
    stepped, {options_kept_on_retry}
)
SELECT h.id, :now, created_at, precedence,
    CASE WHEN ordering_key IS NOT NULL OR concurrency_key IS NOT NULL
        OR (
            SELECT 1 FROM {schema}.dependency d WHERE d.child_id = h.id
            ORDER BY d.child_id, d.outcome {limit 1}
        ) = 1
        THEN {blocked} ELSE {ready} END,
    {watched.by_child}, kind, args, traceparent, error, 1, {has_steps h.id},
    {options_kept_on_retry}
FROM {schema}.history h {with seek} WHERE h.id {in :ids}

-- name: restore_tags
-- Release 0.1.0 does not copy `tags` to history.
UPDATE {schema}.job SET tags = {tags_of id} {seek job}
WHERE id {in :ids} AND tags IS NULL AND {tags_of id} IS NOT NULL

-- name: remove_from_history
DELETE FROM {schema}.history {seek history} WHERE id {in :ids}

-- name: reopen
UPDATE {schema}.dependency SET outcome = {dependency.watching}
{seek dependency} WHERE parent_id {in :ids}

-- name: renew_parents
-- A child is reviewed as if it were new, since nothing heeded its failure options while it was gone.
UPDATE {schema}.dependency SET outcome = {dependency.new} {seek dependency}
WHERE {dependencies_of :ids} AND {unindexed outcome} <> {succeeded}

-- name: review
INSERT INTO {schema}.review (queue, job_id)
SELECT queue, id FROM {schema}.job {with seek} WHERE id {in :ids} AND {unindexed state} = {blocked}

-- name: queues_to_review
SELECT DISTINCT queue FROM {schema}.job {with seek}
WHERE id {in :ids} AND {unindexed state} = {blocked}

-- name: keep_successes
-- A child whose dependency is not yet resolved would treat a deleted parent as cancelled.
UPDATE {schema}.dependency SET outcome = {succeeded} {seek dependency}
WHERE parent_id {in :ids} AND outcome <> {succeeded}

-- name: forget_keys
DELETE FROM {schema}.inbox {seek inbox} WHERE job_id {in :ids}

-- name: lock_to_watch
SELECT id, state, queue FROM {schema}.job {with skip} WHERE id {in :ids} {for touch}

-- name: watch
UPDATE {schema}.job SET watched = watched | {watched.by_waiter} {seek job} WHERE id {in :ids}

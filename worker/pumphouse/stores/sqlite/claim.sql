-- name: promote
UPDATE {schema}.job
SET state = CASE WHEN concurrency_key IS NULL THEN {ready} ELSE {awaiting_key_slot} END
WHERE id IN (
    SELECT id FROM {schema}.job
    {if :ids} WHERE id {in :ids}
    {if :oldest} WHERE state = {scheduled} AND queue = :queue AND run_at <= :now
    {if :oldest} ORDER BY run_at LIMIT :oldest
)
RETURNING concurrency_key, run_at

-- name: has_many_expired
SELECT 1 FROM {schema}.job WHERE {may_expire} AND expires_at <= :now
ORDER BY expires_at LIMIT 1 OFFSET :count

-- name: first_unexpired
SELECT id FROM {schema}.job WHERE state = {ready} AND queue = :queue AND {is_unexpired :now}
ORDER BY precedence, run_at, id LIMIT :count

-- name: claim
-- Returns the fields of `Claimed` in model/claims.py.
UPDATE {schema}.job
SET state = {running}, attempt = attempt + 1, token = :token, lease_until = :now + :lease,
    claimed_at = :now, worker = :worker, wake_source = :wake_source,
    stepped = stepped + 1, -- This tells the claim from that of release 0.1.0.
    run_at = CASE WHEN handed_back_at BETWEEN run_at AND :now
        OR unserved = 1 AND handed_back_at < run_at THEN handed_back_at ELSE run_at END
WHERE id IN (
    SELECT id FROM {schema}.job WHERE {is_unexpired :now}
    {if :from_head} AND state = {ready} AND queue = :queue
    {if :ids} AND id {in :ids} AND {unindexed state} = {ready}
    ORDER BY precedence, run_at, id LIMIT :count
)
RETURNING precedence, run_at, id, kind, args, attempt, max_attempts, timeout, traceparent,
    CASE WHEN COALESCE(ordering_key, concurrency_key, traceparent, unserved, leases_lost) IS NULL
        AND watched = 0 THEN 0
    ELSE {flag.keyed} * (COALESCE(ordering_key, concurrency_key) IS NOT NULL)
        + {flag.unserved} * COALESCE(unserved, 0)
        + {flag.watched} * (watched > 0)
        + {flag.suspect} * (COALESCE(leases_lost, 0) >= {suspect_after})
        + {flag.continues_trace}
            * (traceparent IS NOT NULL AND attempt = 1 AND linked = 0 AND run_at = created_at)
    END,
    CASE WHEN {has_extras} THEN json_array({extras}) END

-- name: keep_history
-- Each outcome is [id, token, started_at, cause, result].
INSERT INTO {schema}.history (
    id, run_at, created_at, finished_at, claimed_at, started_at, precedence, attempt, state,
    wake_source, wait_cause, kind, args, worker, result, traceparent, progress, {options}
)
SELECT j.id, run_at, created_at, MAX(:now, json_extract(o.value, '$[2]')), claimed_at,
    json_extract(o.value, '$[2]'), precedence, attempt, {succeeded}, wake_source,
    json_extract(o.value, '$[3]'), kind, args, worker,
    COALESCE(j.result, json_extract(o.value, '$[4]')), traceparent, progress, {options j.*}
FROM json_each(:outcomes) o CROSS JOIN {schema}.job j
WHERE j.id = json_extract(o.value, '$[0]') AND j.token = json_extract(o.value, '$[1]')
  AND j.watched = 0
RETURNING id

-- name: remove
DELETE FROM {schema}.job WHERE id {in :ids}

-- name: matches
-- The stored state is tested first, because working out a blocked job's status takes look-ups.
-- COALESCE keeps a key's own index out of the plan.
SELECT id FROM
    {if :live} {schema}.live_job j
    {if :ended} {schema}.history
WHERE id > :after_id AND id < :before_id
    {if :ids} AND id {in :ids}
    {if :queue} AND queue = :queue
    {if :kind} AND kind = :kind
    {if :ended_as} AND {unindexed state} {in :ended_as}
    {if :stored} AND ({unindexed state} {in :stored} OR {unindexed id} {in :unreviewed})
    {if :idempotency_key} AND idempotency_key = :idempotency_key
    {if :coalesce_key} AND COALESCE(coalesce_key, '') = :coalesce_key
    {if :ordering_key} AND COALESCE(ordering_key, '') = :ordering_key
    {if :concurrency_key} AND COALESCE(concurrency_key, '') = :concurrency_key
    {if :key} AND (COALESCE(idempotency_key, '') = :key OR COALESCE(coalesce_key, '') = :key
    {if :key}     OR COALESCE(ordering_key, '') = :key OR COALESCE(concurrency_key, '') = :key)
    {if :worker} AND worker = :worker
    -- A job that was given back before it began names a worker that never ran it.
    {if :has_run} AND (state = {running} OR (
    {if :has_run}     SELECT 1 FROM {schema}.attempt a WHERE a.job_id = j.id ORDER BY a.job_id {limit 1}
    {if :has_run} ) = 1)
    {if :since} AND created_at >= :since
    {if :until} AND created_at < :until
    {if :ended_since} AND {unindexed finished_at} >= :ended_since
    {if :ended_until} AND {unindexed finished_at} < :ended_until
    {if :is_due} AND {unindexed run_at} <= :now
    {if :is_later} AND {unindexed run_at} > :now
    -- A job that was retried by hand keeps its error, but has had no attempt since.
    {if :is_retrying} AND error IS NOT NULL
    {if :is_retrying}     AND attempt > CASE WHEN state = {running} THEN 1 ELSE 0 END
    {if :is_not_retrying} AND (error IS NULL
    {if :is_not_retrying}     OR attempt <= CASE WHEN state = {running} THEN 1 ELSE 0 END)
    -- These three only leave out what is sure not to match. sifting.py decides on the rest.
    {if :error_group} AND COALESCE(error_group, :error_group) = :error_group
    {if :like} AND ({bytes args} > :short OR {bytes error} > :short OR {lower args} LIKE :like
    {if :like}     OR {lower kind} LIKE :like OR {lower error} LIKE :like)
    -- This tests no args or message, which could be guessed from how far a search gets.
    {if :kind_like} AND (error IS NOT NULL OR {lower kind} LIKE :kind_like)
    {if :statuses} AND status {among :statuses}
{if :up} ORDER BY id
{if :down} ORDER BY id DESC
{limit :count}

-- name: hook_kind
-- This is the kind to enqueue if the job `j` ends without success, or NULL. The job's own option
-- comes before its handler's. A hook's job has an empty option, so that no hook leads to another.
NULLIF(COALESCE(j.on_failure, (
    SELECT declared.on_failure FROM {schema}.handler declared WHERE declared.kind = j.kind
)), '')

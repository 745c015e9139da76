-- name: ends_with_parent
-- This is true if the job `j` is cancelled when a parent fails. By default, one with a hook is.
(
    j.on_parent_failure = 'cancel'
    OR j.on_parent_failure IS NULL AND j.after_any_outcome = 0
        AND {shared_query hook_kind} IS NOT NULL
)

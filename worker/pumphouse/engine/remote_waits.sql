-- name: must_suspend
-- The success of a watched job takes no shortcut past `settle`, which reads this mark.
UPDATE {schema}.job SET must_suspend = token, watched = watched | {watched.by_waiter}
WHERE id = :id AND token = :token

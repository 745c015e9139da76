-- name: lock_leased
SELECT cancel_requested FROM {schema}.job {with lock} WHERE id = :id AND token = :token {for lock}

-- name: get
SELECT body FROM {schema}.action WHERE id = :id

-- name: latest
SELECT body FROM {schema}.action {with committed} WHERE made_at < :before AND stage >= :stage
ORDER BY made_at DESC {limit :count}

-- name: add
INSERT INTO {schema}.action (id, made_at, stage, body) VALUES (:id, :now, :stage, :body)

-- name: update
UPDATE {schema}.action SET stage = :stage, body = :body WHERE id = :id

-- name: lock_old
SELECT id FROM {schema}.action {with skip} WHERE made_at < :before
ORDER BY made_at {limit :count} {for skip}

-- name: remove
DELETE FROM {schema}.action {seek action} WHERE id {in :ids}

-- name: add_part
INSERT INTO {schema}.action_part (made_at, action_id, number, body)
VALUES (:made_at, :id, :number, :body)

-- name: next_part
SELECT number, body FROM {schema}.action_part WHERE made_at = :made_at AND action_id = :id
ORDER BY made_at, action_id, number {limit 1}

-- name: remove_parts
DELETE FROM {schema}.action_part WHERE made_at = :made_at AND action_id = :id
    {if :number} AND number = :number

-- name: remove_old_parts
DELETE FROM {schema}.action_part WHERE made_at < :before

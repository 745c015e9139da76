-- name: handler
CREATE TABLE {schema}.handler (
    kind {name_type} PRIMARY KEY,
    queue {name_type} NOT NULL,
    precedence int NOT NULL,
    on_failure {name_type} NULL,
    worker {key_type} NOT NULL
);

-- name: history_hook_id
ALTER TABLE {schema}.history ADD hook_id bigint NULL;

-- name: handler
CREATE TABLE {schema}.handler (
    kind text PRIMARY KEY,
    queue text NOT NULL,
    precedence integer NOT NULL,
    on_failure text,
    worker text NOT NULL
);

-- name: history_hook_id
ALTER TABLE {schema}.history ADD hook_id integer;

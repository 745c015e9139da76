-- name: handler
-- Says what each kind's handler declares, so that a process which lacks it can fire its hook.
CREATE TABLE {schema}.handler (
    kind text COLLATE "C" PRIMARY KEY,
    queue text COLLATE "C" NOT NULL,
    precedence integer NOT NULL,
    on_failure text COLLATE "C",
    worker text NOT NULL -- This worker wrote the row.
);

-- name: history_hook_id
-- This is the job that `on_failure` enqueued.
ALTER TABLE {schema}.history ADD hook_id bigint;

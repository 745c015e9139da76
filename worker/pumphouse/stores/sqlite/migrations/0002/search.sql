-- name: history_error_group
-- model/failures.py works it out from the error of a job that failed.
ALTER TABLE {schema}.history ADD error_group integer;

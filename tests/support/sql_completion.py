"""Completes a job in SQL, as docs/sql.md tells an application to."""

_STATEMENTS = {
    "postgres": "SELECT {schema}.complete_job(%s, %s)",
    "sqlite": "INSERT INTO {schema}.complete_job (token, result) VALUES (?, ?)",
    "sqlserver": "EXEC {schema}.complete_job ?, ?",
}


def complete_in_sql(store, connection, token, result=None):
    connection.execute(store.dialect.expand(_STATEMENTS[store.database]), [token, result])

"""PostgreSQL 14 and later, through psycopg 3."""

from pumphouse.stores.database import Database

DATABASE = Database(
    name="postgres",
    schemes=("postgresql", "postgres", "postgis"),
    caller_drivers=("psycopg", "psycopg2", "asyncpg", "postgresql"),
    store_module=f"{__name__}.store",
    missing_driver="PostgreSQL needs libpq, which psycopg could not load: run"
    ' `pip install "psycopg[binary]"`, which includes it, or install the system package'
    " (libpq5 on Debian).",
)

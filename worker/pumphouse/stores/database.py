"""What each database's folder declares about itself, without importing its driver."""

from typing import NamedTuple


class Database(NamedTuple):
    name: str
    schemes: tuple[str, ...]
    # These are the libraries whose connections `connection=` takes, and the names that SQLAlchemy
    # and Django have for this database.
    caller_drivers: tuple[str, ...]
    store_module: str  # Its `open_store(location, max_connections)` makes the store.
    connection_string: str | None = None  # This pattern matches an address that is not a URL.
    has_logins: bool = True
    missing_driver: str = ""  # This says what to install if `store_module` cannot be imported.

"""The databases that there are, and which one a URL or a caller's driver stands for."""

import re
from dataclasses import replace
from importlib import import_module

from pumphouse.errors import ConfigurationError
from pumphouse.model import validation
from pumphouse.stores import postgres, sqlite, sqlserver
from pumphouse.stores.base import Store
from pumphouse.stores.database import Database
from pumphouse.stores.location import EXAMPLE_URLS, Location
from pumphouse.stores.passwords import Password

DATABASES = (postgres.DATABASE, sqlite.DATABASE, sqlserver.DATABASE)
BY_CALLER_DRIVER = {driver: each for each in DATABASES for driver in each.caller_drivers}


def database_of(location: Location) -> Database:
    text = location.current_url()
    if url := re.match(r"(?:jdbc:)?([A-Za-z][A-Za-z0-9]{0,19})(\+\w{1,30})?://", text):
        for each in DATABASES:
            if url[1].lower() in each.schemes:
                return each
        raise ConfigurationError(f'The URL scheme "{url[1]}" is unknown: write {EXAMPLE_URLS}.')
    for each in DATABASES:
        if each.connection_string and re.search(each.connection_string, text):
            return each
    raise ConfigurationError(f"The store's URL has no scheme: write {EXAMPLE_URLS}.")


def open_store(
    url: str | Location | None = None,
    *,
    schema: str | None = None,
    password: Password | None = None,
    max_connections: int = 10,
) -> Store:
    """The store at a URL, or the one that PUMPHOUSE_URL or PUMPHOUSE_URL_FILE names."""
    given = url if isinstance(url, Location) else Location(url=url)
    location = replace(given, schema=schema or given.schema).with_password(password).resolved()
    validation.integer(max_connections, "max_connections")
    if not (database := database_of(location)).has_logins:
        location = replace(location, login=None)  # An app may use SQLite in development.
    try:
        module = import_module(database.store_module)
    except ImportError as error:
        if not database.missing_driver:
            raise
        raise ConfigurationError(database.missing_driver) from error
    store: Store = module.open_store(location, max_connections)
    return store


def store_for(
    url: str | Location | Store | None,
    *,
    schema: str | None = None,
    listen_url: str | None = None,
    password: Password | None = None,
    max_connections: int = 10,
) -> Store:
    """Opens a URL with these settings. A store that is open already must agree with them."""
    if not isinstance(url, Store):
        given = url if isinstance(url, Location) else Location(url=url)
        given = replace(given, listen_url=listen_url or given.listen_url)
        return open_store(given, schema=schema, password=password, max_connections=max_connections)
    if schema and schema != url.schema:
        raise ConfigurationError(
            f'The schema {schema!r:.80} was given beside a store that is open on "{url.schema}":'
            " leave it out, or pass it to open_store."
        )
    if listen_url and listen_url != url.location.listen_url:
        raise ConfigurationError(
            "A listen URL was given beside a store that is open already: pass the store's URL."
        )
    if url.location.with_password(password) != url.location:
        raise ConfigurationError(
            "password= was given beside a store that is open already: pass it to open_store."
        )
    return url

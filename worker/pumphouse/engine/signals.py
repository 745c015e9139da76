"""Sends a signal to a job, in a transaction of its own or in the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager

from pumphouse.errors import InvalidInput, StoreError
from pumphouse.model import payloads, validation
from pumphouse.model.jobs import not_found
from pumphouse.model.step_records import TOO_MANY_SIGNALS
from pumphouse.stores import caller_connection
from pumphouse.stores.base import Session, Store
from pumphouse.stores.steps import drive


def _checked(job_id: int, name: str, value: object) -> tuple[int, str, str]:
    return (
        validation.job_id(job_id),
        validation.name(name, "name", validation.MAX_KEY),
        payloads.encode(value, "a signal's values").decode(),
    )


@contextmanager
def _limit_as_bad_input() -> Iterator[None]:
    """The database keeps the limit, since SQL can send signals too."""
    try:
        yield
    except StoreError as error:
        if TOO_MANY_SIGNALS.rstrip(".") in str(error):  # SQL Server's errors lose the full stop.
            raise InvalidInput(TOO_MANY_SIGNALS) from None
        raise


def _answer(job_id: int, is_first: bool | None) -> bool:
    if is_first is None:
        raise not_found(job_id)
    return is_first


def send(store: Store, job_id: int, name: str, value: object, connection: object = None) -> bool:
    signal = _checked(job_id, name, value)
    if connection is None:
        with _limit_as_bad_input():
            return _answer(job_id, store.signal(*signal))
    return _answer(job_id, caller_connection.run_on(store, connection, store.signal_steps(*signal)))


def send_within(session: Session, job_id: int, name: str, value: object) -> bool:
    sending = session.store.signal_steps(*_checked(job_id, name, value))
    with _limit_as_bad_input():
        return _answer(job_id, drive(sending, session.execute))


async def send_async(
    store: Store, job_id: int, name: str, value: object, connection: object = None
) -> bool:
    signal = _checked(job_id, name, value)
    if connection is None:
        with _limit_as_bad_input():
            return _answer(job_id, await store.signal_async(*signal))
    sending = store.signal_steps(*signal)
    return _answer(job_id, await caller_connection.run_on_async(store, connection, sending))

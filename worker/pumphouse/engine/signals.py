"""Sends a signal to a job, in a transaction of its own or in the caller's."""

from pumphouse.model import payloads, validation
from pumphouse.model.jobs import not_found
from pumphouse.stores import caller_connection
from pumphouse.stores.base import Mode, Session, Store
from pumphouse.stores.steps import Steps, drive


def _sending(store: Store, job_id: int, name: str, value: object) -> Steps[bool | None]:
    return store.signal_steps(
        validation.job_id(job_id),
        validation.name(name, "name", validation.MAX_KEY),
        payloads.encode(value, "a signal's values").decode(),
    )


def _answer(job_id: int, is_first: bool | None) -> bool:
    if is_first is None:
        raise not_found(job_id)
    return is_first


def send(store: Store, job_id: int, name: str, value: object, connection: object = None) -> bool:
    if connection is not None:
        sending = _sending(store, job_id, name, value)
        return _answer(job_id, caller_connection.run_on(store, connection, sending))
    return store.transact(lambda session: send_within(session, job_id, name, value), Mode.WRITE)


def send_within(session: Session, job_id: int, name: str, value: object) -> bool:
    return _answer(job_id, drive(_sending(session.store, job_id, name, value), session.execute))


async def send_async(
    store: Store, job_id: int, name: str, value: object, connection: object = None
) -> bool:
    if connection is None:
        return await store.threads.run(send, store, job_id, name, value)
    sending = _sending(store, job_id, name, value)
    return _answer(job_id, await caller_connection.run_on_async(store, connection, sending))

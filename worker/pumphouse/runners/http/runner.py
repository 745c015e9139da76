"""Runs jobs by posting each to an application, as a CloudEvent in binary mode."""

import asyncio
import logging
import ssl
import string
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from urllib.parse import quote, urlsplit

from pumphouse.engine import installation
from pumphouse.errors import ConfigurationError, PumphouseError
from pumphouse.job import Ended
from pumphouse.model import claims, tokens, trace_headers, validation
from pumphouse.model.attempts import Run, Verdict
from pumphouse.model.jobs import DEFAULT_QUEUE
from pumphouse.model.workers import PumpState
from pumphouse.runners.base import Gate, Host
from pumphouse.runners.failures import NotDelivered, failure
from pumphouse.runners.http import responses
from pumphouse.runners.http.connection import IDLE_SECONDS, Broken, Connection, Response, Unread
from pumphouse.util.threads import for_ever

log = logging.getLogger("pumphouse.http")

NOT_LISTENING = PumpState.APPLICATION_UNAVAILABLE

_CONNECT_SECONDS = 5.0
_PROBE_SECONDS = 1.0
_STOP_SECONDS = 60.0  # An application that has been told to stop has this long to answer.
_MAX_TAGS_BYTES = 6_144  # Many servers refuse a request whose headers pass 8 KiB.
_UNESCAPED = string.punctuation.replace('"', "").replace("%", "")


class _Died(Ended):
    """The application died while it had the job.

    The attempt counts as lost, as when a worker dies, so a job that keeps doing this is a suspect.
    """

    verdict = Verdict.LOST


class HttpRunner:
    queues = (DEFAULT_QUEUE,)
    policies = None
    declarations = None
    gates: Mapping[str, Gate] = {}

    _pump: Host

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            host = (parts.hostname or "").encode("idna").decode()
            if parts.scheme not in ("http", "https") or not host or " " in host:
                raise ValueError
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            raise ConfigurationError(
                "--http needs a whole URL, such as http://127.0.0.1:8080/jobs."
            ) from None
        if "@" in parts.netloc:
            raise ConfigurationError("--http takes no user or password: remove them from the URL.")
        self._host = host
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._authority = f"[{host}]" if ":" in host else host
        self._authority += f":{parts.port}" if parts.port else ""
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._head = (
            f"POST {quote(target, _UNESCAPED + '%')} HTTP/1.1\r\nHost: {self._authority}\r\n"
            "User-Agent: pumphouse\r\nContent-Type: application/json\r\nce-specversion: 1.0\r\n"
        ).encode()
        # This maps each idle connection to the time when it became idle, oldest first.
        self._idle: dict[Connection, float] = {}
        self._in_flight = 0
        self._listening = False
        self._refused = asyncio.Event()

    @asynccontextmanager
    async def serving(self, host: Host) -> AsyncIterator[None]:
        self._pump, self._listening = host, False
        self._source = b""
        host.hold(NOT_LISTENING)
        monitor = asyncio.create_task(for_ever(self._monitor, log))
        try:
            yield
        finally:
            monitor.cancel()
            for connection in list(self._idle):
                connection.close()

    async def run(self, run: Run) -> bytes | None:
        job = run.job
        body = job.args.encode()
        request = (
            b"%bce-source: %b\r\nce-id: %d\r\nce-type: %b\r\nce-queue: %b\r\nce-attempt: %d\r\n"
            b"ce-token: %b\r\n%b%bContent-Length: %d\r\n\r\n%b"
        ) % (
            *(self._head, self._source or await self._read_source(), job.id),
            *(_header_value(job.kind), _header_value(run.lease.queue), job.attempt),
            tokens.FORMAT % (job.id, run.lease.token),
            _job_headers(job),
            _trace_headers(run),
            *(len(body), body),
        )
        self._in_flight += 1
        run.is_remote = True
        try:
            response = await self._post(run, request)
        except Broken as error:
            await self._probe()
            is_timeout = run.interrupted and run.interrupted.verdict is Verdict.TIMEOUT
            if is_timeout and self._listening and job.flags & claims.KEYED:
                # Node and uvicorn hang up when they are told to stop, but let the handler go on.
                raise _given_up(run, "hung up without answering") from None
            if self._listening:
                raise Ended(str(error)) from None
            raise _Died(f"{error} It no longer listens.") from None
        finally:
            self._in_flight -= 1
        if response.status >= 300:
            raise responses.error_for(response)
        # Go sends a bare 200 for a handler that returns early because it was told to stop.
        if run.interrupted and (response.status != 200 or response.body or response.names_server):
            _uncancel()  # The application answered, so its outcome stands.
        return responses.result_of(response.body, job.id) if response.body else None

    async def _read_source(self) -> bytes:
        store = self._pump.store
        try:
            identity = await store.threads.run(installation.identity, store)
        except (PumphouseError, asyncio.CancelledError):
            raise NotDelivered from None
        self._source = f"/pumphouse/{store.schema}/{identity}".encode()
        return self._source

    async def _post(self, run: Run, request: bytes) -> Response:
        # The application may just have closed an idle connection, so an unread request is sent
        # again. On a new connection, an unread request is a failed attempt.
        if self._idle and run.job.max_attempts == 1:
            # A job with one attempt is never sent twice, so it always gets a new connection.
            self._idle.popitem()[0].close()
        elif self._idle:
            try:
                return await _exchange(self._idle.popitem()[0], run, request)
            except Unread:
                if run.interrupted:
                    raise
        try:
            connection = await self._connect()
        except OSError as error:
            self._mark_not_listening(error)
            raise NotDelivered from None
        except asyncio.CancelledError:
            raise NotDelivered from None
        return await _exchange(connection, run, request)

    async def _connect(self) -> Connection:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, connection = await asyncio.get_running_loop().create_connection(
                partial(Connection, self._idle), self._host, self._port, ssl=self._tls
            )
        return connection

    def _mark_not_listening(self, error: OSError) -> None:
        if not self._refused.is_set():
            reason = error.strerror or str(error) or "no answer"
            log.warning("Waiting for the application at %s: %s.", self._authority, reason)
        self._listening = False
        self._pump.hold(NOT_LISTENING)
        self._refused.set()

    async def _monitor(self) -> None:
        """Close idle connections, and keep track of whether the application listens."""
        loop, pause = asyncio.get_running_loop(), 0.0
        while True:
            for connection, since in list(self._idle.items()):
                if loop.time() - since > IDLE_SECONDS - _PROBE_SECONDS:
                    connection.close()
            if not (self._listening and (self._idle or self._in_flight)):
                await self._probe()
            if self._listening:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PROBE_SECONDS):
                        await self._refused.wait()
                        continue
                pause = 0.0
            else:
                await asyncio.sleep(pause := min(pause + 0.01, 0.25))

    async def _probe(self) -> None:
        try:
            # The connection is closed, or a server with one thread would wait on it for ever.
            (await self._connect()).close()
        except OSError as error:
            return self._mark_not_listening(error)
        if self._refused.is_set():
            log.info("The application at %s is listening.", self._authority)
        self._listening = True
        self._refused.clear()
        self._pump.resume(NOT_LISTENING)


async def _exchange(connection: Connection, run: Run, request: bytes) -> Response:
    """When cancelled, this goes on waiting, since the application may go on working."""
    answer = connection.send(request)
    try:
        return await asyncio.shield(answer)
    except asyncio.CancelledError:
        if answer.done():  # The connection may already carry another job.
            return answer.result()
        was_told = connection.stop_sending()
        try:
            async with asyncio.timeout(_STOP_SECONDS if run.interrupted else 0):
                return await answer
        except TimeoutError:
            if not was_told:  # On TLS only the close says stop, so this counts as a hang-up.
                raise Broken("The connection was closed to stop the application.") from None
            raise _given_up(run, f"did not answer within {_STOP_SECONDS:g} s") from None
        finally:
            connection.close()


def _given_up(run: Run, why: str) -> Ended:
    """The job fails for good, so that no retry and no next job of its key starts beside it."""
    _uncancel()
    cause = (run.interrupted and run.interrupted.error) or "The worker stopped."
    return failure(f"{cause} Told to stop, the application {why}, and may still be working.", "")


def _uncancel() -> None:
    """Let the runner's outcome stand, in place of the interruption's."""
    if task := asyncio.current_task():
        task.uncancel()


def _job_headers(job: claims.Claimed) -> bytes:
    extras = job.extras
    run_at = _timestamp(job.run_at)
    created_at = run_at if extras.created_at == job.run_at else _timestamp(extras.created_at)
    headers = b"ce-time: %b\r\nce-runat: %b\r\n" % (created_at, run_at)
    if extras.scheduled_for is not None:
        headers += b"ce-scheduledfor: %b\r\n" % _timestamp(extras.scheduled_for)
    if extras.tags and len(tags := quote(extras.tags, _UNESCAPED)) <= _MAX_TAGS_BYTES:
        headers += b"ce-tags: %b\r\n" % tags.encode()
    return headers


@lru_cache(16)
def _timestamp(microseconds: int) -> bytes:
    return validation.moment(microseconds).isoformat().replace("+00:00", "Z").encode()


def _trace_headers(run: Run) -> bytes:
    if not (traceparent := trace_headers.traceparent(run.traceparent)):
        return b""
    state = b"tracestate: %b\r\n" % text.encode() if (text := run.tracestate) else b""
    return b"traceparent: %b\r\n%b" % (traceparent.encode(), state)


@lru_cache(4096)
def _header_value(text: str) -> bytes:
    """Percent-encode a value, as the HTTP binding of CloudEvents requires."""
    return quote(text, _UNESCAPED).encode()

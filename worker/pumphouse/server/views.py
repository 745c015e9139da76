"""What each route of the API does. Args, results and progress stay JSON text throughout."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import msgspec
from aiohttp import web

from pumphouse.client.async_client import AsyncClient
from pumphouse.client.group_commit import GroupCommit
from pumphouse.client.leased_job import LeasedJob
from pumphouse.errors import InvalidInput, WaitTimeout
from pumphouse.job import progress_text
from pumphouse.model import filters, inserts, tokens, validation, values
from pumphouse.model.jobs import JobRecord, NewJob
from pumphouse.server import request_body
from pumphouse.server.guards import Refusal, body_of

MAX_WAIT_SECONDS = 60
MAX_PAGE_JOBS = 1_000
MAX_PAGE_BYTES = 16 * 1024 * 1024

_JOBS_A_READ = 10  # A job may have 8 MiB of args and result, and a sidecar has little memory.
_WAIT = re.compile(r"\bwait ?= ?([0-9]{1,9})", re.IGNORECASE)  # RFC 7240


class Views:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._inspector = client.inspector
        self._commits = GroupCommit(client)
        self._reporting: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    async def enqueue(self, request: web.BaseRequest) -> object:
        jobs = request_body.jobs_in(await body_of(request))
        listed = jobs if isinstance(jobs, list) else [jobs]
        insert_set = inserts_for(request, listed)
        try:
            ids = await self._commits.enqueue(insert_set) if listed else []
        except InvalidInput as error:  # The request is well formed, but a parent does not exist.
            raise Refusal(409, str(error)) from None
        answers = [{"id": each} for each in ids]
        return answers if isinstance(jobs, list) else answers[0]

    async def get(self, request: web.BaseRequest, job_id: int) -> JobRecord:
        if wait := _WAIT.search(request.headers.get("Prefer", "")):
            with suppress(WaitTimeout):
                await self._client.wait(job_id, min(int(wait[1]), MAX_WAIT_SECONDS))
        return await self._record(job_id)

    async def cancel(self, _: web.BaseRequest, job_id: int) -> JobRecord:
        await self._client.cancel(job_id)
        return await self._record(job_id)

    async def retry(self, request: web.BaseRequest, job_id: int) -> JobRecord:
        refuse_other_parameters(request, "from_start")
        from_start = filters.flag_from_text(only(request, "from_start", "false"), "from_start")
        is_retried = await self._client.retry(job_id, from_start=from_start)
        job = await self._record(job_id)
        if not is_retried:
            raise Refusal(
                409,
                f"The state of job {job_id} is {job.state}: only a job that has failed, was"
                " cancelled or waits for a later time can be retried.",
            )
        return job

    async def report_progress(self, request: web.BaseRequest, job_id: int) -> object:
        text = progress_text(request_body.value_in(await body_of(request)))
        job = leased(self._client, request, job_id)
        # A job's reports take turns. That keeps their order, and a flood of them cannot keep the
        # job's row locked, which would make the heartbeat skip its lease.
        async with self._reporting.setdefault(job_id, asyncio.Lock()):
            must_stop = await job.report_progress(text)
        return {"cancel_requested": must_stop}

    async def list_jobs(self, request: web.BaseRequest) -> object:
        pairs = [pair for pair in request.query.items() if pair[0] not in ("limit", "payloads")]
        where = filters.from_text(pairs)
        # An empty value is most likely a variable left unset, and would list everybody's jobs.
        if empty := [name for name, text in pairs if not text]:
            raise InvalidInput(f"{empty[0]} is empty: give it a value, or leave it out.")
        limit = _number(request, "limit", 100, least=1, most=MAX_PAGE_JOBS)
        payloads = filters.flag_from_text(only(request, "payloads", "true"), "payloads")
        page = await self._inspector.on_thread(self._inspector.page, where, limit)
        ids = [job.id for job in page.jobs]
        jobs, cut_at = await self._inspector.on_thread(self._encoded, ids, payloads)
        return {
            "jobs": jobs,
            "next_before_id": cut_at or page.next_before,
            "searched_back_to": None if cut_at else page.searched_back_to,
        }

    async def parents(self, request: web.BaseRequest, job_id: int) -> object:
        refuse_other_parameters(request, "after_id", "limit")
        after_id = _number(request, "after_id", 0, least=0, most=validation.MAX_ID)
        limit = _number(request, "limit", inserts.MAX_PARENTS, least=1, most=inserts.MAX_PARENTS)
        parents = await self._inspector.on_thread(self._inspector.parent_ids, job_id)
        ids = [each for each in parents if each > after_id]
        jobs, cut_at = await self._inspector.on_thread(self._encoded, ids[:limit], True)
        last = ids[limit - 1] if len(ids) > limit else None
        return {"jobs": jobs, "next_after_id": cut_at or last}

    async def _record(self, job_id: int) -> JobRecord:
        return await self._inspector.on_thread(self._inspector.raw_job, job_id)

    def _encoded(self, ids: Sequence[int], payloads: bool) -> tuple[list[msgspec.Raw], int | None]:
        """As many of the jobs as fill a page, and the last one's id if that leaves any out."""
        jobs, size = [], 0
        for start in range(0, len(ids), _JOBS_A_READ):
            for job in self._inspector.raw_jobs(ids[start : start + _JOBS_A_READ], payloads):
                jobs.append(msgspec.Raw(msgspec.json.encode(job)))
                if (size := size + len(jobs[-1])) >= MAX_PAGE_BYTES and job.id != ids[-1]:
                    return jobs, job.id
        return jobs, None


def leased(client: AsyncClient, request: web.BaseRequest, job_id: int) -> LeasedJob:
    if (token := request.headers.get("Pumphouse-Token")) is None:
        raise InvalidInput("Pumphouse-Token is missing: give that header the job's ce-token.")
    return LeasedJob(client.store, job_id, tokens.lease_number(token, job_id))


def inserts_for(request: web.BaseRequest, jobs: list[NewJob]) -> inserts.InsertSet:
    tracestate = ",".join(request.headers.getall("tracestate", ()))
    return inserts.of_jobs(jobs, request.headers.get("traceparent"), tracestate or None)


def refuse_other_parameters(request: web.BaseRequest, *known: str) -> None:
    if unknown := request.query.keys() - set(known):
        raise InvalidInput(f"There is no parameter {min(unknown)!r:.60}: use {' or '.join(known)}.")


def only(request: web.BaseRequest, name: str, default: str) -> str:
    first, *others = request.query.getall(name, [default])
    if others:
        raise InvalidInput(f"{name} is given more than once: give one value.")
    return first


def _number(request: web.BaseRequest, name: str, default: int, least: int, most: int) -> int:
    number = values.parse_integer(only(request, name, str(default)), name)
    return validation.integer(number, name, least, most)

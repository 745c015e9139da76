"""The routes of steps and signals. Results and values stay JSON text throughout."""

import msgspec
from aiohttp import web

from pumphouse.client.async_client import AsyncClient
from pumphouse.errors import InvalidInput
from pumphouse.model import payloads
from pumphouse.model.durations import microseconds, seconds
from pumphouse.server import request_body
from pumphouse.server.guards import Refusal, body_of
from pumphouse.server.views import inserts_for, leased, only, refuse_other_parameters
from pumphouse.telemetry.stepping import stepping

_SUSPENDED = (
    "The job must wait. Stop, and answer its delivery with 425: it is delivered again when the"
    " wait is over."
)


class StepViews:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def read(self, request: web.BaseRequest, job_id: int, name: str) -> object:
        result = await leased(self._client, request, job_id).read_step(name)
        return {"recorded": result is not None, "result": _raw(result)}

    async def record(self, request: web.BaseRequest, job_id: int, name: str) -> object:
        result = payloads.encode(request_body.value_in(await body_of(request)), "results").decode()
        job, took = leased(self._client, request, job_id), _duration(request, "took") or 0
        with stepping("step", name, request.headers.get("traceparent"), took):
            return {"recorded": True, "result": _raw(await job.record_step(name, result, took))}

    async def sleep(self, request: web.BaseRequest, job_id: int, name: str) -> object:
        if (length := _duration(request, "duration")) is None:
            raise InvalidInput("duration is missing: add it to the path, as in ?duration=1h.")
        if not (await leased(self._client, request, job_id).sleep(name, length)).has_ended:
            raise Refusal(425, _SUSPENDED)
        return {}

    async def wait(self, request: web.BaseRequest, job_id: int, name: str) -> object:
        timeout = _duration(request, "timeout")
        if not (entry := await leased(self._client, request, job_id).wait(name, timeout)).has_ended:
            raise Refusal(425, _SUSPENDED)
        return {"timed_out": entry.result is None, "value": _raw(entry.result)}

    async def run_children(self, request: web.BaseRequest, job_id: int, name: str) -> object:
        if not isinstance(jobs := request_body.jobs_in(await body_of(request)), list):
            raise InvalidInput('Send the children as a list, as in [{"kind": "page.read"}].')
        job, insert_set = leased(self._client, request, job_id), inserts_for(request, jobs)
        insert_set.linked = True
        if (records := await job.run_children(name, insert_set)) is None:
            raise Refusal(425, _SUSPENDED)
        return {"jobs": [_raw(each) for each in records]}

    async def signal(self, request: web.BaseRequest, job_id: int, name: str) -> object:
        value = request_body.value_in(await body_of(request)) if request.body_exists else None
        return {"accepted": await self._client.signal(job_id, name, value)}


def _raw(text: str | None) -> msgspec.Raw | None:
    return None if text is None else msgspec.Raw(text)


def _duration(request: web.BaseRequest, name: str) -> int | None:
    """The request's only parameter, in microseconds."""
    refuse_other_parameters(request, name)
    return microseconds(seconds(only(request, name, ""), name)) if request.query else None

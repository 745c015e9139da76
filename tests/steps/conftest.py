import pytest

from pumphouse import App, AsyncClient
from tests.support.waiting import eventually
from tests.support.workers import LONG_POLL, SHORT_POLL, Workers


class Stage:
    """An app, its client, and workers that only a hint or a due time can wake."""

    def __init__(self, client, workers):
        self.app, self.client, self._workers = App(), client, workers

    async def start(self, **options):
        return await self._workers.start(self.app, **options)

    async def suspended(self, job_id, runs=1):
        async def found():
            details = await self.client.details(job_id)
            assert not details.job.state.ended, details.job.error
            return details.is_suspended and len(details.attempts) >= runs and details

        return await eventually(found)

    async def ended(self, job_id):
        return await self.client.wait(job_id, 30)

    async def result(self, job_id):
        record = await self.ended(job_id)
        assert record.state == "succeeded", record.error
        return record.result


@pytest.fixture
async def stage(url):
    async with AsyncClient(url) as client:
        poll_interval = LONG_POLL if client.store.hint_reach else SHORT_POLL
        async with Workers(url, poll_interval) as workers:
            yield Stage(client, workers)

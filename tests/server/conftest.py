import asyncio
from contextlib import closing
from functools import partial

import pytest

from pumphouse import AsyncClient
from pumphouse.server import api
from tests.support.http_client import call
from tests.support.processes import free_port
from tests.support.store_access import ManualPump


@pytest.fixture
async def http(url):
    async with AsyncClient(url) as client, api.serving(client, port := free_port()):
        yield partial(asyncio.to_thread, call, port)


@pytest.fixture
async def pump(client):
    with closing(ManualPump(client.store)) as pump:
        yield pump

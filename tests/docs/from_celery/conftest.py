"""The rows run on SQLite. Each feature's own tests show that it is alike on the other stores."""

import pytest

from pumphouse import App
from tests.support.workers import worker_on_thread


@pytest.fixture
def empty_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def app(url):
    app = App(url)
    yield app
    app.close()


@pytest.fixture
def run(app, url):
    """Runs a worker until the jobs have ended, and returns their records."""

    def until_ended(*ids):
        with worker_on_thread(url, app):
            return [app.client.wait(each, 30) for each in ids]

    return until_ended

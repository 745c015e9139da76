"""The pipeline's own tests. They need no server and no worker, and do not wait for three days."""

import pytest
from pipeline import Document, app, process

from pumphouse import Fail
from pumphouse.testing import Sandbox

REPORT = Document("report", "sales rose|costs fell")


def test_an_approved_document_is_published(capsys: pytest.CaptureFixture[str]) -> None:
    with Sandbox(app) as sandbox:
        job_id = process.enqueue(REPORT)
        sandbox.drain()
        sandbox.client.signal(job_id, "approval", True)
        sandbox.drain()
        assert sandbox.client.get(job_id).result == "/documents/report"
    assert capsys.readouterr().out.count("Paying") == 1


def test_a_document_that_nobody_approves_fails() -> None:
    with Sandbox(app) as sandbox:
        process.enqueue(REPORT)
        sandbox.drain(over="2d")
        with pytest.raises(Fail, match="Nobody answered"):
            sandbox.drain(over="2d")

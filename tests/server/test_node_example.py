"""examples/node, run as its README says."""

import os
import shutil
from types import SimpleNamespace

import pytest

from pumphouse import Client
from tests.support import toolchain
from tests.support.http_client import call
from tests.support.processes import ROOT, free_port

EXAMPLE = ROOT / "examples/node"


@pytest.fixture
def example(processes, postgres_url, tmp_path):
    """The example's server and its pump. The server runs alone in a folder, as in its image."""
    port, api_port = free_port(), free_port()
    manifest = (EXAMPLE / "workergroup.yaml").read_text()
    manifest = manifest.replace("port: 8080", f"port: {port}").replace("8081", str(api_port))
    (tmp_path / "workergroup.yaml").write_text(manifest)
    environment = {"PORT": port, "PUMPHOUSE_API": f"http://localhost:{api_port}"}
    server = shutil.copy(EXAMPLE / "server.mjs", tmp_path)
    node = processes.start(toolchain.nodejs() / "node", server, env=environment)
    pump = processes.pumphouse("worker", "-f", "workergroup.yaml", "--url", postgres_url)
    pump.wait_for_output("Serving")
    with Client(postgres_url) as client:
        yield SimpleNamespace(
            client=client, pump=pump, port=api_port, api=f"http://127.0.0.1:{api_port}"
        )
    assert (pump.terminate(), node.terminate()) == (0, 0)


def test_the_node_example_runs_and_enqueues_jobs(example):
    client = example.client
    signup = client.wait(client.enqueue("user.signup", {"email": "a@example.com"}), 30)
    assert client.wait(signup.result["mail"], 30).result == {"sent": "a@example.com"}
    invalid = client.wait(client.enqueue("user.signup", {}), 30)
    assert (invalid.state, invalid.attempt) == ("failed", 1)
    unknown = client.enqueue("user.delete")
    example.pump.wait_until(lambda: client.get(unknown).unserved)


def test_the_node_example_records_a_step_waits_sleeps_and_runs_children(example):
    client, to = example.client, ["a@x.org", "b@x.org"]
    job_id = client.enqueue("campaign.launch", {"to": to})
    example.pump.wait_until(lambda: client.details(job_id).is_suspended)
    coupon = client.details(job_id).steps[0].result

    assert (
        call(example.port, f"/jobs/{job_id}/signals/approval", "POST", {"by": "Ada"}).status == 200
    )

    job = client.wait(job_id, 30)
    assert (job.attempt, job.result) == (
        1,
        {"coupon": coupon, "approval": {"by": "Ada"}, "sent": to},
    )
    assert [mail.args["coupon"] for mail in client.jobs(kind="email.send")] == [coupon] * 2


def test_the_node_example_generates_checks_and_runs_a_typed_client(example, processes, tmp_path):
    folder, programs = tmp_path / "client", toolchain.nodejs()
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules", "api.d.ts"))
    environment = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "OPENAPI": f"{example.api}/openapi.yaml",
        "PUMPHOUSE_API": example.api,
    }

    def run(program, *arguments, succeeds=True):
        process = processes.start(programs / program, *arguments, cwd=folder, env=environment)
        assert (process.wait(170) == 0) == succeeds, process.output
        return process.stdout

    run("npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund")
    run("npm", "run", "build")
    printed = run("node", "client.ts", "a@x.org", "b@x.org", "c@x.org")

    report, *mails = example.client.jobs()
    assert printed.splitlines() == [
        'The report succeeded: {"sent":["a@x.org","b@x.org","c@x.org"]}',
        *(f"Job {mail.id} succeeded." for mail in mails),
    ]
    assert report.progress == {"read": 3}

    # The types are real ones: a misspelt option does not compile.
    source = folder / "client.ts"
    source.write_text(source.read_text().replace("depends_on:", "dependsOn:"))
    assert "'dependsOn' does not exist" in run("npm", "exec", "tsc", succeeds=False)

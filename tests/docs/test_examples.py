"""The programs under examples/, run as their READMEs say."""

import os
import shutil

import httpx
import pytest

from tests.support.processes import ROOT, free_port

EXAMPLES = ROOT / "examples"

both_databases = pytest.mark.parametrize("empty_url", ["sqlite", "postgres"], indirect=True)


def post_when_listening(server, url, **body):
    def post():
        try:
            return httpx.post(url, **body, timeout=60, trust_env=False)
        except httpx.ConnectError:
            return None

    return server.wait_until(post, 60)


@both_databases
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("outbox.py", "published: placed\npublished: paid\n"),
        ("inbox.py", "deliveries: 3, jobs: 1 (succeeded), payments: 1\n"),
    ],
    ids=["outbox", "inbox"],
)
def test_pattern_has_exactly_its_effects(processes, empty_url, program, expected):
    process = processes.python(EXAMPLES / "outbox" / program, env={"PUMPHOUSE_URL": empty_url})
    assert (process.wait(60), process.stdout) == (0, expected)


@both_databases
def test_fastapi_sign_up_is_welcomed_by_the_worker(processes, url):
    options, port = {"cwd": EXAMPLES / "fastapi", "env": {"PUMPHOUSE_URL": url}}, free_port()
    worker = processes.pumphouse("worker", "jobs:app", **options)
    server = processes.python("-m", "uvicorn", "api:api", "--port", port, **options)
    site, form = f"http://127.0.0.1:{port}", {"email": "ada@example.com"}
    assert post_when_listening(server, f"{site}/users", json=form).json() == {"user": 1, "job": 1}
    assert post_when_listening(server, f"{site}/users", json=form).status_code == 409
    with httpx.Client(base_url=site, trust_env=False, timeout=60) as web:
        worker.wait_until(lambda: web.get("/jobs/1").json()["result"] == "sent", 60)
        assert web.get("/jobs/2").status_code == 404
    assert worker.stdout == "Welcome, ada@example.com!\n"


def test_django_sign_up_is_welcomed_in_its_tests_and_by_the_worker(processes, tmp_path):
    ignored = shutil.ignore_patterns("*.db*")
    shutil.copytree(EXAMPLES / "django", tmp_path, dirs_exist_ok=True, ignore=ignored)
    tests, address = processes.python("manage.py", "test"), f"127.0.0.1:{free_port()}"
    assert processes.python("manage.py", "migrate").wait(60) == 0
    worker = processes.python("manage.py", "pumphouse", "worker")
    server = processes.python("manage.py", "runserver", "--noreload", address)
    post_when_listening(server, f"http://{address}/sign-up", data={"email": "ada@example.com"})
    worker.wait_for_output("To: ada@example.com", 60)
    assert tests.wait(60) == 0
    assert "Ran 1 test" in tests.output


def test_pipeline_survives_a_killed_worker_and_pays_once(processes, sqlite_url, command):
    def cli(*arguments):
        return command(*arguments, "--url", sqlite_url)

    options = {"cwd": EXAMPLES / "pipeline", "env": {"PUMPHOUSE_URL": sqlite_url}}
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTHONDONTWRITEBYTECODE": 1}
    tests = processes.python(
        "-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", ".", cwd=options["cwd"], env=env
    )
    first = processes.pumphouse("worker", "pipeline:app", **options)
    cli("enqueue", "document.process", '{"name": "report", "text": "sales rose| |costs fell"}')
    first.wait_until(lambda: 'the signal "approval"' in cli("jobs", "show", 1).out, 60)
    first.kill()

    assert cli("jobs", "signal", 1, "approval", "true").status == 0
    second = processes.pumphouse("worker", "pipeline:app", "--until-empty", **options)

    assert (second.wait(60), second.stdout) == (0, "Publishing report: Sales Costs\n")
    assert first.stdout.count("Paying") == 1
    assert tests.wait(60) == 0 and "2 passed" in tests.output, tests.output

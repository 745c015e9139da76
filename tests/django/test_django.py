"""Each test drives the project beside this file through its real commands."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest
from psycopg.conninfo import conninfo_to_dict

from pumphouse import Client
from pumphouse.stores.base import Mode
from tests.django.driver import Project, both_databases, database_at
from tests.support.postgres import PASSWORD
from tests.support.processes import free_port


@both_databases
def test_projects_own_tests_run_on_a_test_database(processes, empty_url):
    project = Project(processes, database_at(empty_url, ATOMIC_REQUESTS=True))
    assert "Ran 39 tests" in project.manage("test", "shop").output


def test_postgres_options_carry_over(processes, postgres_server, postgres_url):
    role = f"Owner of {conninfo_to_dict(postgres_url)['dbname']}"
    postgres_server.execute(f'CREATE ROLE "{role}" SUPERUSER')
    options = {"server_side_binding": True, "assume_role": role, "sslmode": "disable"}
    project = Project(processes, database_at(postgres_url, ATOMIC_REQUESTS=True, OPTIONS=options))
    tests = project.start("test", "shop")
    project.manage("migrate")
    with Client(postgres_url) as client:
        owners = "SELECT DISTINCT tableowner::text FROM pg_tables WHERE schemaname = 'pumphouse'"
        assert client.store.transact(lambda session: session.execute(owners, ()), Mode.READ) == [
            (role,)
        ]
    assert tests.wait(150) == 0


def test_tests_run_in_parallel_on_clones_of_a_file(processes, sqlite_url, tmp_path):
    file = {"NAME": str(tmp_path / "test.db")}
    project = Project(processes, database_at(sqlite_url, ATOMIC_REQUESTS=True, TEST=file))
    assert "Ran 39 tests" in project.manage("test", "shop", "--parallel", "2").output


ENQUEUE = """
from shop import elsewhere, jobs, models
from pumphouse.django import app
ids = jobs.ship.enqueue(models.Order.objects.create().id), jobs.count.enqueue()
print(*ids, elsewhere.hidden.enqueue().id, app.client.wait(ids[0], 60).result)
"""


@both_databases
def test_one_line_of_settings_gives_migration_worker_and_commands(processes, empty_url):
    project = Project(processes, database_at(empty_url), PUMPHOUSE={"SCHEMA": "jobs"})
    too_early = project.manage("shell", "-c", "import shop.jobs as j; j.ship.enqueue(1)", status=1)
    assert "manage.py migrate" in too_early.stderr
    assert "Pumphouse's tables" in project.manage("migrate").stdout
    worker = project.start("pumphouse", "worker")
    ids = map(int, project.manage("shell", "-c", ENQUEUE).stdout.splitlines()[-1].split())
    with Client(empty_url, schema="jobs") as client:
        _, counted, hidden, invoiced = (client.wait(job_id, 60) for job_id in ids)
        assert (counted.result[0], hidden.result, invoiced.result) == (1, "found", "running")
        assert counted.result[1] != worker.pid
        by_kind = client.enqueue("shop.tasks.lookup", {"args": [0], "kwargs": {}})
        failed = client.wait(by_kind, 60)
        assert (failed.attempt, "DoesNotExist" in failed.error) == (1, True)
        assert set(client.workers()[0].queues) == {"default", "money", "mail"}
    assert "backfill" in project.manage("pumphouse", "jobs", "list").stdout
    assert worker.terminate() == 0
    assert PASSWORD not in worker.output


@pytest.mark.parametrize("age", [0, 600])
def test_connections_are_recycled_between_jobs_as_between_requests(
    processes, postgres_server, postgres_url, age
):
    database = database_at(postgres_url, CONN_MAX_AGE=age, CONN_HEALTH_CHECKS=True)
    project = Project(processes, database)
    worker = processes.pumphouse(
        *("worker", "pumphouse.django:app", "--concurrency", "1"),
        env=project.env | {"DJANGO_SETTINGS_MODULE": "settings"},
    )
    worker.wait_for_output("Serving", 60)
    with Client(postgres_url) as client:

        def backend():
            return client.wait(client.enqueue("backend", max_attempts=1), 60).result

        pids = [backend() for _ in range(6)]
        assert (len(set(pids)) < 6) == bool(age)
        for pid in pids:
            postgres_server.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
        assert backend() not in [*pids, None]


@both_databases
def test_clients_that_were_used_before_gunicorn_forked_work_in_each_child(
    processes, empty_url, tmp_path
):
    project = Project(processes, database_at(empty_url), PLAIN_CLIENT=True)
    project.manage("migrate")
    address = f"127.0.0.1:{free_port()}"
    server = processes.python(
        *("-m", "gunicorn", "shop.wsgi", "--preload", "--workers", "2", "--bind", address),
        env=project.env | {"DJANGO_SETTINGS_MODULE": "settings", "HOME": tmp_path},
    )
    pids = set()

    def ask(token):
        with urlopen(f"http://{address}/both?token={token}", timeout=60) as response:
            answer = json.load(response)
        assert answer["args"] == [str(token)] * 2
        return answer["pid"]

    server.wait_for_output("Booting worker", 60)
    with ThreadPoolExecutor(4) as threads:
        server.wait_until(lambda: pids.update(threads.map(ask, range(20))) or len(pids) == 2)
    assert server.terminate() == 0


@pytest.mark.parametrize(
    ("database", "settings", "command", "advice"),
    [
        ({}, {"PUMPHOUSE": {"URL": "x"}}, "check", "a dict of DATABASE, SCHEMA"),
        ({}, {"PUMPHOUSE": {"DATABASE": "jobs"}}, "check", "DATABASES lacks"),
        ({"ENGINE": "django.db.backends.dummy"}, {}, "check", "needs PostgreSQL or SQLite"),
        ({"NAME": ":memory:"}, {}, "pumphouse worker", "in-memory"),
    ],
)
def test_settings_that_cannot_work_are_explained(
    processes, sqlite_url, database, settings, command, advice
):
    process = Project(processes, database_at(sqlite_url, **database), **settings).start(
        *command.split()
    )
    process.wait(60)
    assert advice in process.output
    assert "Traceback" not in process.output


def test_worker_without_settings_says_how_to_give_them(processes):
    [line] = processes.run("worker", "pumphouse.django:app").stderr.splitlines()
    assert "set DJANGO_SETTINGS_MODULE" in line


IN_A_TRACE = """
from opentelemetry import trace
from pumphouse.django import app
from pumphouse.telemetry.trace_context import parse
from shop import elsewhere, jobs
with trace.use_span(trace.NonRecordingSpan(parse(f"00-{'a' * 32}-{'b' * 16}-01", "rojo=1"))):
    ids = jobs.count.enqueue(), int(elsewhere.hidden.enqueue().id)
print(*(app.client.get(each).tracestate for each in ids))
"""


def test_jobs_and_tasks_carry_the_current_spans_state(processes, sqlite_url):
    project = Project(processes, database_at(sqlite_url))
    project.manage("migrate")
    assert project.manage("shell", "-c", IN_A_TRACE).stdout.splitlines()[-1] == "rojo=1 rojo=1"

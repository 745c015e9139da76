"""The rows about commands and Django."""

import shutil
from contextlib import closing

from tests.docs.from_celery.rows import row
from tests.support.http_client import call
from tests.support.processes import ROOT, free_port
from tests.support.store_access import ManualPump

TASKS = """
import threading
from pumphouse import App

app, together = App(), threading.Barrier(8)
app.handler("meet")(lambda job: together.wait(60))
"""
SIGN_UPS = """
from django.db import transaction
from accounts.jobs import welcome
from pumphouse.django import app

for is_undone in (True, False):
    with transaction.atomic():
        welcome.enqueue(int(is_undone))
        transaction.set_rollback(is_undone)
print("Stored:", [job.args for job in app.client.jobs(kind=welcome.kind)])
"""


@row("`celery -A tasks worker -Q a,b -c 8`")
def test_worker_serves_the_queues_named_with_so_many_slots(client, url, processes, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    ids = [client.enqueue("meet", queue=queue) for queue in "ab" * 4]
    arguments = "worker tasks:app -q a -q b --concurrency 8"

    processes.pumphouse(*arguments.split(), env={"PUMPHOUSE_URL": url})

    assert sorted(client.wait(each, 60).result for each in ids) == list(range(8))


@row("`celery inspect active`, `celery purge -Q a`", "A dead-letter queue")
async def test_command_lists_purges_and_retries(cli, client):
    running, failed = client.enqueue("kind", queue="a"), client.enqueue("kind", queue="a")
    with closing(ManualPump(client.store)) as pump:
        await pump.claim("a")
        pump.fail(failed)
    client.enqueue("kind", queue="a")
    other = client.enqueue("kind", queue="b")

    active = cli("jobs", "list", "--state", "running", "--json").json
    assert [job["id"] for job in active] == [running]
    assert cli("jobs", "delete", "--queue", "a", "--state", "pending").status == 0
    assert [job.id for job in client.jobs()] == [other, failed, running]
    assert cli("jobs", "retry", failed).status == 0
    assert client.get(failed).state == "pending"


@row("Flower")
def test_dashboard_shows_a_job(client, url, processes):
    job_id, port = client.enqueue("email.send"), free_port()

    server = processes.pumphouse("dashboard", "--port", port, "--url", url)

    server.wait_until(lambda: "email.send" in call(port, f"/jobs/{job_id}").text, 60)


@row("`@shared_task`")
def test_handler_of_a_django_app_is_enqueued_in_djangos_transaction(processes, tmp_path):
    ignored = shutil.ignore_patterns("*.db*")
    shutil.copytree(ROOT / "examples/django", tmp_path, dirs_exist_ok=True, ignore=ignored)
    script = f"from django.core.management import call_command; call_command('migrate'){SIGN_UPS}"

    shell = processes.python("manage.py", "shell", "--command", script)

    assert shell.wait(60) == 0 and "Stored: [0]" in shell.stdout, shell.output

"""Django's tasks in child processes, and batch handlers that use the ORM."""

from pumphouse import Client, NewJob
from tests.django.driver import Project, both_databases, database_at


@both_databases
def test_task_in_a_child_cleans_up_on_its_connection_at_a_timeout(processes, empty_url):
    project = Project(processes, database_at(empty_url, CONN_MAX_AGE=60))
    project.manage("migrate")
    worker = project.worker("--concurrency=2")
    with Client(empty_url) as client:
        pid, *rest = client.wait(client.enqueue("shop.heavy.where"), 60).result
        assert (pid != worker.pid, rest) == (True, ["MainThread", 0])
        overrun = client.wait(client.enqueue("shop.heavy.overrun", timeout=1), 60)
        assert overrun.error == "Timed out after 1 s."
        assert client.wait(client.enqueue("shop.heavy.states"), 60).result == ["cleaned up"]

        for kind in ("store orders", "store orders on the loop"):
            ids = client.enqueue_many([NewJob(kind, "new") for _ in range(2)])
            assert [client.wait(job_id, 60).result for job_id in ids] == ["new", "new"]

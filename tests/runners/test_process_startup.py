"""A child finds its app however the worker was started, and leaves multiprocessing to the app."""

import asyncio

import pytest

from pumphouse import App, ConfigurationError, Worker

HANDLERS = """
from __future__ import annotations
import asyncio, dataclasses, multiprocessing, pickle, pumphouse

app = pumphouse.App("sqlite:///jobs.db")

@dataclasses.dataclass
class Number:
    value: int

def squared(number):
    return number.value ** 2

@app.handler("square", process=True)
def square(job: pumphouse.Job[Number]):
    return squared(job.args)

@app.handler("square in a pool", process=True)
def square_in_pool(job):
    with multiprocessing.get_context(job.args).Pool(1) as pool:
        return pool.apply(squared, [Number(12)])

@app.handler("square a pickle", process=True)
def square_pickle(job):
    return squared(pickle.loads(bytes.fromhex(job.args)))

@app.handler("start method", process=True)
def start_method(job):
    return multiprocessing.get_start_method()

async def print_result(handler, args):
    async with pumphouse.Worker(app):
        record = await app.async_client.wait(handler.enqueue(args, max_attempts=1), 60)
    print(record.error or record.result)

def main(handler=square, args=Number(12)):
    asyncio.run(print_result(handler, args))
"""
GUARD = 'if __name__ == "__main__":\n    '


@pytest.fixture
def run_python(processes, tmp_path):
    """Writes the files, runs Python to its end, and returns all that it printed."""

    def run_python(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        python = processes.python(*arguments)
        python.wait(60)
        return python.output.strip()

    return run_python


@pytest.mark.parametrize(
    ("path", "command"),
    [("script.py", "script.py"), ("script.py", "-m script"), ("shop/__main__.py", "-m shop")],
)
def test_main_module_that_defines_handlers_is_imported_again(run_python, path, command):
    assert run_python({path: HANDLERS + GUARD + "main()"}, *command.split()) == "144"


@pytest.mark.parametrize("command", ["script.py", "-m script"])
def test_main_module_that_starts_a_worker_on_import_is_told_the_fix(run_python, command):
    output = run_python({"script.py": HANDLERS + "main()"}, *command.split())
    assert 'put that under `if __name__ == "__main__":`' in output


def test_script_that_only_imports_the_handlers_is_not_run_again(run_python):
    files = {"tasks.py": HANDLERS, "script.py": "import tasks\nprint('started')\ntasks.main()"}
    assert run_python(files, "script.py") == "started\n144"


def test_worker_may_run_in_a_daemonic_process(run_python):
    start = "p = multiprocessing.Process(target=tasks.main, daemon=True); p.start(); p.join()"
    files = {"tasks.py": HANDLERS, "script.py": "import multiprocessing, tasks\n" + GUARD + start}
    assert run_python(files, "script.py") == "144"


@pytest.mark.parametrize("command", ["script.py", "-m script"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_handler_may_start_a_multiprocessing_pool(run_python, command, method):
    script = HANDLERS + GUARD + f"main(square_in_pool, {method!r})"
    assert run_python({"script.py": script}, *command.split()) == "144"


@pytest.mark.parametrize("command", ["script.py", "-m script"])
def test_child_reads_a_pickle_of_a_class_in_the_main_module(run_python, command):
    script = HANDLERS + GUARD + "main(square_pickle, pickle.dumps(Number(12)).hex())"
    assert run_python({"script.py": script}, *command.split()) == "144"


def test_start_method_that_the_app_sets_on_import_holds_in_a_child(run_python):
    files = {
        "tasks.py": HANDLERS + "multiprocessing.set_start_method('forkserver')",
        "script.py": "import tasks\n" + GUARD + "tasks.main(tasks.start_method, None)",
    }
    assert run_python(files, "script.py") == "forkserver"


def test_app_may_set_the_start_method_after_a_child_has_started(run_python):
    script = HANDLERS + GUARD + "main(); multiprocessing.set_start_method('spawn'); print('set')"
    assert run_python({"script.py": script}, "script.py") == "144\nset"


LATE = """
import pumphouse

class Searching(pumphouse.App):
    def find(self, kind):
        if kind not in self.handlers:
            self.handler(kind, process=True)(lambda job: "found")
        return self.handlers[kind]

app = Searching("sqlite:///jobs.db")
"""


def test_first_process_handler_may_be_found_after_the_worker_has_started(
    processes, tmp_path, client_of
):
    (tmp_path / "late.py").write_text(LATE)
    client = client_of(f"sqlite:///{tmp_path}/jobs.db")
    job_id = client.enqueue("late", max_attempts=1)
    assert processes.run("worker", "late:app", "--queue=default", "--until-empty").returncode == 0
    assert (client.get(job_id).result, client.get(job_id).attempt) == ("found", 1)


async def test_handler_that_no_child_could_import_stops_the_worker_from_starting(sqlite_url):
    app = App(sqlite_url)
    # Registering on a thread leaves no module on the stack for a child to import.
    await asyncio.to_thread(app.handler("local", process=True), lambda job: None)
    with pytest.raises(ConfigurationError, match="at the top level of a module"):
        async with Worker(app):
            pass

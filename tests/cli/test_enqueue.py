"""`pumphouse enqueue`."""

import json
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pumphouse import Client
from tests.support.processes import PUMPHOUSE, environment
from tests.support.workers import worker_on_thread


@pytest.fixture
def file(tmp_path):
    def write(content):
        (path := tmp_path / "args.jsonl").write_bytes(content)
        return path

    return write


def stored_args(command):
    return [job["args"] for job in reversed(command("jobs", "list", "--json").json)]


def test_every_option_reaches_the_job(cli, client):
    parents = [client.enqueue("a") for _ in range(3)]
    options = (
        "--queue mail --priority -3 --run-at 2040-01-31T10:00+01:00 --max-attempts 4 --timeout 90s"
        " --retry-delay 2s --idempotency-key i --ordering-key o --concurrency-key c"
        " --depends-on {},{} --depends-on {} --after-any-outcome"
    ).format(*parents)
    [job_id] = cli("enqueue", "email.send", '{"to": "zoë"}', *options.split()).ids
    details = client.details(job_id)
    job = details.job
    assert (job.kind, job.args, job.queue, job.priority) == (
        "email.send",
        {"to": "zoë"},
        "mail",
        -3,
    )
    assert (job.run_at, job.max_attempts) == (datetime(2040, 1, 31, 9, tzinfo=UTC), 4)
    assert (job.timeout, job.ordering_key, job.concurrency_key) == (90, "o", "c")
    assert details.parents == parents
    assert cli("enqueue", "email.send", "--idempotency-key", "i", "--json").json == {"id": job_id}

    [first] = cli("enqueue", "a", "--coalesce-key", "k", "--delay", "1h").ids
    assert cli("enqueue", "a", "--coalesce-key", "k", "--delay", "1h").ids == [first]
    assert (client.get(first).run_at - client.get(first).created_at).seconds in (3599, 3600)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{to: me}"], "ARGS_JSON: it is not JSON"),
        ([""], "ARGS_JSON: it is not JSON"),
        (["[" * 1_000_000], "nested"),
        (["--delay", "5"], '--delay "5" has no unit'),
        (["--run-at", "2040-01-31 09:00"], "has no time zone"),
        (["--run-at", "01/02/2040"], "is not a time"),
        (["--depends-on", ""], "is not a job's id"),
        (["--depends-on", "404"], "job 404"),
        (["--queue", "a\x1b[2J"], "control character"),
        (["--file", "missing.jsonl"], "No such file"),
        (["{}", "--file", "-"], "give one of them"),
        (["--file", "-", "--idempotency-key", "k"], "merge every line"),
    ],
)
def test_bad_input_enqueues_nothing(sqlite_cli, arguments, words):
    sqlite_cli("enqueue", "a", *arguments).assert_refused(words)
    assert stored_args(sqlite_cli) == []


def test_numbers_keep_every_digit(cli):
    text = "[0.12345678901234567890123, 123456789012345678901234567890, 1.10]"
    [job_id] = cli("enqueue", "a", text).ids
    assert text in cli("jobs", "list", "--json").out
    assert text in cli("jobs", "show", job_id).out
    shown = json.loads(cli("jobs", "show", job_id, "--json").out, parse_float=Decimal)
    assert shown["args"] == json.loads(text, parse_float=Decimal)


def test_waiting_reports_how_the_job_ended(cli, url, file):
    with worker_on_thread(url):
        assert cli("enqueue", "echo", '{"n": 1}', "--wait") == (
            0,
            "1\n",
            'Job 1 succeeded: {"n": 1}\n',
        )
        assert cli("enqueue", "fail", "--wait") == (1, "2\n", "Job 2 failed: no good\n")
        assert cli("enqueue", "echo", "[7]", "--wait", "--json").json["result"] == [7]
        result = cli("enqueue", "echo", "--file", file(b"1\n2\n3\n"), "--wait", "--json")
        assert [job["result"] for job in result.json] == [1, 2, 3]
        assert (result.status, result.err) == (0, "3 jobs succeeded.\n")


def test_a_wait_that_runs_out_says_why_the_job_has_not_run(sqlite_cli):
    result = sqlite_cli("enqueue", "a", "--wait-timeout", "50ms")
    assert (result.status, result.out) == (5, "1\n")
    assert 'No worker serves the queue "default"' in result.err
    result = sqlite_cli("enqueue", "a", "--wait-timeout", "0s", "--json")
    assert (result.status, result.json["id"], result.json["state"]) == (5, 2, "pending")


def test_enqueue_exports_its_send_span(processes, sqlite_url, otlp):
    assert processes.run("enqueue", "a", "--url", sqlite_url, env=otlp.environment).stdout == "1\n"
    [span] = otlp.spans("send default")
    with Client(sqlite_url) as client:
        assert span.trace_id in client.get(1).traceparent


_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
_padding = st.sampled_from(["", " ", "\t"])


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
@given(
    rows=st.lists(st.tuples(_values, _padding, st.integers(1, 3)), min_size=2, max_size=6),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    escaped=st.booleans(),
    ends_last_line=st.booleans(),
)
def test_a_file_gives_the_same_jobs_however_it_was_saved(
    sqlite_cli, sqlite_url, file, rows, ending, encoding, escaped, ends_last_line
):
    text = "".join(
        padding + json.dumps(value, ensure_ascii=escaped) + (padding + ending) * breaks
        for value, padding, breaks in rows
    )
    text = text if ends_last_line else text.rstrip(" \t\r\n")
    ids = sqlite_cli("enqueue", "a", "--file", file(text.encode(encoding))).ids
    with Client(sqlite_url) as client:
        assert [client.get(each).args for each in ids] == [value for value, _, _ in rows]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"n": 1}\r\n\r\n{"n": 2,}\r\n', "line 3: it is not JSON, trailing comma"),
        (b'{"n": 1}\n{"n": NaN}\n', "line 2: it is not JSON"),
        (b'{"n": 1}\n{"n": 1e999}\n', "line 2: "),
        (b'{"n": 1}\n{"n": 2} {"n": 3}\n', "line 2: it is not JSON, trailing characters"),
        (b'{\n  "n": 1\n}\n', "one whole JSON value on each line"),
        (b'[{"n": 1}, {"n": 2}]\n', "one JSON array"),
        (b'[\n  {"n": 1},\n  {"n": 2}\n]\n', "one JSON array"),
        ('{"n": 1}\n{"to": "zoë"}\n'.encode("cp1252"), "line 2: it is not UTF-8"),
        ('{"n": 1}\n'.encode("utf-16"), "line 1: it is not UTF-8"),
        (b"1\n" + b"[" * 101 + b"]" * 101, "line 2: args are nested more than 100"),
        (b'1\n"' + b"x" * (4 << 20) + b'"', "line 2: args are over the limit of 4 MiB"),
        (b"1\n" + b"x" * (17 << 20), "line 2: it is far over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_a_file_is_named_and_nothing_is_enqueued(sqlite_cli, file, content, words):
    sqlite_cli("enqueue", "a", "--file", file(content)).assert_refused(words)
    assert stored_args(sqlite_cli) == []


def test_an_empty_file_gets_a_warning(sqlite_cli, file):
    result = sqlite_cli("enqueue", "a", "--file", file(b"\xef\xbb\xbf\r\n"))
    assert (result.ids, "nothing was enqueued" in result.err) == ([], True)


def test_a_file_of_many_batches_is_stored_in_order_or_not_at_all(cli, client, file):
    rows = b"".join(b"%d\n" % n for n in range(11_000))
    cli("enqueue", "a", "--file", file(rows + b"oops")).assert_refused("line 11001")
    assert client.jobs() == []
    ids = cli("enqueue", "a", "--file", file(rows)).ids
    assert (len(set(ids)), ids) == (11_000, sorted(ids))
    assert [client.get(ids[n]).args for n in (0, 5_000, 10_999)] == [0, 5_000, 10_999]


def test_a_slow_pipe_holds_up_no_other_writer(sqlite_url):
    arguments = [PUMPHOUSE, "enqueue", "piped", "--file", "-", "--url", sqlite_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(arguments, env=environment(), **pipes) as process:
        # This is more than the pipe holds, so the command has read several batches of it.
        process.stdin.write(b'{"padding": "%s"}\n' % (b"x" * 100) * 12_000)
        process.stdin.flush()
        with Client(sqlite_url) as client:
            assert client.enqueue("other") == 1
        assert len(process.communicate(b"{}")[0].split()) == 12_001

"""Reading a WorkerGroup from a file, and from what the operator gives a pod."""

import json

import pytest
import yaml

from pumphouse.errors import ConfigurationError
from pumphouse.spec import from_pump_json, load_file, to_pump_json
from pumphouse.spec.declarations import declarations_of

HEADER = "apiVersion: pumphouse.dev/v1alpha1\nkind: WorkerGroup\nmetadata: {name: mail}\n"
GROUP = HEADER + "spec:\n  handler: {http: {port: 8080, path: /jobs}}\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "group.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_file(path)

    return load


def test_file_needs_only_a_handler(load):
    group = load(GROUP + "  lease: 1m30s\n  replicas:\n")
    assert (group.owner, group.spec.queue_names) == ("workergroup/default/mail", ("default",))
    assert (group.spec.lease, group.spec.poll_interval, group.spec.replicas) == (90, 1, 1)
    assert group.spec.handler.http.url == "http://127.0.0.1:8080/jobs"


@pytest.mark.parametrize(
    "content",
    [
        GROUP.replace("\n", "\r\n").encode("utf-8-sig"),
        GROUP.encode("utf-16"),
        GROUP.replace("mail}", "mail, labels: {team: a}, uid: b, generation: 2, annotations: {}}"),
        f"---\nkind: Secret\n---\n{GROUP}---\n# the end\n",
        "kind: List\nitems:\n- " + GROUP.replace("\n", "\n  ") + "status: {replicas: 1}\n",
    ],
)
def test_file_as_people_save_it_reads_the_same(load, content):
    assert load(content) == load(GROUP)


def test_values_mean_what_they_mean_to_kubectl(load):
    args = "{day: 2026-01-31, at: 12:30, size: 1e3, 7: x}"
    group = load(GROUP + f"  schedules: [{{name: s, cron: '* * * * *', kind: k, args: {args}}}]")
    assert group.spec.schedules[0].args == {
        "day": "2026-01-31",
        "at": "12:30",
        "size": 1e3,
        "7": "x",
    }


def test_null_is_an_absent_field_but_is_kept_inside_args(load):
    schedule = "{name: s, cron: '* * * * *', kind: k, timezone: null, args: {to: null, x: 5.0}}"
    [decoded] = load(GROUP + f"  schedules: [{schedule}]").spec.schedules
    assert (decoded.timezone, json.dumps(decoded.args)) == ("UTC", '{"to": null, "x": 5}')


def test_json_may_have_tabs_and_escaped_emoji(load):
    manifest = yaml.safe_load(GROUP)
    manifest["spec"] |= {"queues": [{"name": "mail 📬"}], "concurrency": 5.0}
    spec = load(json.dumps(manifest, indent="\t")).spec
    assert (spec.queue_names, repr(spec.concurrency)) == (("mail 📬",), "5")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GROUP + "  pollInterval: 5", 'spec.pollInterval "5" has no unit: write 5s or 500ms.'),
        (GROUP + "  poll_interval: 5s", "did you mean pollInterval?"),
        (GROUP + "  queues: [{name: a, wieght: 2}]", "spec.queues[0].wieght is not a field"),
        (GROUP + "  queues: [mail]", "spec.queues[0] must be a mapping, such as {name: ...}."),
        (GROUP + "  queues: [{name: 2024}]", "put it in quotes"),
        (GROUP + "  queues: [{name: a, rate: 5/week}]", "spec.queues[0].rate '5/week'"),
        (GROUP + "  concurrency: '5'", "it must be a whole number from 1 to 10000, without quotes"),
        (GROUP + "  concurrency: 1.5", "spec.concurrency is 1.5: it must be a whole number"),
        (GROUP + "  schedules: [{name: a, kind: k}]", "[0] needs exactly one of cron and every"),
        (GROUP + "  schedules: [{name: a, kind: k, every: 1s, tags: {b: 4}}]", "[0].tags.b is 4"),
        (GROUP + "  lease: 10ms", "spec.lease is '10ms': it must be at least 1s."),
        (GROUP + "  lease: 5 seconds", "spec.lease '5 seconds' is not a duration"),
        (GROUP + "  store: {migrate: 'false'}", "it must be true or false, without quotes."),
        (GROUP + "  store: {schema: Jobs}", "spec.store.schema is 'Jobs': it must be lower-case"),
        (GROUP + "  store: {host: 'Server=b;Pwd=hunter2'}", "it must be a host or host:port"),
        (GROUP + "  store: {urlFrom: {key: uri}}", "spec.store.urlFrom.name is missing. A Secret"),
        (GROUP + "  store: {urlFrom: {nane: db}}", "did you mean name?"),
        (GROUP + "  queues: {name: a}", "spec.queues is a mapping: it must be a list."),
        (GROUP + "  queues: !!set {a}", "it must be a list."),
        (GROUP + "  queues: [{name: a}, {name: 'b '}]", "queues[1].name 'b ' ends with a space"),
        (GROUP + "  queues: [{name: a}, {name: a}]", "spec.queues lists 'a' more than once."),
        (GROUP + "  queues: [{name: a, burst: 2}]", "spec.queues[0].burst needs a rate."),
        (GROUP + "  api: {port: 8080}", "spec.api.port must differ from spec.handler.http.port."),
        (GROUP + '  dispatch: "\\ud800"', "it must be one of Strict, Weighted"),
        (GROUP + "  template: []", "spec.template is a list: it must be a mapping"),
        (GROUP + "  # \x1b[0m", "it holds the control character U+001B"),
        (GROUP.replace("WorkerGroup", "Workergroup"), "only 'Workergroup'."),
        (GROUP.replace("mail}", "mail, namepsace: shop}"), "did you mean namespace?"),
        (HEADER, "spec is missing."),
        pytest.param(GROUP + f"  queues: [{{name: {'a' * 129}}}]", "the most is 128", id="long"),
        pytest.param(GROUP + f"  queues: [{'{name: a},' * 257}]", "has 257 items", id="many"),
        (GROUP + "  dispatch: strict", "it must be one of Strict, Weighted"),
        (GROUP + "  store: {url: 'postgres://a:hunter2@b/c'}", "belongs in a Secret"),
        (GROUP + "  lease: 5s\n  lease: 9s", "line 7 sets lease a second time"),
        (GROUP + "\tlease: 5s", "line 6 has a tab"),
        (GROUP + "lease: 5s", "lease is not a field"),
        (GROUP + "  schedules: [{name: s, cron: * * * * *}]", 'as in cron: "*/5 * * * *"'),
        (GROUP + "  schedules:\n  - cron: */5 * * * *", "line 7 is not valid YAML: put a value"),
        (GROUP + "  schedules:\n  - cron: @daily", "in quotes"),
        (GROUP + "  schedules:\n  - args: {a: .inf}", ".inf is not a JSON number"),
        (GROUP + "  schedules:\n  - args: {1.23456789: a}", "cannot be a key: put it in quotes"),
        (HEADER + "spec: {}", "spec.handler is missing"),
        (GROUP.replace("v1alpha1", "v1"), "apiVersion is 'pumphouse.dev/v1': it must be"),
        (f"{GROUP}---\n{GROUP}", "it holds 2 WorkerGroups"),
        ("", 'no object in it has "kind: WorkerGroup"'),
        (GROUP.encode() + b"# caf\xe9\n", "save it as UTF-8"),
        pytest.param("[" * 5000, "nested more than", id="deep"),
        pytest.param("#" * 2_000_000, "over 1 MiB", id="large"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 200000 values",
            id="aliases",
        ),
    ],
)
def test_mistake_gets_one_line_that_names_it(load, content, message):
    with pytest.raises(ConfigurationError) as refusal:
        load(content)
    text = str(refusal.value)
    assert message in text
    assert "group.yaml: " in text
    assert "\n" not in text
    assert "hunter2" not in text


def test_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"absent\.yaml: No such file"):
        load_file(tmp_path / "absent.yaml")


def test_pump_ignores_fields_of_a_newer_operator(load):
    group = load(GROUP + "  queues: [{name: a, rate: 5/s, retain: 2h}]\n  api: {port: 81}\n")
    newer = json.loads(to_pump_json(group))
    newer["spec"]["novelty"] = newer["spec"]["queues"][0]["novelty"] = True
    assert from_pump_json(json.dumps(newer)) == group


def test_interval_and_options_of_a_schedule_reach_the_pump(load):
    entry = "{name: a, kind: k, every: 5m, expires: 90s, onFailure: alert, tags: {team: b}}"
    group = from_pump_json(to_pump_json(load(f"{GROUP}  schedules: [{entry}]")))

    [found] = declarations_of(group).schedules

    assert (found.cron, found.every, found.expires) == (None, 300, 90)
    assert (found.on_failure, found.tags) == ("alert", {"team": "b"})

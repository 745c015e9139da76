"""The chart's dashboards, against a real API server."""

import json

import httpx
import pytest
import yaml

from pumphouse import Client
from tests.operator.control_plane import CHART
from tests.support.processes import free_port

pytestmark = pytest.mark.xdist_group("kube")

SECRET = "a-secret-of-sixteen-or-more"
STORE = {"urlFrom": {"name": "db"}}
PLAIN = {"store": STORE, "signIn": {"tokenFrom": {"name": "dashboard"}}}
PROXY = {"userHeader": "X-User", "secretFrom": {"name": "proxy"}, "viewers": ["*"]}
BY_ADDRESS = {"userHeader": "X-User", "addresses": ["10.0.0.0/28"], "viewers": ["*"]}
PEERS = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "edge"}}}]
INGRESS = {"host": "jobs.example", "tlsSecretName": "tls", "annotations": {"a": "b"}}
PUBLISHED = {"ingress": INGRESS, "networkPolicy": {"from": PEERS}}
GROUPS = {"groupsHeader": "X-Groups", "groupsSeparator": "|", "operatorGroups": ["on call"]}
FULL = PUBLISHED | {
    "store": STORE | {"caFrom": {"name": "ca"}, "schema": "jobs"},
    "signIn": {"proxy": PROXY | GROUPS | {"addresses": ["127.0.0.1"]}},
    "prefix": "/ops",
    "hidePayloadsFromViewers": True,
    "nodeSelector": {"pool": "tools"},
}


def template(control_plane, dashboards, check=True):
    only = "--show-only=templates/dashboards.yaml"
    values = {"dashboards": dashboards}
    return control_plane.helm("template", "jobs", CHART, only, "-f-", input=values, check=check)


def objects_of(control_plane, dashboard):
    return {
        each["kind"]: each for each in yaml.safe_load_all(template(control_plane, {"a": dashboard}))
    }


def test_there_is_no_dashboard_by_default(control_plane):
    assert "component: dashboard" not in control_plane.helm("template", "jobs", CHART)


def test_a_restricted_namespace_accepts_two_dashboards_that_select_only_their_own_pods(
    control_plane,
):
    namespace = "dashboards"
    control_plane.kubectl("create", "namespace", namespace)
    control_plane.kubectl("label", "ns", namespace, "pod-security.kubernetes.io/warn=restricted")
    where = {"namespace": namespace}
    text = template(control_plane, {"plain": PLAIN | where, "full": FULL | where})
    apply = ("apply", "--dry-run=server", "--warnings-as-errors", "-o=json", "-f-")
    objects = json.loads(control_plane.kubectl(*apply, input=text))["items"]

    assert [each["kind"] for each in objects].count("Ingress") == 1
    pods = {
        each["metadata"]["name"]: each["spec"]["template"]
        for each in objects
        if each["kind"] == "Deployment"
    }
    assert [pod["spec"]["automountServiceAccountToken"] for pod in pods.values()] == [False] * 2
    selectors = [
        (each["metadata"]["name"], spec.get("selector") or spec["podSelector"]["matchLabels"])
        for each in objects
        if each["kind"] in ("Service", "NetworkPolicy") and (spec := each["spec"])
    ]
    assert len(selectors) == 4
    for name, selector in selectors:
        assert selector["app.kubernetes.io/component"] != "operator"
        selected = [
            n for n, pod in pods.items() if selector.items() <= pod["metadata"]["labels"].items()
        ]
        assert selected == [name]


def test_the_network_policy_admits_only_the_peers_that_are_named(control_plane):
    closed = objects_of(control_plane, PLAIN)["NetworkPolicy"]["spec"]
    assert "Ingress" in closed["policyTypes"] and "ingress" not in closed
    [rule] = objects_of(control_plane, FULL)["NetworkPolicy"]["spec"]["ingress"]
    assert rule == {"from": PEERS, "ports": [{"protocol": "TCP", "port": 9799}]}


def test_the_pods_command_serves_what_the_values_say(control_plane, processes, sqlite_url):
    objects = objects_of(control_plane, FULL)
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    [secret] = [each["name"] for each in container["env"] if "valueFrom" in each]
    with Client(sqlite_url) as client:
        job_id = client.enqueue("mail", "private words")
    options = ("--url", sqlite_url, "--port", port := free_port())
    process = processes.pumphouse(*container["args"], *options, env={secret: SECRET})
    process.wait_for_output("is at http://")

    [path] = objects["Ingress"]["spec"]["rules"][0]["http"]["paths"]
    page = f"{path['path']}/jobs/{job_id}"
    with httpx.Client(base_url=f"http://127.0.0.1:{port}") as http:
        assert http.get(container["livenessProbe"]["httpGet"]["path"]).status_code == 200
        assert http.get(page).status_code == 403
        http.headers.update({"X-User": "ada", "X-Pumphouse-Proxy-Secret": SECRET})
        assert "private words" in http.get(page, headers={"X-Groups": "staff|on call"}).text
        viewed = http.get(page)
        assert viewed.status_code == 200 and "private words" not in viewed.text


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"signIn": {}}, "tokenFrom"),
        ({"signIn": PLAIN["signIn"] | {"proxy": PROXY}}, "maxProperties"),
        ({"signIn": {"proxy": {"userHeader": "X-User", "viewers": ["*"]}}}, "secretFrom"),
        ({"signIn": {"proxy": BY_ADDRESS | {"addresses": ["0.0.0.0/0"]}}}, "0.0.0.0/0"),
        ({"signIn": {"proxy": PROXY | {"operatorGroups": ["oncall"]}}}, "groupsHeader"),
        ({"signIn": {"proxy": BY_ADDRESS}} | PUBLISHED, "secretFrom"),
        (PUBLISHED | {"ingress": {"host": "jobs.example"}}, "tlsSecretName"),
        ({"ingress": INGRESS}, "networkPolicy"),
        ({"hidePayloadsFromViewers": True}, "proxy"),
        ({"readonly": True}, "readonly"),
    ],
)
def test_unsafe_values_are_refused(control_plane, values, words):
    refused = template(control_plane, {"shop": PLAIN | values}, check=False)
    assert refused.returncode and words in refused.stderr

"""The chart and the CRD, against a real API server."""

import json
import shutil

import pytest
import yaml

from pumphouse.errors import ConfigurationError
from pumphouse.spec import from_manifest, load_file
from pumphouse_operator import crd, names
from pumphouse_operator.settings import Settings
from tests.operator.control_plane import CHART, CRD, ControlPlane
from tests.operator.tenant import manifest
from tests.support.processes import ROOT
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("kube")

EXAMPLES = sorted((ROOT / "examples" / "kubernetes").glob("*.yaml"))
PYTHON = {"python": {"app": "tasks:app"}}
SCHEDULE = {"name": "nightly", "cron": "0 3 * * *", "kind": "report"}


def try_to_create(tenant, group):
    return tenant.control_plane.http.post(
        tenant.path("workergroups"), json=group, params={"dryRun": "All"}
    )


@pytest.mark.parametrize("copy", [CRD, CHART / "files" / CRD.name], ids=["crds", "chart"])
def test_crd_file_is_what_the_model_generates(copy):
    assert copy.read_text() == crd.text(), "run: make crd"


def test_chart_has_no_link_for_a_git_source_to_drop():
    assert [path for path in CHART.rglob("*") if path.is_symlink()] == []


def test_crd_fits_a_plain_apply_and_explains_itself(control_plane):
    control_plane.kubectl("apply", "--dry-run=server", "-f", CRD)
    assert "no hint arrives" in control_plane.kubectl("explain", "wg.spec.pollInterval")


def test_cluster_and_model_have_the_same_defaults(tenant):
    given = manifest(queues=[{"name": "q"}], schedules=[SCHEDULE], autoscaling={"maxReplicas": 2})
    stored = try_to_create(tenant, given).json()
    assert stored["spec"]["pollInterval"] == "1s"
    assert from_manifest(stored).spec == from_manifest(given).spec


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"pollInterval": "5"}, "duration with a unit"),
        ({"pollInterval": 5}, "duration with a unit"),
        ({"pollInterval": "0s"}, "at least 1ms"),
        ({"lease": "500ms"}, "at least 1s"),
        ({"concurrency": 0}, "greater than or equal to 1"),
        ({"handler": {}}, "exactly one of http and python"),
        ({"handler": {"http": {"port": 80}} | PYTHON}, "exactly one of http and python"),
        ({"handler": {"python": {"app": "tasks.app"}}}, "MODULE:APP"),
        ({"handler": {"http": {"port": 80, "path": "jobs"}}}, "begins with a slash"),
        ({"api": {"port": 8080}}, "must differ"),
        ({"store": {"url": "postgresql://db/app"}}, "belongs in a Secret"),
        ({"queues": [{"name": "a"}, {"name": "a"}]}, "Duplicate"),
        ({"queues": [{"name": "a", "rate": "100"}]}, "100/s"),
        ({"queues": [{"name": "a", "burst": 2}]}, "needs a rate"),
        ({"queues": [{"name": "a", "retain": "1 week"}]}, "duration with a unit"),
        ({"schedules": [SCHEDULE | {"catchUp": "one"}]}, '"All", "None", "One"'),
        ({"schedules": [SCHEDULE | {"every": "5m"}]}, "exactly one of cron and every"),
        ({"schedules": [SCHEDULE | {"tags": {"customer": 42}}]}, "must be of type string"),
        ({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}, "must not exceed"),
        ({"autoscaling": {"maxReplicas": 2}, "handler": PYTHON}, "list the queues"),
        ({"telemetry": {"otlpEndpoint": "collector:4318"}}, "http://collector:4318"),
    ],
)
def test_cluster_and_model_refuse_the_same_mistakes(tenant, spec, advice):
    assert advice in try_to_create(tenant, manifest(**spec)).json()["message"]
    with pytest.raises(ConfigurationError):
        from_manifest(manifest(**spec))


def test_sqlite_group_cannot_be_scaled_past_one(tenant):
    tenant.apply(store={"url": "sqlite:////data/jobs.db"})
    refused = tenant.kubectl("scale", "wg/mail", "--replicas=2", check=False)
    assert "SQLite runs as one pod" in refused.stderr


def test_examples_are_accepted_by_cluster_and_worker(tenant):
    assert len(EXAMPLES) >= 4
    tenant.kubectl("apply", "--dry-run=server", *(f"--filename={path}" for path in EXAMPLES))
    assert all(load_file(path).name for path in EXAMPLES)


def test_manifest_in_the_notes_is_accepted(control_plane, tenant):
    notes = control_plane.helm("get", "notes", "pumphouse", "--namespace=pumphouse")
    hello = notes.partition("<<'END'\n")[2].partition("\nEND\n")[0]
    assert "hello" in tenant.kubectl("apply", "--dry-run=server", "-f", "-", input=hello)


def test_operator_may_get_secrets_but_not_list_them_and_users_get_their_roles(
    control_plane, tenant
):
    def may(user, *what):
        return tenant.kubectl("auth", "can-i", f"--as={user}", *what, check=False).returncode == 0

    operator = "system:serviceaccount:pumphouse:pumphouse"
    assert may(operator, "get", "secrets")
    assert not may(operator, "list", "secrets")
    assert not may(operator, "patch", "workergroups")
    for role in ("view", "edit"):
        tenant.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    until(lambda: may("view", "list", "workergroups") and may("edit", "create", "workergroups"))
    assert not may("view", "create", "workergroups")


def test_values_reach_the_objects_and_a_misspelt_one_is_refused(control_plane):
    text = control_plane.helm(
        *("template", "jobs", CHART, "--set=podMonitor.enabled=true"),
        "--set=podMonitor.labels.release=prometheus,image.tag=dev,secrets.names={db}",
        "--set=telemetry.otlpEndpoint=http://collector:4318,sidecar.resources.limits.memory=1Gi",
    )
    objects = [each for each in yaml.safe_load_all(text) if each]
    monitors = [each for each in objects if each["kind"] == "PodMonitor"]
    assert [each["metadata"]["labels"]["release"] for each in monitors] == ["prometheus"] * 2
    [pod] = [each["spec"]["template"] for each in objects if each["kind"] == "Deployment"]
    env = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
    assert env["PUMPHOUSE_PUMP_IMAGE"] == "pumphouse:dev"
    assert Settings.from_environment([], env).pods_are_scraped
    assert env["PUMPHOUSE_DEFAULT_OTLP_ENDPOINT"] == "http://collector:4318"
    assert json.loads(env["PUMPHOUSE_PUMP_CONTAINER"])["resources"] == {"limits": {"memory": "1Gi"}}
    assert 'resourceNames: ["db"]' in text
    assert "replica" in control_plane.helm("template", CHART, "--set=replica=2", check=False).stderr


def rendered(control_plane, *values):
    text = control_plane.helm("template", "jobs", CHART, *(f"--set={each}" for each in values))
    return [each for each in yaml.safe_load_all(text) if each]


def test_secrets_are_granted_only_in_their_namespaces_and_those_of_the_charts_groups(control_plane):
    group = "workerGroups.mail.namespace=mail,workerGroups.mail.spec.replicas=1"
    granting = [
        (each["kind"], each["metadata"].get("namespace"))
        for each in rendered(control_plane, "secrets.namespaces={shop,mail}", group)
        if any("secrets" in rule["resources"] for rule in each.get("rules") or [])
    ]
    assert sorted(granting) == [("Role", "mail"), ("Role", "shop")]
    unserved = ("template", CHART, "--set=namespaces={shop},secrets.namespaces={mail}")
    assert "does not serve" in control_plane.helm(*unserved, check=False).stderr


def test_group_that_no_operator_serves_says_so(tenant):
    [ready] = try_to_create(tenant, manifest()).json()["status"]["conditions"]
    assert (ready["status"], ready["reason"]) == ("Unknown", "WaitingForOperator")
    assert "namespaces" in ready["message"]


@pytest.mark.parametrize(
    ("endpoint", "port"),
    [("http://collector:4318", 4318), ("https://otlp.example/v1", 443), ("http://[fd00::1]", 80)],
)
def test_network_policy_allows_what_the_operator_serves_and_dials(control_plane, endpoint, port):
    objects = rendered(
        control_plane,
        f"telemetry.otlpEndpoint={endpoint},namespaces={{shop}}",
        "networkPolicy.egress[0].ports[0].port=5432,networkPolicy.apiServerPorts={6443}",
        "networkPolicy.from[0].podSelector.matchLabels.app=prometheus",
    )
    [policy] = [each for each in objects if each["kind"] == "NetworkPolicy"]
    [pod] = [each["spec"]["template"] for each in objects if each["kind"] == "Deployment"]
    control_plane.kubectl("apply", "--dry-run=server", "-f", "-", input=policy)
    spec = policy["spec"]
    assert spec["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    [served], [ingress] = pod["spec"]["containers"][0]["ports"], spec["ingress"]
    assert (ingress["ports"][0]["port"], len(ingress["from"])) == (served["containerPort"], 1)
    dialled = {
        number
        for rule in spec["egress"]
        for each in rule["ports"]
        for number in range(each["port"], each.get("endPort", each["port"]) + 1)
    }
    assert dialled == {53, 5353, 6443, 5432, port, *names.STATUS_PORTS}
    [pumps] = [rule["to"][0] for rule in spec["egress"] if "to" in rule]
    assert pumps["podSelector"]["matchExpressions"][0]["key"] == names.WORKERGROUP


def test_default_network_policy_keeps_the_operator_from_no_store(control_plane):
    policy = control_plane.kubectl("get", "netpol/pumphouse", "-n=pumphouse", "-o=json")
    assert any({"protocol": "TCP"} in r["ports"] for r in json.loads(policy)["spec"]["egress"])
    kinds = {each["kind"] for each in rendered(control_plane, "networkPolicy.enabled=false")}
    assert "NetworkPolicy" not in kinds


def test_group_from_values_must_be_where_the_operator_looks(control_plane):
    values = ("template", CHART, "--set=namespaces={shop},workerGroups.mail.spec.replicas=1")
    assert "does not serve" in control_plane.helm(*values, check=False).stderr
    assert "kind: WorkerGroup" in control_plane.helm(
        *values, "--set=workerGroups.mail.namespace=shop"
    )


def test_upgrade_brings_new_fields_and_uninstall_keeps_groups(tmp_path):
    old_chart, old_crd = tmp_path / "old", crd.definition()
    schema = old_crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"]["dispatch"]
    shutil.copytree(CHART, old_chart)
    (old_chart / "files" / CRD.name).write_text(yaml.safe_dump(old_crd))
    values = tmp_path / "values.json"
    values.write_text(json.dumps({"workerGroups": {"first": {"spec": manifest()["spec"]}}}))

    with ControlPlane() as control_plane:

        def field(name, path):
            return control_plane.kubectl("get", f"wg/{name}", f"--output=jsonpath={{{path}}}")

        control_plane.helm("install", "pumphouse", old_chart, "--values", values)
        with control_plane.operator(control_plane.kubeconfig, PUMPHOUSE_RESYNC="1s"):
            outdated = '.status.conditions[?(@.reason=="CrdOutdated")].message'
            assert "spec.dispatch" in until(lambda: field("first", outdated), 60)
            change = "--set=workerGroups.first.spec.concurrency=7"
            control_plane.helm("upgrade", "pumphouse", CHART, "--values", values, change)
            assert field("first", ".spec.concurrency") == "7"
            until(lambda: not field("first", outdated))
        assert 'name: "first"' in control_plane.helm("get", "manifest", "pumphouse")

        control_plane.kubectl("apply", "-f", "-", input=manifest(dispatch="Strict"))
        control_plane.helm("uninstall", "pumphouse")
        assert field("mail", ".spec.dispatch") == "Strict"
        control_plane.helm("install", "pumphouse", CHART)

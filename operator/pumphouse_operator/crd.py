"""Generates the CRD from the model. `make crd` writes it to crds/ and to the chart."""

import sys
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from pumphouse.spec import KIND, Seconds, Spec, model
from pumphouse.spec.model import unwrap
from pumphouse_operator.desired.status import Status
from pumphouse_operator.names import GROUP, VERSION, Manifest

_RULES: dict[type, dict[str, str]] = {
    model.Handler: {"has(self.http) != has(self.python)": "set exactly one of http and python"},
    model.Store: {"has(self.urlFrom) != has(self.url)": "set exactly one of urlFrom and url"},
    model.Queue: {"!has(self.burst) || has(self.rate)": "burst needs a rate"},
    model.Schedule: {"has(self.cron) != has(self.every)": "set exactly one of cron and every"},
    model.Autoscaling: {
        "self.minReplicas <= self.maxReplicas": "minReplicas must not exceed maxReplicas"
    },
    model.Spec: {
        "!has(self.api) || !has(self.handler.http) || self.api.port != self.handler.http.port": (
            "api.port must differ from handler.http.port"
        ),
        "has(self.handler.http) || has(self.queues) && size(self.queues) > 0"
        " || !has(self.autoscaling) && !self.store.observe": (
            "list the queues: autoscaling and store.observe cannot ask a Python app for them"
        ),
        "!has(self.store.url)"
        " || self.replicas <= 1 && !has(self.autoscaling) && !self.store.observe": (
            "SQLite runs as one pod that only it can read: use replicas 0 or 1, without"
            " autoscaling or store.observe"
        ),
    },
}

# These fields are optional in the model, because a file for `pumphouse worker -f` needs neither.
_REQUIRED_IN_A_CLUSTER = ("store", "template")

_DURATION = r"([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)){1,5}"

# The API server shows this until an operator writes a status. None ever does for a group outside
# the namespaces that it serves.
_NOT_SEEN = {
    "type": "Ready",
    "status": "Unknown",
    "reason": "WaitingForOperator",
    "message": "No operator has seen this group yet. If that lasts, check that one is running,"
    " and add the group's namespace to the chart's namespaces value if that is set.",
    "observedGeneration": 0,
    "lastTransitionTime": "1970-01-01T00:00:00Z",
}

_COLUMNS = [
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status', 0),
    ("Pods", "integer", ".status.readyReplicas", 0),
    ("Desired", "integer", ".status.desiredReplicas", 0),
    ("Due", "integer", ".status.backlog.due", 0),
    ("Running", "integer", ".status.backlog.running", 0),
    ("Oldest", "string", ".status.backlog.oldestWait", 0),
    ("Hints", "string", ".status.backlog.hints", 0),
    ("Updated", "date", ".status.backlogReadAt", 0),
    ("Reason", "string", '.status.conditions[?(@.type=="Ready")].reason', 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Message", "string", '.status.conditions[?(@.type=="Ready")].message', 1),
]


def root_schema() -> Manifest:
    spec = _schema(inspect.type_info(Spec))
    spec["description"] = "The workers that you want."
    status = _schema(inspect.type_info(Status))
    status["description"] = "What the operator last saw."
    # Tools that follow kstatus would take a group with no status at all for a healthy one.
    status["default"] = {"observedGeneration": 0, "conditions": [_NOT_SEEN]}
    return {
        "type": "object",
        "description": "A group of pods that run jobs from the queues of a Pumphouse store.",
        "required": ["spec"],
        "properties": {"spec": spec, "status": status},
    }


def definition() -> Manifest:
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path, "priority": priority}
            for name, kind, path, priority in _COLUMNS
        ],
        "schema": {"openAPIV3Schema": root_schema()},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"workergroups.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": KIND,
                "listKind": f"{KIND}List",
                "plural": "workergroups",
                "singular": "workergroup",
                "shortNames": ["wg"],
            },
            "versions": [version],
        },
    }


def text() -> str:
    header = "# Generated from pumphouse.spec by `make crd`.\n"
    return header + yaml.safe_dump(definition(), sort_keys=False, width=100)


def field_paths(schema: Manifest, prefix: str = "") -> set[str]:
    """Returns the dotted path of every field in a schema, so that two releases can be compared."""
    paths = set()
    for name, child in schema.get("items", schema).get("properties", {}).items():
        paths |= {prefix + name} | field_paths(child, f"{prefix}{name}.")
    return paths


def _schema(info: inspect.Type, *, in_list: bool = False) -> Manifest:
    info, extra = unwrap(info)
    schema: Manifest = {key: extra[key] for key in ("description", "format") if key in extra}
    match info:
        case inspect.StructType():
            return schema | _object(info, in_list)
        case inspect.VarTupleType():
            items = _schema(info.item_type, in_list=True)
            schema |= {"type": "array", "maxItems": info.max_length}
            schema |= {"x-kubernetes-list-type": "map"}
            schema |= {"x-kubernetes-list-map-keys": items["required"][:1], "items": items}
        case inspect.CustomType():
            schema |= _duration(extra.get("least"), in_list)
        case inspect.StrType():
            schema |= {"type": "string", "minLength": info.min_length, "maxLength": info.max_length}
            if pattern := extra.get("pattern"):
                rule = f"self.matches(r'^({pattern})$')"
                schema |= _validations({rule: f"must be {extra['expected']}"})
        case inspect.IntType():
            schema |= {"type": "integer", "minimum": info.ge, "maximum": info.le}
        case inspect.BoolType():
            schema |= {"type": "boolean"}
        case inspect.LiteralType():
            schema |= {"type": "string", "enum": list(info.values)}
        case inspect.DictType(value_type=inspect.StrType()):
            schema |= {"type": "object", "maxProperties": info.max_length}
            schema |= {"additionalProperties": _schema(info.value_type)}
        case inspect.DictType():
            # Spelling a pod template out would make the CRD too large for `kubectl apply`. The
            # API server checks it when the operator applies the Deployment.
            schema |= {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case _:
            schema |= {"x-kubernetes-preserve-unknown-fields": True}
    return {key: value for key, value in schema.items() if value is not None}


def _object(info: inspect.StructType, in_list: bool) -> Manifest:
    properties, required = {}, []
    for field in info.fields:
        properties[field.encode_name] = schema = _schema(field.type, in_list=in_list)
        default: Any = field.default
        if field.required or (info.cls is Spec and field.name in _REQUIRED_IN_A_CLUSTER):
            required.append(field.encode_name)
        elif isinstance(default, Seconds):
            schema["default"] = default.text
        elif default is not msgspec.NODEFAULT and isinstance(default, str | int):
            schema["default"] = default
    return (
        {"type": "object"}
        | ({"required": required} if required else {})
        | _validations(_RULES.get(info.cls, {}))
        | {"properties": properties}
    )


def _duration(minimum: str | None, in_list: bool) -> Manifest:
    well_formed = f"self.matches(r'^{_DURATION}$')"
    schema: Manifest = {"type": "string", "maxLength": 32}
    if not in_list:
        # The schema admits integers so that a bare 5 gets the advice of the rule below. A field in
        # a list cannot do this: older API servers assume that an int-or-string is huge, and
        # reject the rule as too costly.
        schema = {"x-kubernetes-int-or-string": True, "maxLength": 32}
        well_formed = f"type(self) == string && {well_formed}"
    rules = {well_formed: "must be a duration with a unit, such as 500ms, 5s, 2m, 1h or 7d"}
    if minimum:
        # CEL cannot parse days, so a duration that has any is accepted.
        rule = f"!({well_formed}) || self.contains('d') || duration(self) >= duration('{minimum}')"
        rules[rule] = f"must be at least {minimum}"
    return schema | _validations(rules)


def _validations(rules: dict[str, str]) -> Manifest:
    entries = [{"rule": rule, "message": message} for rule, message in rules.items()]
    return {"x-kubernetes-validations": entries} if entries else {}


if __name__ == "__main__":
    sys.stdout.write(text())

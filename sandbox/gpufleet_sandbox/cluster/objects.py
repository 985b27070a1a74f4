"""Reading and building Kubernetes objects as plain dictionaries."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from gpufleet.kube.api import DAEMON_SET, DEPLOYMENT, Kind, Object

GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


def dig(value: Any, *path: str) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def name_of(found: Object) -> str:
    return str(found["metadata"]["name"])


def namespace_of(found: Object) -> str:
    return str(found["metadata"].get("namespace", ""))


def labels_of(found: Object) -> dict[str, str]:
    return found["metadata"].get("labels") or {}


def is_deleting(found: Object) -> bool:
    return "deletionTimestamp" in found["metadata"]


def is_finished(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_ready(found: Object) -> bool:
    return any((c["type"], c["status"]) == ("Ready", "True") for c in dig(found, "status", "conditions") or ())


def owner_of(found: Object) -> Object:
    return next(iter(found["metadata"].get("ownerReferences") or ()), {})


def demands(container: Object) -> dict[str, str]:
    return {**(dig(container, "resources", "limits") or {}), **(dig(container, "resources", "requests") or {})}


def devices_of(pod: Object, prefix: str = "nvidia.com/") -> int:
    asked = (item for container in pod["spec"]["containers"] for item in demands(container).items())
    return sum(int(count) for resource, count in asked if resource.startswith(prefix))


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    """For a label selector, or one term of a node affinity."""

    def holds(rule: Object) -> bool:
        found = labels.get(rule["key"]) in rule["values"] if rule["operator"].endswith("In") else rule["key"] in labels
        return found == (rule["operator"] in ("In", "Exists"))

    wanted = selector.get("matchLabels") or {}
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions") or ()))


def tolerates(tolerations: Sequence[Object], taint: Object) -> bool:
    return any(
        given.get("effect") in (None, "", taint["effect"])
        and given.get("key") in (None, "", taint["key"])
        and (given.get("operator") == "Exists" or given.get("value", "") == taint.get("value", ""))
        for given in tolerations
    )


def is_rolled_out(daemons: Object) -> bool:
    """As NVIDIA's operators judge it: a DaemonSet that wants no pod is ready."""
    status = daemons.get("status", {})
    seen = status.get("observedGeneration") == daemons["metadata"]["generation"]
    return bool(seen and status["numberReady"] == status["desiredNumberScheduled"])


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def condition(type_: str, holds: bool, reason: str = "", message: str = "") -> Object:
    return {"type": type_, "status": str(holds), "reason": reason or type_, "message": message}


def make(kind: Kind, name: str, namespace: str = "", labels: Mapping[str, str] | None = None, **fields: Any) -> Object:
    metadata = {"name": name, "labels": dict(labels or {}), **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, **fields}


def container(name: str, image: str, *command: str, **env: str) -> Object:
    variables = [{"name": key, "value": value} for key, value in env.items()]
    return {"name": name, "image": image, "command": list(command) or None, "env": variables}


def daemon_set(name: str, namespace: str, labels: Mapping[str, str] | None = None, **pod: Any) -> Object:
    """Its containers are privileged, so Pod Security judges them as it does the real ones."""
    pod["containers"] = [{**each, "securityContext": {"privileged": True}} for each in pod["containers"]]
    return _workload(DAEMON_SET, name, namespace, {"app": name, **(labels or {})}, pod)


def deployment(name: str, namespace: str, image: str, *command: str) -> Object:
    return _workload(DEPLOYMENT, name, namespace, {"app": name}, {"containers": [container(name, image, *command)]})


def config_volume(config_map: str) -> Object:
    return {"name": "config", "configMap": {"name": config_map}}


def _workload(kind: Kind, name: str, namespace: str, labels: dict[str, str], pod: Object) -> Object:
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": labels["app"]}}, "template": template}
    return make(kind, name, namespace, labels, spec=spec)

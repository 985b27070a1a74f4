"""Cordons nodes and evicts their pods, as `kubectl drain` does. Disruption budgets are honoured."""

from collections.abc import Sequence
from contextlib import suppress

from gpufleet.kube.api import NODE, POD, KubeApi, Object
from gpufleet.kube.errors import KubeError

_MIRROR = "kubernetes.io/config.mirror"


def is_ready(node: Object) -> bool:
    conditions = node.get("status", {}).get("conditions") or ()
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def is_cordoned(node: Object) -> bool:
    return bool(node["spec"].get("unschedulable"))


def work_on(api: KubeApi, node: Object) -> list[Object]:
    """The pods that a drain must wait for."""
    pods = api.list(POD, fields={"spec.nodeName": node["metadata"]["name"]})
    # A kubelet that is not there never confirms that a pod has ended.
    return [pod for pod in pods if _is_work(pod) and (is_ready(node) or not pod["metadata"].get("deletionTimestamp"))]


def _is_work(pod: Object) -> bool:
    metadata = pod["metadata"]
    return not (
        pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
        or _MIRROR in (metadata.get("annotations") or {})
        or any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences") or ())
    )


def drain_once(api: KubeApi, name: str) -> list[str]:
    """One round. Returns a line for each pod that is still there; call it until there is none."""
    node = api.get(NODE, name)
    if node is None:
        return []
    if not is_cordoned(node):
        api.patch(NODE, name, {"spec": {"unschedulable": True}})
    return [
        f"{name}: {pod['metadata']['namespace']}/{pod['metadata']['name']} {_evict(api, pod['metadata'])}"
        for pod in work_on(api, node)
    ]


def _evict(api: KubeApi, pod: Object) -> str:
    if not pod.get("deletionTimestamp"):
        named = {"name": pod["name"], "namespace": pod["namespace"]}
        try:
            api.create(POD, {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": named}, "eviction")
        except KubeError as refusal:
            if refusal.status == 429:
                return "is held by a disruption budget"
            if refusal.status != 404:
                raise
    return "is ending"


def uncordon(api: KubeApi, names: Sequence[str]) -> None:
    """For a drain that has failed, so a second failure must not hide the first."""
    for name in names:
        with suppress(KubeError):
            api.patch(NODE, name, {"spec": {"unschedulable": None}})

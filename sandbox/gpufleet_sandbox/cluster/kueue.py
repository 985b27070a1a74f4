"""Kueue: whether each queue is active, and which Jobs its quotas admit. Nothing is preempted."""

import base64
import json
import re
from decimal import Decimal

from gpufleet.kube.api import JOB, NAMESPACE, Object
from gpufleet_sandbox.cluster.kinds import CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE
from gpufleet_sandbox.cluster.objects import (
    condition,
    demands,
    dig,
    is_deleting,
    labels_of,
    name_of,
    namespace_of,
    selects,
    tolerates,
)
from gpufleet_sandbox.cluster.state import State

_QUEUE = "kueue.x-k8s.io/queue-name"
_IN_USE = "kueue.x-k8s.io/resource-in-use"
_ADMISSION = "gpufleet/simulated-admission"  # stands for the Workload object: each `<ClusterQueue>/<flavor>`
_UNITS = {"m": Decimal("0.001"), "": Decimal(1)} | {
    unit + binary: Decimal(1024 if binary else 1000) ** power
    for power, pair in enumerate(("kK", "MM", "GG", "TT", "PP", "EE"), start=1)
    for unit, binary in zip(pair, ("", "i"), strict=True)
}


def review(request: Object) -> Object:
    """The webhook's answer: a Job that names a queue starts suspended."""
    answer = {"uid": request["uid"], "allowed": True}
    if request["kind"]["kind"] == JOB.kind and _QUEUE in labels_of(request["object"]):
        change = json.dumps([{"op": "add", "path": "/spec/suspend", "value": True}])
        answer |= {"patchType": "JSONPatch", "patch": base64.b64encode(change.encode()).decode()}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}


def operate(state: State) -> None:
    if not state.running("kueue"):
        return
    store = state.store
    queues = store.all(CLUSTER_QUEUE)
    active = {}
    for queue in queues:
        missing = [name for name in _quotas(queue) if not store.get(FLAVOR, name)]
        verdict = condition("Active", True, "Ready", "Can admit new workloads")
        if missing:
            verdict = condition("Active", False, "FlavorNotFound", f"references missing ResourceFlavor(s): {missing}")
        else:
            active[name_of(queue)] = queue
        store.finalize(CLUSTER_QUEUE, queue, _IN_USE, hold=not is_deleting(queue))
        store.report(CLUSTER_QUEUE, queue, conditions=[verdict])
    for flavor in store.all(FLAVOR):
        if not (is_deleting(flavor) and any(name_of(flavor) in _quotas(queue) for queue in queues)):
            store.finalize(FLAVOR, flavor, _IN_USE, hold=not is_deleting(flavor))
    for local in store.all(LOCAL_QUEUE):
        up = dig(local, "spec", "clusterQueue") in active
        store.report(
            LOCAL_QUEUE, local, conditions=[condition("Active", up, "Ready" if up else "ClusterQueueIsInactive")]
        )
    for job in sorted(store.all(JOB), key=lambda job: job["metadata"]["creationTimestamp"]):
        if _QUEUE in labels_of(job) and dig(job, "metadata", "annotations", _ADMISSION) is None:
            local_or_none = store.get(LOCAL_QUEUE, labels_of(job)[_QUEUE], namespace_of(job))
            if queue_or_none := active.get(dig(local_or_none, "spec", "clusterQueue")):
                _admit(state, job, queue_or_none)


def _admit(state: State, job: Object, queue: Object) -> None:
    selector = queue["spec"].get("namespaceSelector")
    namespace = state.store.get(NAMESPACE, namespace_of(job))
    if selector is None or namespace is None or not selects(selector, labels_of(namespace)):
        return
    pod, needs = job["spec"]["template"]["spec"], _needs(job)
    labels, tolerations = dict(pod.get("nodeSelector") or {}), list(pod.get("tolerations") or ())
    chosen = []
    for group in queue["spec"].get("resourceGroups") or ():
        share = {resource: needs.pop(resource) for resource in group["coveredResources"] if resource in needs}
        for name in (flavor["name"] for flavor in group["flavors"] if share):
            flavor = dig(state.store.get(FLAVOR, name), "spec") or {}
            wanted, added = flavor.get("nodeLabels") or {}, flavor.get("tolerations") or []
            suits = all(labels.get(key, value) == value for key, value in wanted.items())
            suits = suits and all(tolerates(tolerations + added, taint) for taint in flavor.get("nodeTaints") or ())
            if suits and _fits(state, share, queue, name):
                labels, tolerations, share = labels | wanted, tolerations + added, {}
                chosen.append(f"{name_of(queue)}/{name}")
                break
        needs |= share
    if not needs:
        placed = {"template": {"spec": {"nodeSelector": labels, "tolerations": tolerations}}}
        mark = {"annotations": {_ADMISSION: " ".join(chosen)}}
        state.store.patch(JOB, job, {"metadata": mark, "spec": {**placed, "suspend": False}})


def _fits(state: State, needs: dict[str, Decimal], queue: Object, flavor: str) -> bool:
    cohort = queue["spec"].get("cohortName")
    peers = [each for each in state.store.all(CLUSTER_QUEUE) if cohort and each["spec"].get("cohortName") == cohort]
    for resource, amount in needs.items():
        quota = _quotas(queue)[flavor].get(resource)
        if quota is None:
            return False
        own, lent = _free(state, queue, flavor, resource), Decimal()
        for peer in peers:
            if name_of(peer) != name_of(queue):
                free = _free(state, peer, flavor, resource)
                lent += min(free, _number(_quotas(peer).get(flavor, {}).get(resource, {}).get("lendingLimit", free)))
        if amount > own + min(lent, _number(quota.get("borrowingLimit", lent))):
            return False
    return True


def _free(state: State, queue: Object, flavor: str, resource: str) -> Decimal:
    """Below zero while the queue borrows."""
    admitted = (
        job
        for job in state.store.all(JOB)
        if f"{name_of(queue)}/{flavor}" in (dig(job, "metadata", "annotations", _ADMISSION) or "").split()
        and not any(each["type"] in ("Complete", "Failed") for each in job["status"].get("conditions") or ())
    )
    nominal = _quotas(queue).get(flavor, {}).get(resource, {}).get("nominalQuota", 0)
    return _number(nominal) - sum(_needs(job).get(resource, 0) for job in admitted)


def _needs(job: Object) -> dict[str, Decimal]:
    needs: dict[str, Decimal] = {}
    for container in job["spec"]["template"]["spec"]["containers"]:
        for resource, amount in demands(container).items():
            needs[resource] = needs.get(resource, 0) + _number(amount) * job["spec"]["parallelism"]
    return needs


def _quotas(queue: Object) -> dict[str, dict[str, Object]]:
    """By flavor, then resource."""
    flavors = (flavor for group in dig(queue, "spec", "resourceGroups") or () for flavor in group["flavors"])
    return {flavor["name"]: {each["name"]: each for each in flavor["resources"]} for flavor in flavors}


def _number(quantity: object) -> Decimal:
    digits = re.sub(r"[a-zA-Z]+$", "", str(quantity))
    return Decimal(digits) * _UNITS[str(quantity).removeprefix(digits)]

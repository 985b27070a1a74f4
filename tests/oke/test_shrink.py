"""Shrinking a self-managed pool, against a real Kubernetes API."""

import pytest

from gpufleet.health.waiting import GateFailed
from gpufleet.kube.api import NODE, POD, Kind
from gpufleet.oke import launch
from tests.oke.deploying import H100, Deployment, with_pools

pytestmark = pytest.mark.e2e

BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


def run_pod(simulated, name, node):
    pod = {
        "nodeName": node,
        "hostNetwork": True,
        "containers": [{"name": "work", "image": "busybox", "command": ["sleep", "inf"]}],
    }
    simulated.api.create(POD, {"metadata": {"name": name, "labels": {"app": name}}, "spec": pod})
    simulated.until(lambda: simulated.api.get(POD, name)["status"]["phase"] == "Running")


def test_a_shrink_takes_the_nodes_least_missed_and_drains_them_first(cluster, monkeypatch):
    simulated = cluster(with_pools(train={**H100, "size": 4}))
    oke, api = Deployment(simulated.rehearsal).up(), simulated.api
    simulated.settle()
    oldest, idle, chosen, newest = (machine.node_name for machine in oke.machines("train"))
    for name, node in {"training": oldest, "guarded": chosen, "more-training": newest}.items():
        run_pod(simulated, name, node)
    api.patch(NODE, chosen, {"spec": {"unschedulable": True}})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    api.create(BUDGET, {"metadata": {"name": "guarded"}, "spec": budget})
    # The sandbox runs no disruption controller, so this is its verdict.
    verdict = {
        "observedGeneration": 1,
        "currentHealthy": 1,
        "desiredHealthy": 1,
        "disruptionsAllowed": 0,
        "expectedPods": 1,
    }
    api.patch(BUDGET, "guarded", {"status": verdict}, subresource="status")

    with monkeypatch.context() as impatient, pytest.raises(GateFailed, match="default/guarded is held by a disruption"):
        impatient.setattr(launch, "DRAIN_MINUTES", 0)
        oke.up(with_pools(train=H100))
    assert len(oke.machines("train")) == 4
    assert [node["metadata"]["name"] for node in simulated.nodes("train") if node["spec"].get("unschedulable")] == [
        chosen
    ]

    api.delete(BUDGET, "guarded")
    detach, seen = oke.oci.groups.detach, []

    def watched(pool, request):
        node = api.get(NODE, oke.oci.compute.address(request["instanceId"]))
        seen.append((node["metadata"]["name"], node["spec"].get("unschedulable"), api.get(POD, "guarded")))
        detach(pool, request)

    monkeypatch.setattr(oke.oci.groups, "detach", watched)
    oke.up()
    assert seen == [(chosen, True, None), (idle, True, None)]
    assert [machine.node_name for machine in oke.machines("train")] == [oldest, newest]
    assert all(api.get(POD, name)["status"]["phase"] == "Running" for name in ("training", "more-training"))
    assert oke.findings() == [] and oke.up().steps == []

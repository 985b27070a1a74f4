"""The fixture `cluster`: the simulated cluster as a stack would leave it, without the Pulumi engine."""

import copy
import itertools
import json
import time
from graphlib import TopologicalSorter

import pytest

from gpufleet.kube.api import DAEMON_SET, DEPLOYMENT, NODE, POD, KubeApi
from gpufleet.kube.cluster import Locator
from gpufleet.pools import plan_pools
from gpufleet.processes.child import capture
from gpufleet_sandbox.cluster.objects import dig, is_deleting, is_ready, labels_of, owner_of, selects, tolerates
from gpufleet_sandbox.cluster.simulator import ClusterSimulator
from gpufleet_sandbox.machines import Machine
from tests.support.planning import plan
from tests.support.rehearsal import example, rehearsals

PATIENCE = 180
_NUMBERS = itertools.count(1)


class SimulatedCluster:
    def __init__(self, rehearsal, fleet):
        self.rehearsal = rehearsal
        self.context = rehearsal.context
        self.fleet = fleet
        self.api = KubeApi(Locator())
        self.simulator = self.context.simulator(ClusterSimulator)

    def configure(self, fleet):
        """For the next `install`."""
        self.fleet = fleet
        self.rehearsal.configure(fleet)

    def launch(self, key=None, count=None, **traits):
        """A pool's machines, or every pool's, as a cloud that did all it was asked would build them."""
        spec, launched = self.context.spec, []
        for pool in (pool for pool in plan_pools(spec) if key in (None, pool.key)):
            cloud = "aws" if spec.target == "rosa" else "oci"
            on_fabric = pool.spec.network in ("cluster-network", "compute-cluster")
            own_labels = {"oci.oraclecloud.com/disable-gpu-device-plugin": "true"} if cloud == "oci" else {}
            for _ in range(pool.spec.size.min if count is None else count):
                name = f"{pool.key.lower()}-{next(_NUMBERS)}"
                usual = {
                    "os": "rhcos" if cloud == "aws" else pool.spec.os or "ubuntu-22.04",
                    "labels": own_labels | pool.labels,
                    "taints": [{"key": t.key, "value": t.value or "", "effect": t.effect} for t in pool.taints],
                    "fabric": pool.key if on_fabric else None,
                    "rdma_ready": on_fabric,
                }
                launched.append(Machine(name, cloud, pool.machine.name, name, f"{cloud}:///{name}", **usual | traits))
                self.context.machines.launch(launched[-1])
        return launched

    def install(self, skip=(), edit=None, resources=None):
        """Applies the offline plan's Kubernetes resources in order, and settles.

        It leaves out each whose type, name or chart contains a word of `skip`. `edit(type, inputs)` may change inputs.
        """
        resources = resources or plan(self.fleet, stack=self.rehearsal.stack)
        by_urn = {resource.urn: resource for resource in resources}
        for urn in TopologicalSorter({each.urn: each.dependencies for each in resources}).static_order():
            resource = by_urn.get(urn)
            if not resource or not resource.type.startswith("kubernetes:"):
                continue
            if any(word in f"{resource.type} {resource.name} {resource.get('chart')}" for word in skip):
                continue
            inputs = copy.deepcopy(dict(resource.inputs))
            if edit:
                edit(resource.type, inputs)
            if resource.type.endswith(":Release"):
                self.helm(inputs["name"], inputs["chart"], inputs["namespace"], inputs.get("values"), inputs["version"])
            else:
                self.apply(inputs)
        self.settle()

    def helm(self, name, chart, namespace, values=None, version="*"):
        """Installs or upgrades a stand-in chart, and waits for the cluster in place of Helm, which polls slowly."""
        repository = self.simulator.environment()["GPUFLEET_CHART_MIRROR"]
        flags = [f"--repo={repository}", f"--version={version}", f"--namespace={namespace}", "--create-namespace"]
        argv = ["helm", "upgrade", "--install", name, chart, *flags, "--values=-", "--qps=500"]
        done = capture(argv, text=json.dumps(values or {}))
        assert done.returncode == 0, done.stderr
        self.settle()

    def apply(self, body):
        """Waits for the object's kind, since OLM brings its CRDs a little after Helm returns."""
        argv = ["kubectl", "apply", "--server-side", "--force-conflicts", "--filename=-"]
        deadline = time.monotonic() + 30
        while (done := capture(argv, text=json.dumps(body))).returncode and "no matches for kind" in done.stderr:
            assert time.monotonic() < deadline, done.stderr
            time.sleep(0.2)
        assert done.returncode == 0, done.stderr

    def until(self, condition):
        """Returns the condition's first true value."""
        deadline, pause = time.monotonic() + PATIENCE, 0.03
        while not (value := condition()):
            assert not self.context.crashes, "\n".join(self.context.crashes)
            assert time.monotonic() < deadline, f"The cluster never got there. Its pods: {self._waiting()}"
            time.sleep(pause := min(pause * 1.3, 0.5))
        return value

    def settle(self):
        """Waits until no simulated controller, nor the real ones of DaemonSets and Deployments, has work left."""
        self.until(
            lambda: self.simulator.is_idle() and self._converged() and self.simulator.is_idle() and self._converged()
        )

    def nodes(self, key=None):
        return self.api.list(NODE, labels={"gpufleet/pool": key})

    def gpus(self, key=None, resource="nvidia.com/gpu"):
        return sum(int(node["status"]["allocatable"].get(resource, 0)) for node in self.nodes(key))

    def _converged(self):
        nodes, pods = self.api.list(NODE), self.api.list(POD)
        if not all(map(_has_been_seen, pods)):
            return False
        for daemons in self.api.list(DAEMON_SET):
            own = [pod for pod in pods if owner_of(pod).get("uid") == daemons["metadata"]["uid"]]
            wanted = [node for node in nodes if _fits(daemons["spec"]["template"]["spec"], node)]
            status = daemons["status"]
            if not _observed(daemons) or len(own) < len(wanted) or status["desiredNumberScheduled"] != len(wanted):
                return False
            if len(own) == len(wanted) and status["numberReady"] != sum(map(is_ready, own)):
                return False
        for deployment in self.api.list(DEPLOYMENT):
            home = [pod for pod in pods if pod["metadata"]["namespace"] == deployment["metadata"]["namespace"]]
            own = [pod for pod in home if selects(deployment["spec"]["selector"], labels_of(pod))]
            counts = (deployment["spec"]["replicas"], deployment["status"].get("availableReplicas", 0))
            if not _observed(deployment) or counts != (len(own), sum(map(is_ready, own))):
                return False
        return True

    def _waiting(self):
        return {pod["metadata"]["name"]: pod["status"] for pod in self.api.list(POD) if not is_ready(pod)}


def _observed(workload):
    return workload["status"].get("observedGeneration") == workload["metadata"]["generation"]


def _has_been_seen(pod):
    unplaced = any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))
    started = "containerStatuses" in pod["status"] or pod["status"]["phase"] == "Failed"
    return started if "nodeName" in pod["spec"] else unplaced and not is_deleting(pod)


def _fits(pod, node):
    required = dig(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    terms = [{"matchLabels": pod.get("nodeSelector")}, *(dig(required, "nodeSelectorTerms") or ())]
    blocking = [taint for taint in node["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    tolerated = all(tolerates(pod.get("tolerations", ()), taint) for taint in blocking)
    return tolerated and all(selects(term, labels_of(node)) for term in terms)


def clusters(sandbox):
    """The body of `cluster`, for a fixture of wider scope: `yield from clusters(sandbox)`."""
    for rehearse in rehearsals(sandbox):

        def start(fleet, world=None, rehearse=rehearse):
            """`fleet` is a mapping or an example's name. Starting another cluster ends this one."""
            fleet = example(fleet) if isinstance(fleet, str) else fleet
            return SimulatedCluster(rehearse(fleet, world), fleet)

        yield start


@pytest.fixture
def cluster(sandbox):
    yield from clusters(sandbox)

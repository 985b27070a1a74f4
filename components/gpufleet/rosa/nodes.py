"""A pool as the cluster's own API shows it."""

import shlex
from collections.abc import Collection, Mapping

from gpufleet.kube.api import NODE, Kind, KubeApi, Object
from gpufleet.rosa.facts import NODE_POOL_LABEL
from gpufleet.rosa.settings import NodeTaint, PoolSettings

MACHINE = Kind("machine.openshift.io/v1beta1", "Machine", "machines")
MACHINE_NAMESPACE = "openshift-machine-api"
MACHINE_SET_LABEL = "machine.openshift.io/cluster-api-machineset"


def hcp_nodes(nodes: list[Object], node_pool: Collection[str]) -> list[Object]:
    return [node for node in nodes if node["metadata"].get("labels", {}).get(NODE_POOL_LABEL) in node_pool]


def relabel(api: KubeApi, node_pool: Collection[str], labels: Mapping[str, str | None]) -> None:
    """None removes a label."""
    for node in hcp_nodes(api.list(NODE), node_pool):
        carried = node["metadata"]["labels"]
        if changes := {key: value for key, value in labels.items() if carried.get(key) != value}:
            api.patch(NODE, node["metadata"]["name"], {"metadata": {"labels": changes}})


def catch_up_commands(node: Object, pool: PoolSettings) -> list[str]:
    """What would give the node its pool's labels and taints."""
    name = node["metadata"]["name"]
    labels = sorted(f"{key}={value}" for key, value in pool.labels.items() - node["metadata"]["labels"].items())
    taints = sorted(map(str, set(pool.taints) - set(map(NodeTaint.read, node.get("spec", {}).get("taints") or ()))))
    commands = ((["oc", "label"], labels), (["oc", "adm", "taint"], taints))
    return [shlex.join([*verb, "node", name, "--overwrite", *missing]) for verb, missing in commands if missing]


def launch_errors(machines: list[Object], machine_sets: Collection[str]) -> list[str]:
    """EC2's own words, which on a classic cluster only its Machines keep."""
    said = []
    for machine in machines:
        status = machine.get("status") or {}
        if machine["metadata"].get("labels", {}).get(MACHINE_SET_LABEL) in machine_sets and not status.get("nodeRef"):
            conditions = (status.get("providerStatus") or {}).get("conditions") or ()
            said += [status.get("errorMessage"), *(c.get("message") for c in conditions if c.get("status") == "False")]
    return list(dict.fromkeys(filter(None, said)))

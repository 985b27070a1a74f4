"""Why the GPUs don't work. It only reads."""

from collections.abc import Mapping, Sequence

from gpufleet.findings import Finding, errors, unchecked
from gpufleet.health.cause import Cause
from gpufleet.health.cloud import CloudPool
from gpufleet.health.diagnosis import node_causes, with_cloud
from gpufleet.health.nodes import advertises, is_of_type, selected
from gpufleet.health.objects import holds, name_of
from gpufleet.health.snapshot import Snapshot
from gpufleet.health.unmanaged import unmanaged_pools
from gpufleet.health.usage import usage_findings
from gpufleet.health.wanted import WantedPool
from gpufleet.kube.api import KubeApi, KubeError, Object
from gpufleet.kube.login import explain_failure


def examine_pools(
    api: KubeApi, namespace: str, pools: Sequence[WantedPool], clouds: Mapping[str, CloudPool]
) -> list[Finding]:
    """A stack's pools. `clouds` lacks those of which the cloud said nothing."""
    view = Snapshot(api, namespace)
    try:
        members = [(pool, selected(pool, view.nodes)) for pool in pools]
    except KubeError as failure:
        return [*cloud_findings(list(clouds.values())), explain_failure(failure, api.server)]
    return [finding for pool, nodes in members for finding in _examine(pool, nodes, clouds.get(pool.key), view)]


def examine_cluster(api: KubeApi) -> list[Finding]:
    """Every GPU node of a cluster, whoever built it."""
    view = Snapshot(api)
    try:
        members = unmanaged_pools(view.nodes)
    except KubeError as failure:
        return [explain_failure(failure, api.server)]
    if not members:
        message = f"None of the {len(view.nodes)} nodes shows a sign of an NVIDIA GPU, so there was nothing to examine."
        fix = "If there should be one, look at its pool in the cloud: only a stack tells the doctor where that is."
        return [unchecked("no-gpu-nodes", "", message, fix)]
    return [finding for pool, nodes in members for finding in _examine(pool, nodes, None, view)]


def cloud_findings(clouds: Sequence[CloudPool]) -> list[Finding]:
    return [finding for cloud in clouds for finding in cloud.causes]


def _examine(pool: WantedPool, nodes: Sequence[Object], cloud: CloudPool | None, view: Snapshot) -> list[Finding]:
    causes: list[Cause] = []
    try:
        causes += node_causes(pool, nodes, cloud, view)
        broken = {name for cause in causes if cause.finding.severity == "error" for name in cause.nodes}
        working = [node for node in nodes if name_of(node) not in broken and _works(node, pool)]
        if working and len(working) >= pool.needed:
            causes += map(Cause, usage_findings(pool, working, view))
    except KubeError as failure:
        message = f"The rest of the chain could not be read: {failure}"
        fix = "Use a login that may list pods, Jobs, DaemonSets, Deployments and ClusterPolicies in every namespace."
        causes.append(Cause(unchecked("cluster-access", pool.path, message, fix)))
    findings = [cause.finding for cause in with_cloud(cloud, causes)]
    if not nodes and not errors(findings):
        message = "The pool has no nodes, so there is nothing to examine."
        findings.append(unchecked("empty-pool", pool.path, message, "Ask again when it has one."))
    return findings


def _works(node: Object, pool: WantedPool) -> bool:
    return holds(node, "Ready") and is_of_type(node, pool) and advertises(node, pool)

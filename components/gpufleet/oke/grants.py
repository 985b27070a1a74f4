"""The IAM statements that nodes and the autoscaler need."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpufleet.spec.oke import is_managed
from gpufleet.spec.pool import PoolSpec

_NETWORK_ACCESS = ("use subnets", "read virtual-network-family", "use vnics", "inspect compartments")


@dataclass(frozen=True)
class Compartments:
    pools: str
    cluster: str
    network: str


@dataclass(frozen=True)
class Grant:
    """A policy speaks only of its own compartment and those below, so each compartment gets its own."""

    compartment: str
    statements: tuple[str, ...]  # `{cluster}` stands for the cluster's OCID, which may not be known yet

    def for_cluster(self, cluster_id: str) -> list[str]:
        return [statement.replace("{cluster}", cluster_id) for statement in self.statements]


def plan_grants(pools: Iterable[PoolSpec], where: Compartments, group: str, vcn_native: bool) -> dict[str, Grant]:
    """By purpose. `group` is the name of the dynamic group that holds the self-managed nodes."""
    pools = list(pools)
    grants = {}
    if not all(map(is_managed, pools)):
        joining = "target.cluster.id = '{cluster}'"
        grants["join"] = _grant(f"dynamic-group {group}", ["{CLUSTER_JOIN}"], where.cluster, joining)
    if any(is_managed(pool) and pool.network == "compute-cluster" for pool in pools):
        launching = "request.principal.type = 'nodepool'"
        grants["compute-cluster"] = _grant("any-user", ["{COMPUTE_CLUSTER_LAUNCH_INSTANCE}"], where.pools, launching)
    if any(pool.size.autoscaled for pool in pools):
        autoscaler = (
            "all {request.principal.type = 'workload', request.principal.namespace = 'kube-system', "
            "request.principal.service_account = 'cluster-autoscaler', request.principal.cluster_id = '{cluster}'}"
        )
        scaling = ["manage cluster-node-pools", "manage instance-family", *_NETWORK_ACCESS]
        grants["autoscaler"] = _grant("any-user", scaling, where.pools, autoscaler)
        if where.network != where.pools:
            grants["autoscaler-network"] = _grant("any-user", _NETWORK_ACCESS, where.network, autoscaler)
    if vcn_native and pools:
        cluster = "all {request.principal.type = 'cluster', request.principal.id = '{cluster}'}"
        wiring = ["manage instances", "use private-ips", "use network-security-groups"]
        if where.pools != where.cluster:
            grants["pod-addresses"] = _grant("any-user", wiring, where.pools, cluster)
        if where.network not in (where.cluster, where.pools):
            grants["pod-addresses-network"] = _grant("any-user", wiring[1:], where.network, cluster)
    return grants


def _grant(subject: str, rights: Iterable[str], compartment: str, condition: str) -> Grant:
    scope = scope_of(compartment)
    return Grant(compartment, tuple(f"Allow {subject} to {right} in {scope} where {condition}" for right in rights))


def scope_of(compartment: str) -> str:
    return "tenancy" if compartment.startswith("ocid1.tenancy.") else f"compartment id {compartment}"


def matching_rule(compartment: str) -> str:
    return f"ALL {{instance.compartment.id = '{compartment}'}}"

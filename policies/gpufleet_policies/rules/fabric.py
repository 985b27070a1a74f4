"""Machines that are placed on an RDMA fabric and could not use it."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpufleet_policies.resources import UNKNOWN, Resource, dig
from gpufleet_policies.rule import Fault, Outcomes, Program, rule
from gpufleet_policies.rules.oke import agent_plugin
from gpufleet_policies.unknowns import CannotTell, flag
from gpufleet_policies.views.launches import OCI_NODE_POOL, OCI_TEMPLATE, Launch, is_gpu_type
from gpufleet_policies.views.pools import CLUSTER_NETWORK, INSTANCE_POOL

_RDMA_PLUGINS = ("Compute HPC RDMA Authentication", "Compute HPC RDMA Auto-Configuration")


@dataclass(frozen=True)
class Member:
    """Machines on a fabric. `launch` is None when their instance configuration is not in the program."""

    resource: Resource
    launch: Launch | None
    route: str  # or UNKNOWN's text, where an unknown input hides whether there is a fabric

    def described(self) -> Launch:
        if self.launch is None:
            raise CannotTell("Its instance configuration is not part of this program.", "Check that one by hand.")
        return self.launch

    def fault(self, message: str) -> Fault:
        if self.route == str(UNKNOWN):
            raise CannotTell("Whether these machines join an RDMA fabric is not known at preview.")
        return Fault(message, "network")


def fabric_route(launch: Launch, program: Program) -> str | None:
    if launch.on_ec2:
        interfaces = launch.get("networkInterfaces") or []
        kinds = [UNKNOWN] if interfaces is UNKNOWN else [dig(interface, "interfaceType") for interface in interfaces]
        return "efa" if "efa" in kinds or "efa-only" in kinds else str(UNKNOWN) if UNKNOWN in kinds else None
    groups = program.graph.users(launch.resource, CLUSTER_NETWORK, INSTANCE_POOL)
    if route := next(filter(None, map(_group_route, groups)), None):
        return route
    if UNKNOWN in (launch.details, launch.get("nodeConfigDetails")):
        return str(UNKNOWN)
    joined = launch.get("computeClusterId") or launch.get("nodeConfigDetails", "computeClusterId")
    return "compute-cluster" if joined else None


def _group_route(group: Resource) -> str | None:
    if group.type == CLUSTER_NETWORK:
        return "cluster-network"
    if group.get("placementConfigurations", 0) is UNKNOWN:
        return str(UNKNOWN)
    return "compute-cluster" if group.get("placementConfigurations", 0, "computeClusterId") else None


def _members(program: Program) -> Iterator[Member]:
    for launch in program.launches:
        if route := fabric_route(launch, program):
            yield Member(launch.resource, launch, route)
    for group in program.graph.of_type(CLUSTER_NETWORK, INSTANCE_POOL):
        if (route := _group_route(group)) and not program.graph.sources(group, OCI_TEMPLATE):
            yield Member(group, None, route)


@rule(
    "rdma-plugins",
    _members,
    f"Set the agent plugins `{_RDMA_PLUGINS[0]}` and `{_RDMA_PLUGINS[1]}` to `ENABLED`, and leave the agent on.",
)
def rdma_plugins(member: Member, program: Program) -> Outcomes:
    """Machines on a cluster network or a compute cluster run OCI's two RDMA plugins.

    One gives the ports their addresses, and the other keeps them authenticated. Without them the machines look healthy
    and the fabric is dead. OKE turns both on for a managed pool.
    """
    launch = member.described()
    if not launch.on_oci or launch.resource.type == OCI_NODE_POOL:
        return
    for switch in ("areAllPluginsDisabled", "isManagementDisabled"):
        if flag(launch.get("agentConfig", switch), f"`{switch}`"):
            yield member.fault(f"`agentConfig.{switch}` is true, on machines whose RDMA ports need the agent.")
    if off := [f"`{name}`" for name in _RDMA_PLUGINS if agent_plugin(launch, name) != "ENABLED"]:
        yield member.fault(f"These machines are on a {member.route.replace('-', ' ')} without {' or '.join(off)}.")


@rule(
    "rdma-shape", _members, "Choose a type that has this fabric (`gpufleet catalog --fabric`), or a standard network."
)
def rdma_shape(member: Member, program: Program) -> Outcomes:
    """A cluster network, a compute cluster or EFA is used with a type that has it.

    OCI accepts the request for a cluster network and ends it later, without naming the cause.
    """
    launch = member.described()
    if launch.machine is not None:
        routes = ("efa",) if launch.machine.fabric == "efa" else launch.machine.networks
        if member.route not in routes and not (routes and member.route == str(UNKNOWN)):
            offered = f"only {' and '.join(routes)}" if routes else "no RDMA network"
            yield member.fault(f"{launch.machine.name} cannot use `{member.route}`: it offers {offered}.")
    elif str(launch.type).startswith("VM."):
        yield member.fault(f"{launch.type} is a virtual machine, and those have no RDMA ports.")
    elif is_gpu_type(launch.type):
        raise CannotTell(f"The catalog does not say whether {launch.type} has RDMA.", "Upgrade gpufleet.")


RULES = (rdma_plugins, rdma_shape)

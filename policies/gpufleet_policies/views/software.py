"""What a program installs on a cluster: Helm releases and the operators' own objects."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gpufleet_policies.resources import UNKNOWN, Resource
from gpufleet_policies.unknowns import entries, flag, known
from gpufleet_policies.views.graph import FLEET, OPERATORS, Graph, is_within

HELM_TYPES = ("kubernetes:helm.sh/v3:Release", "kubernetes:helm.sh/v4:Chart")
CLUSTER_POLICY = "kubernetes:nvidia.com/v1:ClusterPolicy"
NVIDIA_DRIVER = "kubernetes:nvidia.com/v1alpha1:NVIDIADriver"
OPENSHIFT_NFD = "kubernetes:nfd.openshift.io/v1:NodeFeatureDiscovery"
NIC_POLICY = "kubernetes:mellanox.com/v1alpha1:NicClusterPolicy"
_COMPONENTS = {
    "gpufleet:index:GpuScheduler": "scheduler",
    "gpufleet:index:HeadNode": "hosts.head",
    "gpufleet:index:HostServices": "hosts",
}
_PARTS = {
    **dict.fromkeys(("node-feature-discovery", OPENSHIFT_NFD), "operators.nfd"),
    **dict.fromkeys(("gpu-operator", CLUSTER_POLICY), "operators.gpu"),
    **dict.fromkeys(("network-operator", NIC_POLICY), "operators.network"),
}
_GPU_ONLY = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]


@dataclass(frozen=True)
class Release:
    resource: Resource

    @property
    def chart(self) -> str:
        """The chart's own name, whether the release gives a name, a URL, an archive or a folder."""
        last = str(known(self.resource.get("chart"), "a release's chart")).rstrip("/").rpartition("/")[2]
        return re.sub(r"(-v?[0-9][^/]*)?\.tgz$|[:@].*$", "", last)

    def value(self, *path: str) -> Any:
        """A value that is not inline may be in a values file, which a policy cannot read."""
        inline = self.resource.get("values", *path)
        return UNKNOWN if inline is None and self.resource.get("valueYamlFiles") else inline


@dataclass(frozen=True)
class Operator:
    """The GPU operator's settings. Its chart's values and a ClusterPolicy's spec have the same shape."""

    resource: Resource

    def setting(self, *path: str) -> Any:
        is_release = self.resource.type in HELM_TYPES
        return Release(self.resource).value(*path) if is_release else self.resource.get("spec", *path)

    def runs(self, operand: str) -> bool:
        return flag(self.setting(operand, "enabled"), f"`{operand}.enabled`") is not False


@dataclass(frozen=True)
class Daemon:
    """Pods that must run on a GPU node."""

    name: str
    resource: Resource
    setting: str  # where its tolerations are set
    written: Any
    default: list[dict[str, str]]  # which `written` replaces
    always: tuple[dict[str, str], ...] = ()

    def tolerations(self) -> list[Any]:
        written = self.default if self.written is None else entries(self.written, f"`{self.setting}`")
        return [*self.always, *written]


def stack_path(graph: Graph, resource: Resource) -> str:
    """The key of `gpufleet:fleet` that the resource comes from; empty outside a GpuFleet."""
    if not is_within(resource, FLEET):
        return ""
    if pool := graph.pool_component(resource):
        return f"pools.{pool.get('poolKey')}"
    if is_within(resource, OPERATORS):
        known_chart = resource.type in HELM_TYPES and resource.get("chart") is not UNKNOWN
        return _PARTS.get(Release(resource).chart if known_chart else resource.type, "operators")
    return next((key for component, key in _COMPONENTS.items() if is_within(resource, component)), "")


def releases(graph: Graph, *charts: str) -> list[Release]:
    every = map(Release, graph.of_type(*HELM_TYPES))
    return [release for release in every if not charts or release.chart in charts]


def gpu_operators(graph: Graph) -> list[Operator]:
    resources = [release.resource for release in releases(graph, "gpu-operator")] + graph.of_type(CLUSTER_POLICY)
    return list(map(Operator, resources))


def nfd_of(resource: Resource) -> Daemon | None:
    """The NFD worker that a resource installs. Both of NVIDIA's operator charts bring one unless told not to."""
    if resource.type == OPENSHIFT_NFD:
        written = resource.get("spec", "operand", "workerTolerations")
        every_no_schedule = {"operator": "Exists", "effect": "NoSchedule"}
        return Daemon("NFD", resource, "spec.operand.workerTolerations", written, [], (every_no_schedule,))
    release = Release(resource)
    if release.chart == "node-feature-discovery":
        return Daemon("NFD", resource, "worker.tolerations", release.value("worker", "tolerations"), [])
    bundles = release.chart in ("gpu-operator", "network-operator")
    if bundles and flag(release.value("nfd", "enabled"), "`nfd.enabled`") is not False:
        path = ("node-feature-discovery", "worker", "tolerations")
        return Daemon("NFD", resource, ".".join(path), release.value(*path), _GPU_ONLY)
    return None


def nfds(graph: Graph) -> list[Daemon]:
    return [nfd for resource in graph.of_type(*HELM_TYPES, OPENSHIFT_NFD) if (nfd := nfd_of(resource))]


def daemons(graph: Graph, drivers: Iterable[Resource], *, on_fabric: bool) -> Iterator[Daemon]:
    yield from nfds(graph)
    for operator in gpu_operators(graph):
        written = operator.setting("daemonsets", "tolerations")
        yield Daemon("The GPU operator's operands", operator.resource, "daemonsets.tolerations", written, _GPU_ONLY)
    for driver in drivers:
        yield Daemon("The driver", driver, "spec.tolerations", driver.get("spec", "tolerations"), [], tuple(_GPU_ONLY))
    for policy in graph.of_type(NIC_POLICY) if on_fabric else ():
        written = policy.get("spec", "tolerations")
        yield Daemon("The network operator's operands", policy, "spec.tolerations", written, [], tuple(_GPU_ONLY))

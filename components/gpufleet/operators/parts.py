"""Where each piece of software lives in a cluster.

`destroy` finds what to remove by these names, whichever gpufleet installed it, so none of them can change.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gpufleet.kube.api import CLUSTER_POLICY, CONFIG_MAP, NVIDIA_DRIVER, Kind

STACK_LABEL = "gpufleet/stack"  # its value is the stack's digest
TEAM_LABEL = "gpufleet/team"

NODE_FEATURE_DISCOVERY = Kind("nfd.openshift.io/v1", "NodeFeatureDiscovery", "nodefeaturediscoveries")
NIC_POLICY = Kind("mellanox.com/v1alpha1", "NicClusterPolicy", "nicclusterpolicies", namespaced=False)
OPERATOR_GROUP = Kind("operators.coreos.com/v1", "OperatorGroup", "operatorgroups")
PROMETHEUS_RULE = Kind("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules")
RESOURCE_FLAVOR = Kind("kueue.x-k8s.io/v1beta2", "ResourceFlavor", "resourceflavors", namespaced=False)
CLUSTER_QUEUE = Kind("kueue.x-k8s.io/v1beta2", "ClusterQueue", "clusterqueues", namespaced=False)
LOCAL_QUEUE = Kind("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
WORKLOAD = Kind("kueue.x-k8s.io/v1beta2", "Workload", "workloads")


@dataclass(frozen=True)
class Part:
    key: str
    title: str
    path: str  # its block in the stack
    namespace: str
    release: str
    kinds: tuple[Kind, ...] = ()  # of the objects that we add to it, in the order of their removal
    deployments: tuple[str, ...] = ()  # with none, every one in its namespace
    privileged: bool = False  # its pods need the privileged level of Pod Security
    # Where OLM installs it:
    package: str | None = None
    catalog: str | None = None

    @property
    def release_namespace(self) -> str:
        return _OPENSHIFT_GPU_NAMESPACE if self.package else self.namespace

    @property
    def release_id(self) -> str:
        return f"{self.release_namespace}/{self.release}"


_OPENSHIFT_GPU_NAMESPACE = "nvidia-gpu-operator"
_NFD = Part("nfd", "NFD", "operators.nfd", "node-feature-discovery", "node-feature-discovery", privileged=True)
_GPU = Part(
    "gpu",
    "the GPU operator",
    "operators.gpu",
    "gpu-operator",
    "gpu-operator",
    (PROMETHEUS_RULE, NVIDIA_DRIVER),
    ("gpu-operator",),
    privileged=True,
)
_NETWORK = Part(
    "network",
    "the network operator",
    "operators.network",
    "nvidia-network-operator",
    "network-operator",
    (NIC_POLICY,),
    privileged=True,
)
_KUEUE = Part("kueue", "Kueue", "scheduler", "kueue-system", "kueue", deployments=("kueue-controller-manager",))
_RUNAI = Part("runai", "Run:ai", "scheduler", "runai", "runai-cluster", privileged=True)
_PROMETHEUS = Part("prometheus", "Prometheus", "scheduler.prometheus", "monitoring", "prometheus", privileged=True)
_OPENSHIFT = (
    replace(
        _NFD,
        namespace="openshift-nfd",
        release="operatorhub",
        kinds=(NODE_FEATURE_DISCOVERY,),
        deployments=("nfd-controller-manager",),
        package="nfd",
        catalog="redhat-operators",
    ),
    replace(
        _GPU,
        namespace=_OPENSHIFT_GPU_NAMESPACE,
        release="operatorhub",
        kinds=(*_GPU.kinds, CLUSTER_POLICY, CONFIG_MAP),
        package="gpu-operator-certified",
        catalog="certified-operators",
    ),
    _KUEUE,
    _RUNAI,
)
# By platform, in the order of installation. OpenShift sets a namespace's Pod Security level by itself.
PARTS: Mapping[str, Mapping[str, Part]] = {
    "oke": {part.key: part for part in (_NFD, _NETWORK, _GPU, _KUEUE, _PROMETHEUS, _RUNAI)},
    "rosa": {part.key: replace(part, privileged=False) for part in _OPENSHIFT},
}


def crd_name(kind: Kind) -> str:
    return f"{kind.plural}.{kind.api_version.partition('/')[0]}"


def object_name(text: str, longest: int = 63) -> str:
    """A DNS label. Text that must be altered to make one gets a digest, so that no two texts share a name."""
    if len(text) <= longest and re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", text):
        return text
    kept = re.sub(r"[^a-z0-9]+", "-", text.lower())[: longest - 7].strip("-")
    return f"{kept}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"

"""The kinds that only the simulated cluster needs, beside those of `gpufleet.kube.api`."""

from gpufleet.kube.api import Kind

INGRESS_CLASS = Kind("networking.k8s.io/v1", "IngressClass", "ingressclasses", namespaced=False)
OPERATOR_GROUP = Kind("operators.coreos.com/v1", "OperatorGroup", "operatorgroups")
INSTALL_PLAN = Kind("operators.coreos.com/v1alpha1", "InstallPlan", "installplans")
CATALOG_SOURCE = Kind("operators.coreos.com/v1alpha1", "CatalogSource", "catalogsources")
PACKAGE_MANIFEST = Kind("packages.operators.coreos.com/v1", "PackageManifest", "packagemanifests")
FEATURE_DISCOVERY = Kind("nfd.openshift.io/v1", "NodeFeatureDiscovery", "nodefeaturediscoveries")
FEATURE_RULE = Kind("nfd.k8s-sigs.io/v1alpha1", "NodeFeatureRule", "nodefeaturerules", namespaced=False)
NIC_POLICY = Kind("mellanox.com/v1alpha1", "NicClusterPolicy", "nicclusterpolicies", namespaced=False)
FLAVOR = Kind("kueue.x-k8s.io/v1beta2", "ResourceFlavor", "resourceflavors", namespaced=False)
CLUSTER_QUEUE = Kind("kueue.x-k8s.io/v1beta2", "ClusterQueue", "clusterqueues", namespaced=False)
LOCAL_QUEUE = Kind("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
PROMETHEUS = Kind("monitoring.coreos.com/v1", "Prometheus", "prometheuses")
PROMETHEUS_RULE = Kind("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules")
SERVICE_MONITOR = Kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors")


def group_of(kind: Kind) -> str:
    return kind.api_version.rpartition("/")[0]


def crd_name(kind: Kind) -> str:
    return f"{kind.plural}.{group_of(kind)}"

"""What Pulumi resources need to reach a cluster."""

from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes

from gpufleet.kube.cluster import Cluster, Locator


@dataclass(frozen=True)
class ClusterAccess:
    cluster: Cluster
    provider: kubernetes.Provider
    # For a dynamic resource: pass it as the input `locator`, and list that in `additional_secret_outputs`.
    locator: pulumi.Input[dict[str, Any]]


def connect(
    name: str,
    cluster: Cluster,
    locator: Locator,
    kubeconfig: pulumi.Input[str] | None = None,
    opts: pulumi.ResourceOptions | None = None,
) -> ClusterAccess:
    """`kubeconfig` is for a cluster that this same update creates."""
    source = kubeconfig if kubeconfig is not None else locator.kubeconfig
    secret = None if source is None else pulumi.Output.secret(source)
    provider = kubernetes.Provider(
        name,
        cluster_identifier=cluster.id,
        context=locator.context,
        kubeconfig=secret,
        opts=opts,
    )
    inputs: dict[str, Any] = locator.as_inputs()
    if secret is not None:
        inputs["kubeconfig"] = secret
    return ClusterAccess(cluster, provider, inputs)

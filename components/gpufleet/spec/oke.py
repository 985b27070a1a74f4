"""`oke` and `oci`: the OKE cluster, and how to log in to its tenancy."""

from typing import Annotated, Literal

from gpufleet.spec.base import Block
from gpufleet.spec.values import Line, Lines, one_of


class OciLogin(Block):
    profile: Line | None = None
    """A profile of the OCI config file."""
    auth: Annotated[Literal["api-key", "security-token"], one_of("api-key", "security-token")] = "api-key"
    """The kind of login that the profile holds."""


class NewCluster(Block):
    kubernetes_version: Line
    """The control plane's version."""


class OkeSpec(Block):
    region: Line
    """The cluster's region."""
    compartment: Line
    """The OCID of the compartment that gets the pools."""
    cluster: Line | None = None
    """An existing cluster's OCID."""
    worker_subnet: Line | None = None
    """The OCID of the nodes' subnet."""
    worker_nsgs: Lines = ()
    """The OCIDs of the nodes' NSGs."""
    pod_subnet: Line | None = None
    """The OCID of the pods' subnet, on a VCN-native cluster."""
    pod_nsgs: Lines = ()
    """The OCIDs of the pods' NSGs."""
    create: NewCluster | None = None
    """Build a network and a cluster, in place of `cluster` and the subnets."""
    join_policy: Annotated[Literal["create", "existing"], one_of("create", "existing")] = "create"
    """Whether to create the IAM policy that lets self-managed nodes join."""

"""`oke` and `oci`: the OKE cluster, and how to log in to its tenancy."""

import ipaddress
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gpufleet.spec.base import Block, Invalid
from gpufleet.spec.pool import PoolSpec
from gpufleet.spec.values import Line, OneOrMany, Positive, Switch, matching, one_of

KUBERNETES_VERSION = r"v?1\.[0-9]{2}\.[0-9]{1,3}"


def ocid_pattern(*kinds: str) -> str:
    """OCIDs go into IAM statements and lists with commas, so they may hold nothing that those would read."""
    return rf"ocid1\.({'|'.join(kinds)})\.[a-z0-9]+\.[a-z0-9.-]*\.[A-Za-z0-9_-]+"


def ocid(*kinds: str) -> AfterValidator:
    return matching(ocid_pattern(*kinds), f"the OCID of a {kinds[0]}", f"Copy the one that begins `ocid1.{kinds[0]}.`.")


def _cidr(value: str) -> str:
    try:
        return str(ipaddress.IPv4Network(value))
    except ValueError:
        raise Invalid("is not an IPv4 network", "Write its first address and a length, such as 10.0.0.0/16.") from None


Cidr = Annotated[Line, AfterValidator(_cidr)]
Region = Annotated[
    Line,
    AfterValidator(str.lower),
    matching(r"[a-z]+(-[a-z0-9]+)+-[0-9]+", "an OCI region", "Write its full name, such as `us-ashburn-1`."),
]
Compartment = Annotated[Line, ocid("compartment", "tenancy")]
Subnet = Annotated[Line, ocid("subnet")]
Nsgs = Annotated[tuple[Annotated[Line, ocid("networksecuritygroup")], ...], OneOrMany]


class OciLogin(Block):
    profile: Line | None = None
    """A profile of the OCI config file."""
    auth: Annotated[Literal["api-key", "security-token"], one_of("api-key", "security-token")] = "api-key"
    """The kind of login that the profile holds."""


class SystemPool(Block):
    type: Annotated[
        Line, matching(r"VM\.Standard(3|\.E[3-9])\.Flex", "a flexible x86 shape", "Try `VM.Standard.E5.Flex`.")
    ] = "VM.Standard.E5.Flex"
    """A flexible x86 shape."""
    size: Positive = 2
    """The number of nodes."""
    ocpus: Annotated[Positive, Field(le=64)] = 4
    """OCPUs a node, each with 8 GB of memory."""


class NewCluster(Block):
    kubernetes_version: Annotated[
        Line,
        matching(KUBERNETES_VERSION, "a Kubernetes version", "Write all three numbers, such as `1.34.2`."),
        AfterValidator(lambda version: version.removeprefix("v")),
    ]
    """The control plane's version, such as `1.34.2`."""
    name: Annotated[Line, Field(max_length=200)] | None = None
    """The cluster's name. By default, `<project>-<stack>`."""
    cidr: Cidr = "10.0.0.0/16"
    """The VCN's addresses, from a /16 to a /20. Pods get half and nodes an eighth."""
    cni: Annotated[Literal["vcn-native", "flannel"], one_of("vcn-native", "flannel")] = "vcn-native"
    """Pod networking. It cannot change later."""
    public_endpoint: Switch = False
    """Give the Kubernetes API a public address, open to `adminCidrs` alone. It cannot change later."""
    admin_cidrs: Annotated[tuple[Cidr, ...], OneOrMany] = ()
    """Networks outside the VCN that may reach the Kubernetes API."""
    drg: Annotated[Line, ocid("drg")] | None = None
    """A dynamic routing gateway to attach the VCN to, through which `adminCidrs` reach a private API."""
    system_pool: SystemPool = Field(default_factory=SystemPool)
    """The CPU nodes, for CoreDNS and the operators' controllers."""


class OkeSpec(Block):
    region: Region
    """The cluster's region."""
    compartment: Compartment
    """The OCID of the compartment that gets the pools."""
    cluster: Annotated[Line, ocid("cluster")] | None = None
    """An existing cluster's OCID."""
    worker_subnet: Subnet | None = None
    """The OCID of the nodes' subnet."""
    worker_nsgs: Nsgs = ()
    """The OCIDs of the nodes' NSGs."""
    pod_subnet: Subnet | None = None
    """The OCID of the pods' subnet, on a VCN-native cluster."""
    pod_nsgs: Nsgs = ()
    """The OCIDs of the pods' NSGs."""
    create: NewCluster | None = None
    """Build a network and a cluster, in place of `cluster` and the subnets."""
    join_policy: Annotated[Literal["create", "existing"], one_of("create", "existing")] = "create"
    """Whether to create the IAM policies that nodes and the autoscaler need. `existing` writes nothing to IAM."""


def is_managed(pool: PoolSpec) -> bool:
    return pool.network != "cluster-network" if pool.managed is None else pool.managed

"""`hosts`: plain GPU machines outside Kubernetes."""

from typing import Annotated, Literal

from gpufleet.spec.base import Block
from gpufleet.spec.values import one_of


class HostsSpec(Block):
    cloud: Annotated[Literal["aws", "oci", "none"], one_of("aws", "oci", "none")]
    """Where the machines run; `none` is for machines that you already own."""

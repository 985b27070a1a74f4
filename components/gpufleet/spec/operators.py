"""`operators`: the GPU software that runs on the cluster."""

from gpufleet.spec.base import Block
from gpufleet.spec.pool import Driver


class OperatorsSpec(Block):
    driver: Driver | None = None
    """A branch, a version or `preinstalled`. By default, the version set's."""

"""`scheduler` and `teams`: who gets the GPUs."""

from typing import Annotated, Literal

from gpufleet.spec.base import Block
from gpufleet.spec.values import Count, one_of


class SchedulerSpec(Block):
    kind: Annotated[Literal["kueue", "runai"], one_of("kueue", "runai")]
    """Which scheduler to install."""


class TeamSpec(Block):
    gpus: Count
    """The team's quota."""

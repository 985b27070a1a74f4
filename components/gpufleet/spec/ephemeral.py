"""`ephemeral`: the mark that `gpufleet ephemeral` puts on its copy of a stack."""

from typing import Annotated

from gpufleet.spec.base import Block
from gpufleet.spec.values import Duration, Key, Line, matching


class EphemeralSpec(Block):
    id: Key
    """The run's name."""
    ttl: Duration
    """The life that was asked for."""
    expires: Annotated[
        Line, matching(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "a time in UTC", 'Write it as "2026-12-25T18:00:00Z".')
    ]
    """When `gpufleet reap` may destroy the stack."""

"""`rosa` and `aws`: the ROSA cluster, and how to log in to its account."""

from typing import Annotated

from gpufleet.spec.base import Block
from gpufleet.spec.values import Line, matching


class AwsLogin(Block):
    profile: Line | None = None
    """A profile of the AWS config file."""
    role_arn: Line | None = None
    """A role to assume."""
    external_id: Line | None = None
    """The external id that the role asks for."""


class RosaSpec(Block):
    cluster: Annotated[Line, matching(r"[\w-]+", "a cluster's name or id", "Copy one from `rosa list clusters`.")]
    """The cluster's name or id."""

"""What a cloud tells us of a cluster, and how to find its API again."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Cluster:
    platform: Literal["rosa", "oke"]
    id: str  # known at preview and never changing: the Kubernetes provider's `cluster_identifier`
    version: str | None = None  # OpenShift's on ROSA (4.20.3), Kubernetes' on OKE (1.34.2); None when not known
    servers: tuple[str, ...] = ()  # the URLs of its API; none while the cluster is yet to be made
    kubeconfig: str | None = None  # the cloud's own, which holds no credential, for when no context of the user's fits


@dataclass(frozen=True)
class Locator:
    """Enough to reach the API from any process. With no `kubeconfig`, credentials come from the user's own."""

    context: str | None = None
    kubeconfig: str | None = field(default=None, repr=False)
    proxy_url: str | None = field(default=None, repr=False)
    server: str | None = None  # in place of the context's own, such as a tunnel's end
    chosen: bool = False  # the stack named this login, so it wins over the kubeconfig of a cluster that we create

    def as_inputs(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if isinstance(value, str)}

    @classmethod
    def from_inputs(cls, inputs: Mapping[str, Any]) -> Self:
        return cls(inputs.get("context"), inputs.get("kubeconfig"), inputs.get("proxy_url"), inputs.get("server"))

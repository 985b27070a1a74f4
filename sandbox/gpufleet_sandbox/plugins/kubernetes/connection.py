"""The cluster that a provider's settings name."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from gpufleet.kube import config as kubeconfigs
from gpufleet.kube.credential import credential_of
from gpufleet.kube.errors import KubeError
from gpufleet.kube.transport import open_client
from gpufleet_sandbox.plugins.handler import Properties, ProviderError
from gpufleet_sandbox.serving import LOOPBACK


class ApiError(ProviderError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def kubeconfig_text(setting: str | None) -> str:
    """The setting is one path or the content. As in the real provider, a list of paths is neither."""
    source = setting or os.environ.get("KUBECONFIG") or "~/.kube/config"
    path = os.path.expanduser(source)  # noqa: PTH111 (pathlib raises on content that is too long for a path)
    return Path(path).read_text(encoding="utf-8") if os.path.isfile(path) else source  # noqa: PTH113


def require_loopback(url: str, what: str) -> None:
    if urlsplit(url).hostname not in (LOOPBACK, "localhost"):
        raise ProviderError(f"The sandbox reaches only {LOOPBACK}, and {what} is at {urlsplit(url).hostname}.")


@dataclass
class Connection:
    kubeconfig: str
    context: str | None

    @cached_property
    def login(self) -> kubeconfigs.Connection:
        try:
            return kubeconfigs.load_kubeconfig(self.kubeconfig).connection(self.context)
        except KubeError as failure:
            raise ProviderError(f"configured Kubernetes cluster is unreachable: {failure}") from None

    @cached_property
    def _http(self) -> httpx.Client:
        require_loopback(self.login.server, "the cluster")
        return open_client(self.login, credential_of(self.login), 60)

    def call(self, method: str, path: str, **request: Any) -> Properties:
        try:
            response = self._http.request(method, path, **request)
        except (httpx.HTTPError, KubeError, OSError) as failure:
            raise ProviderError(f"configured Kubernetes cluster is unreachable: {failure}") from None
        body = response.json() if "json" in response.headers.get("content-type", "") else {"message": response.text}
        if response.is_error:
            raise ApiError(body.get("message", response.reason_phrase), response.status_code)
        return body

    def get(self, path: str) -> Properties | None:
        try:
            return self.call("GET", path)
        except ApiError as failure:
            if failure.status == 404:
                return None
            raise

    def path(self, api_version: str, kind: str, name: str, namespace: str) -> str | None:
        """None when the cluster does not know the kind."""
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        for served in (self.get(root) or {}).get("resources", []):
            if served["kind"] == kind and "/" not in served["name"]:
                scope = f"/namespaces/{namespace}" if served["namespaced"] else ""
                return f"{root}{scope}/{served['name']}/{name}"
        return None


class Connections:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str | None], Connection] = {}

    def to(self, config: Properties) -> Connection:
        key = (kubeconfig_text(config.get("kubeconfig")), config.get("context"))
        return self._open.setdefault(key, Connection(*key))

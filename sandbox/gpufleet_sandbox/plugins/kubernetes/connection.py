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


def login_of(config: Properties) -> kubeconfigs.Connection:
    """`kubeconfig` is one path or the content; as in the real provider, a list of paths is neither."""
    setting = config.get("kubeconfig") or ""
    path = os.path.expanduser(setting)  # noqa: PTH111 (pathlib raises on content that is too long for a path)
    text = Path(path).read_text(encoding="utf-8") if os.path.isfile(path) else setting  # noqa: PTH113
    try:
        return kubeconfigs.load_kubeconfig(text).connection(config.get("context"))
    except KubeError as failure:
        raise ProviderError(f"configured Kubernetes cluster is unreachable: {failure}") from None


def require_loopback(url: str, what: str) -> None:
    if urlsplit(url).hostname not in (LOOPBACK, "localhost"):
        raise ProviderError(f"The sandbox reaches only {LOOPBACK}, and {what} is at {urlsplit(url).hostname}.")


@dataclass
class Connection:
    login: kubeconfigs.Connection

    @cached_property
    def _http(self) -> httpx.Client:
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
        self._open: dict[str, Connection] = {}

    def to(self, config: Properties) -> Connection:
        login = login_of(config)
        require_loopback(login.server, "the cluster")
        return self._open.setdefault(repr((login.cluster, login.user)), Connection(login))

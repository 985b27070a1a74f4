"""The Kubernetes API as plain dictionaries."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import yaml
from lightkube import ApiError, Client, ConfigError, KubeConfig
from lightkube.generic_resource import GenericGlobalResource, GenericNamespacedResource, create_api_info
from lightkube.types import CascadeType, PatchType

from gpufleet.kube.cluster import Locator

Object = dict[str, Any]


class Kind(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True


NODE = Kind("v1", "Node", "nodes", namespaced=False)
NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)
POD = Kind("v1", "Pod", "pods")
EVENT = Kind("v1", "Event", "events")
SECRET = Kind("v1", "Secret", "secrets")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
JOB = Kind("batch/v1", "Job", "jobs")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", namespaced=False)
CLUSTER_POLICY = Kind("nvidia.com/v1", "ClusterPolicy", "clusterpolicies", namespaced=False)
SUBSCRIPTION = Kind("operators.coreos.com/v1alpha1", "Subscription", "subscriptions")
CSV = Kind("operators.coreos.com/v1alpha1", "ClusterServiceVersion", "clusterserviceversions")


class KubeError(Exception):
    """`status` is the HTTP status, or None when the API was not reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def kubeconfig_paths() -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    return [path for name in listed.split(os.pathsep) if name and (path := Path(name).expanduser()).is_file()]


def load_kubeconfigs(text: str | None = None) -> list[KubeConfig]:
    """The kubeconfig in `text`, or else the user's files. Never a pod's service account, which is another cluster's."""
    sources = [(text, None)] if text else [(path.read_text(encoding="utf-8"), path) for path in kubeconfig_paths()]
    loaded = []
    for content, path in sources:
        try:
            document = yaml.safe_load(content) or {}
            sections = {section: document.get(section) or [] for section in ("clusters", "contexts", "users")}
            loaded.append(KubeConfig.from_dict({**document, **sections}, fname=path))
        except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError):
            # The parser's own message would quote the file, credentials and all.
            raise KubeError(f"{path or 'The secret gpufleet:kubeconfig'} is not a valid kubeconfig.") from None
    return loaded


class KubeApi:
    def __init__(self, locator: Locator, timeout: float = 30) -> None:
        for config in load_kubeconfigs(locator.kubeconfig):
            if (locator.context or config.current_context) in config.contexts:
                with _translated():
                    single = config.get(locator.context)
                    self._client = Client(single, timeout=httpx2.Timeout(timeout), proxy=locator.proxy_url)
                return
        raise KubeError(f"The kubeconfig has no context {locator.context or 'selected'}.")

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None:
        with _translated(ignore_missing=True):
            return dict(self._client.get(_resource(kind), name, namespace=namespace))
        return None

    def list(self, kind: Kind, namespace: str | None = None, labels: Mapping[str, str] | None = None) -> list[Object]:
        """From every namespace unless one is given. Empty when the cluster does not know the kind."""
        scope = (namespace or "*") if kind.namespaced else None
        with _translated(ignore_missing=True):
            found = self._client.list(_resource(kind), namespace=scope, labels=dict(labels or {}), chunk_size=500)
            return [dict(item) for item in found]
        return []

    def create(self, kind: Kind, body: Object) -> Object:
        with _translated():
            return dict(self._client.create(_resource(kind)(body)))

    def patch(self, kind: Kind, name: str, changes: Object, namespace: str | None = None) -> None:
        with _translated():
            self._client.patch(_resource(kind), name, changes, namespace=namespace, patch_type=PatchType.MERGE)

    def delete(self, kind: Kind, name: str, namespace: str | None = None) -> None:
        with _translated(ignore_missing=True):
            self._client.delete(_resource(kind), name, namespace=namespace, cascade=CascadeType.BACKGROUND)

    def log(self, pod: str, namespace: str, container: str | None = None) -> str:
        with _translated():
            return "".join(self._client.log(pod, namespace=namespace, container=container, tail_lines=200))


@cache
def _resource(kind: Kind) -> Any:
    # lightkube's own factory keeps a process-wide registry, which refuses a second class for a core kind.
    group, _, version = kind.api_version.rpartition("/")
    base = GenericNamespacedResource if kind.namespaced else GenericGlobalResource
    return type(kind.kind, (base,), {"_api_info": create_api_info(group, version, kind.kind, kind.plural)})


@contextmanager
def _translated(ignore_missing: bool = False) -> Iterator[None]:
    try:
        yield
    except (ApiError, httpx2.HTTPStatusError) as failure:
        status = failure.response.status_code
        if not (ignore_missing and status == 404):
            raise KubeError(str(failure), status) from None
    except (httpx2.HTTPError, ConfigError, OSError) as failure:
        raise KubeError(str(failure) or type(failure).__name__) from None

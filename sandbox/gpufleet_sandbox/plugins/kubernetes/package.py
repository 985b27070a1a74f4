"""Which handler serves each type, and which settings replace the provider."""

from pathlib import Path

from gpufleet_sandbox.plugins.handler import UNKNOWN, Handler, Package, Properties, ProviderError
from gpufleet_sandbox.plugins.kubernetes.connection import Connections, login_of
from gpufleet_sandbox.plugins.kubernetes.objects import ObjectHandler, PatchHandler, SecretHandler
from gpufleet_sandbox.plugins.kubernetes.releases import ReleaseHandler


class KubernetesPackage(Package):
    def __init__(self, scratch: Path) -> None:
        self._connections = Connections()
        self._releases = ReleaseHandler(self._connections, scratch)

    def handler(self, token: str) -> Handler | None:
        if token == "kubernetes:helm.sh/v3:Release":
            return self._releases
        if token.startswith(("kubernetes:helm.sh/", "kubernetes:yaml", "kubernetes:kustomize")):
            return None
        if token == "kubernetes:core/v1:Secret":
            return SecretHandler(self._connections)
        return (PatchHandler if token.endswith("Patch") else ObjectHandler)(self._connections)

    def config_replacements(self, old: Properties, new: Properties) -> list[str]:
        if old.get("clusterIdentifier") and new.get("clusterIdentifier"):
            return ["clusterIdentifier"] if old["clusterIdentifier"] != new["clusterIdentifier"] else []
        changed = [name for name in ("kubeconfig", "context") if old.get(name) != new.get(name)]
        if UNKNOWN in (new.get("kubeconfig"), new.get("context")):
            return changed
        try:
            clusters = [login_of(config) for config in (old, new)]
        except ProviderError:
            return []
        return changed if clusters[0].cluster != clusters[1].cluster else []

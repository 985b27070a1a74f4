"""Kubernetes objects, by server-side apply."""

import json
import secrets
import time
from collections.abc import Callable, Collection

from gpufleet_sandbox.plugins.handler import UNKNOWN, Handler, Properties, ProviderError, Resource
from gpufleet_sandbox.plugins.kubernetes.connection import ApiError, Connection, Connections
from gpufleet_sandbox.plugins.kubernetes.readiness import annotation, is_ready

_IDENTITY = ("metadata.name", "metadata.namespace")
_IMMUTABLE = {
    "ConfigMap": ("data", "binaryData"),
    "Secret": ("type", "data", "stringData"),
    "Job": ("spec.completions", "spec.parallelism", "spec.selector", "spec.template"),
    "Pod": ("spec.affinity", "spec.containers", "spec.nodeSelector", "spec.restartPolicy", "spec.volumes"),
    "Deployment": ("spec.selector",),
    "DaemonSet": ("spec.selector",),
    "Service": ("spec.clusterIP",),
    "RoleBinding": ("roleRef",),
    "ClusterRoleBinding": ("roleRef",),
    "StatefulSet": ("spec.podManagementPolicy", "spec.selector", "spec.serviceName", "spec.volumeClaimTemplates"),
    "ResourceQuota": ("spec.scopes",),
    "StorageClass": ("parameters", "provisioner"),
}
_MUTABLE_WITH = {"ConfigMap": "enableConfigMapMutable", "Secret": "enableSecretMutable"}
_RETRY_SECONDS = (1, 2, 4, 8, 16)


class ObjectHandler(Handler):
    volatile_outputs = ("status",)

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def check(self, resource: Resource) -> Properties:
        metadata, old = resource.inputs.get("metadata") or {}, resource.old_inputs
        if metadata == UNKNOWN or metadata.get("name"):
            return resource.inputs
        name = old["metadata"]["name"] if annotation(old, "autonamed") else f"{resource.name}-{secrets.token_hex(4)}"
        annotations = {**metadata.get("annotations", {}), "pulumi.com/autonamed": "true"}
        return {**resource.inputs, "metadata": {**metadata, "name": name, "annotations": annotations}}

    def replacements(self, resource: Resource, changed: Collection[str]) -> list[str]:
        kind = resource.inputs["kind"]
        mutable = _is_on(resource, _MUTABLE_WITH.get(kind, "")) and not resource.old_inputs.get("immutable")
        self.replace_on = (*_IDENTITY, *(() if mutable else _IMMUTABLE.get(kind, ())))
        return super().replacements(resource, changed)

    def deletes_first(self, resource: Resource) -> bool:
        """When the new object could not stand beside the old."""
        if resource.inputs["metadata"] == UNKNOWN or annotation(resource.inputs, "autonamed"):
            return False
        old, new = resource.old_inputs["metadata"], resource.inputs["metadata"]
        return all(old.get(key) == new.get(key) for key in ("name", "namespace"))

    def create(self, resource: Resource) -> tuple[str, Properties]:
        # A kind or a namespace that is missing may be on its way.
        for pause in _RETRY_SECONDS:
            try:
                return self._create(resource)
            except ApiError as failure:
                if failure.status != 404 or resource.abandoned.wait(pause):
                    raise
        return self._create(resource)

    def read(self, resource: Resource) -> Properties | None:
        path = self._path(resource)
        live = self._cluster(resource).get(path) if path else None
        return live and _outputs(live)

    def update(self, resource: Resource) -> Properties:
        return self._apply(resource)[1]

    def delete(self, resource: Resource) -> None:
        cluster, path = self._cluster(resource), self._path(resource)
        if not path or not cluster.get(path):
            return
        policy = (annotation(resource.inputs, "deletionPropagationPolicy") or "").capitalize()
        if policy not in ("Background", "Orphan"):
            # The garbage collector learns of a kind within 30 s, and here a kind can be seconds old.
            group = resource.inputs["apiVersion"].rpartition("/")[0]
            policy = "Background" if "." in group else "Foreground"
        cluster.call("DELETE", path, params={"propagationPolicy": policy})
        if annotation(resource.inputs, "skipAwait") != "true":
            _wait(resource, lambda: cluster.get(path) is None, "be deleted")

    def _create(self, resource: Resource) -> tuple[str, Properties]:
        path = self._path(resource)
        if path and not _is_on(resource, "upsertExistingObjects") and self._cluster(resource).get(path):
            raise ProviderError(f"{resource.inputs['kind']} {resource.inputs['metadata']['name']!r} already exists")
        return self._apply(resource)

    def _apply(self, resource: Resource) -> tuple[str, Properties]:
        cluster, path = self._cluster(resource), self._path(resource)
        if path is None:
            raise ApiError(f"no matches for kind {resource.inputs['kind']!r} in {resource.inputs['apiVersion']!r}", 404)
        live = self._send(resource, path, resource.inputs)
        id = "/".join(filter(None, (live["metadata"].get("namespace"), live["metadata"]["name"])))

        def ready() -> bool:
            nonlocal live
            live = cluster.get(path) or live
            return is_ready(resource.inputs, live)

        try:
            _wait(resource, ready, "become ready")
        except ProviderError as failure:
            raise ProviderError(str(failure), id, _outputs(live)) from None
        return id, _outputs(live)

    def _send(self, resource: Resource, path: str, body: Properties) -> Properties:
        force = annotation(body, "patchForce") == "true" or _is_on(resource, "enablePatchForce")
        manager = f"pulumi-kubernetes-{resource.name}"[:128]
        return self._cluster(resource).call(
            "PATCH",
            path,
            content=json.dumps(body),
            headers={"Content-Type": "application/apply-patch+yaml"},
            params={"fieldManager": manager, "fieldValidation": "Strict", "force": force},
        )

    def _cluster(self, resource: Resource) -> Connection:
        return self._connections.to(resource.config)

    def _path(self, resource: Resource) -> str | None:
        """`get` and `import` give only the type and the id."""
        api_version, kind = resource.type.removeprefix("kubernetes:").removeprefix("core/").split(":")
        namespace, _, name = resource.id.rpartition("/")
        metadata = resource.inputs.get("metadata", {})
        namespace = namespace or metadata.get("namespace") or resource.config.get("namespace") or "default"
        return self._cluster(resource).path(
            api_version, kind.removesuffix("Patch"), name or metadata["name"], namespace
        )


class SecretHandler(ObjectHandler):
    secret_outputs = ("data", "stringData")


class PatchHandler(ObjectHandler):
    """Owns some fields of an object that is someone else's."""

    def replacements(self, resource: Resource, changed: Collection[str]) -> list[str]:
        return [path for path in changed if path in _IDENTITY]

    def delete(self, resource: Resource) -> None:
        path, inputs = self._path(resource), resource.inputs
        if path and self._cluster(resource).get(path):
            metadata = {"name": inputs["metadata"]["name"]}
            self._send(
                resource, path, {"apiVersion": inputs["apiVersion"], "kind": inputs["kind"], "metadata": metadata}
            )

    def _create(self, resource: Resource) -> tuple[str, Properties]:
        return self._apply(resource)


def _is_on(resource: Resource, setting: str) -> bool:
    return resource.config.get(setting) in (True, "true")


def _outputs(live: Properties) -> Properties:
    return {**live, "metadata": {name: value for name, value in live["metadata"].items() if name != "managedFields"}}


def _wait(resource: Resource, done: Callable[[], bool], goal: str) -> None:
    written = annotation(resource.inputs, "timeoutSeconds") or ""
    deadline = time.monotonic() + (resource.timeout or (int(written) if written.isdecimal() else 600))
    pause = 0.05
    while not done():
        if time.monotonic() > deadline or resource.abandoned.wait(pause):
            raise ProviderError(f"timed out waiting for {resource.inputs['metadata']['name']!r} to {goal}")
        pause = min(pause * 1.5, 0.4)

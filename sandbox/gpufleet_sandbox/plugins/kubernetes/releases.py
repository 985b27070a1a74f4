"""Helm releases, by the real Helm."""

import json
import secrets
import subprocess
import tempfile
from pathlib import Path

import yaml

from gpufleet.processes.child import Child, capture
from gpufleet_sandbox.plugins.handler import Handler, Properties, ProviderError, Resource
from gpufleet_sandbox.plugins.kubernetes.connection import Connections, require_loopback
from gpufleet_sandbox.plugins.properties import has_unknowns

_SHARED_FLAGS = {
    "atomic": "--atomic",
    "dependencyUpdate": "--dependency-update",
    "devel": "--devel",
    "renderSubchartNotes": "--render-subchart-notes",
    "skipCrds": "--skip-crds",
    "takeOwnership": "--take-ownership",
    "waitForJobs": "--wait-for-jobs",
}
_INSTALL_FLAGS = _SHARED_FLAGS | {
    "createNamespace": "--create-namespace",
    "disableOpenapiValidation": "--disable-openapi-validation",
    "disableWebhooks": "--no-hooks",
    "replace": "--replace",
}
_UPGRADE_FLAGS = _SHARED_FLAGS | {
    "cleanupOnFail": "--cleanup-on-fail",
    "disableCRDHooks": "--no-hooks",
    "forceUpdate": "--force",
    "resetValues": "--reset-values",
    "reuseValues": "--reuse-values",
}
_OTHER_INPUTS = (
    "allowNullValues chart compat description maxHistory name namespace repositoryOpts skipAwait timeout values version"
)
_HONOURED = {*_INSTALL_FLAGS, *_UPGRADE_FLAGS, *_OTHER_INPUTS.split()}


class ReleaseHandler(Handler):
    replace_on = ("name", "namespace")
    volatile_outputs = ("status",)

    def __init__(self, connections: Connections, scratch: Path) -> None:
        self._connections = connections
        self._scratch = scratch
        self._versions: dict[tuple[str, str | None, str | None], str] = {}

    def check(self, resource: Resource) -> Properties:
        """As the real provider does, it finds the chart and renders nothing."""
        inputs = resource.inputs
        if others := sorted(set(inputs) - _HONOURED):
            raise ProviderError(f"The sandbox's Helm stand-in does not simulate {', '.join(others)}.")
        chart, repository = inputs["chart"], inputs.get("repositoryOpts") or {}
        if not has_unknowns(inputs):
            _require_local_chart(inputs)
            inputs = inputs | {"version": self._version_of(chart, repository.get("repo"), inputs.get("version"))}
        defaults = {
            "name": resource.old_inputs.get("name") or f"{resource.name}-{secrets.token_hex(4)}",
            "namespace": resource.config.get("namespace") or "default",
        }
        return defaults | ({} if inputs.get("skipAwait") else {"timeout": 300}) | inputs

    def create(self, resource: Resource) -> tuple[str, Properties]:
        return _id(resource), self._deploy(resource, "install", _INSTALL_FLAGS)

    def update(self, resource: Resource) -> Properties:
        return self._deploy(resource, "upgrade", _UPGRADE_FLAGS)

    def read(self, resource: Resource) -> Properties | None:
        found = self._helm(resource, "status", "--output=json")
        if found.returncode and "release: not found" in found.stderr:
            return None
        return _outputs(_require(found))

    def delete(self, resource: Resource) -> None:
        _require(self._helm(resource, "uninstall", *_waiting(resource)))  # it fails for a release that has gone

    def _version_of(self, chart: str, repository: str | None, wanted: str | None) -> str:
        key = (chart, repository, wanted)
        if not repository or key not in self._versions:
            options = {"--repo": repository, "--version": wanted}
            shown = capture(["helm", "show", "chart", chart, *(f"{k}={v}" for k, v in options.items() if v)])
            if shown.returncode:
                raise ProviderError(f"{shown.stderr.strip()}; check the chart name and repository configuration.")
            self._versions[key] = yaml.load(shown.stdout, yaml.BaseLoader)["version"]
        return self._versions[key]

    def _deploy(self, resource: Resource, verb: str, switches: dict[str, str]) -> Properties:
        inputs = resource.inputs
        options = {
            "--version": inputs.get("version"),
            "--repo": inputs.get("repositoryOpts", {}).get("repo"),
            "--description": inputs.get("description"),
            "--history-max": inputs.get("maxHistory") if verb == "upgrade" else None,
        }
        flags = [flag for name, flag in switches.items() if inputs.get(name)]
        flags += [f"{flag}={value}" for flag, value in options.items() if value]
        flags += ["--values=-", "--output=json", *_waiting(resource)]
        done = self._helm(resource, verb, inputs["chart"], *flags, values=json.dumps(inputs.get("values") or {}))
        if done.returncode and "cannot re-use a name" not in done.stderr and (failed := self.read(resource)):
            raise ProviderError(done.stderr.strip(), _id(resource), failed)
        return _outputs(_require(done))

    def _helm(
        self, resource: Resource, verb: str, *arguments: str, values: str = ""
    ) -> subprocess.CompletedProcess[str]:
        cluster = self._connections.to(resource.config)
        namespace, _, name = _id(resource).partition("/")
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            files = [Path(folder, file) for file in ("kubeconfig", "in", "out", "err")]
            files[0].touch(0o600)
            files[0].write_text(cluster.login.as_kubeconfig(), encoding="utf-8")
            files[1].write_text(values)
            argv = ["helm", verb, name, *arguments, f"--namespace={namespace}", "--qps=500", f"--kubeconfig={files[0]}"]
            with (
                files[1].open() as stdin,
                files[2].open("w") as stdout,
                files[3].open("w") as stderr,
                Child(argv, stdin=stdin, stdout=stdout, stderr=stderr) as helm,
            ):
                # The real provider holds Helm as a library, so Helm dies with it, and leaves the release pending.
                while (status := helm.wait(0.5)) is None:
                    if resource.abandoned.is_set():
                        raise ProviderError("the operation was cancelled")
            return subprocess.CompletedProcess(argv, status, files[2].read_text("utf-8"), files[3].read_text("utf-8"))


def _require_local_chart(inputs: Properties) -> None:
    if source := (inputs.get("repositoryOpts") or {}).get("repo") or ("://" in inputs["chart"] and inputs["chart"]):
        require_loopback(source, "the chart")


def _id(resource: Resource) -> str:
    return resource.id or f"{resource.inputs['namespace']}/{resource.inputs['name']}"


def _waiting(resource: Resource) -> list[str]:
    return [f"--timeout={resource.inputs.get('timeout') or 300}s", f"--wait={not resource.inputs.get('skipAwait')}"]


def _require(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode:
        raise ProviderError(done.stderr.strip())
    return done.stdout


def _outputs(printed: str) -> Properties:
    release = json.loads(printed)
    chart = (release.get("chart") or {}).get("metadata", {})
    status = {
        "name": release["name"],
        "namespace": release["namespace"],
        "revision": release["version"],
        "status": release["info"]["status"],
        "chart": chart.get("name"),
        "version": chart.get("version"),
        "appVersion": chart.get("appVersion"),
    }
    return {"status": {name: value for name, value in status.items() if value}, "values": release.get("config") or {}}

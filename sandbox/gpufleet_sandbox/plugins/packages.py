"""The provider packages that have a stand-in."""

from gpufleet_sandbox.plugins import sdk_types
from gpufleet_sandbox.plugins.handler import Handler, Package, Properties
from gpufleet_sandbox.plugins.kubernetes.package import KubernetesPackage
from gpufleet_sandbox.simulation import Context


class CloudPackage(Package):
    def __init__(self, name: str, handlers: dict[str, Handler]) -> None:
        self._name = name
        self._handlers = handlers

    def handler(self, token: str) -> Handler | None:
        return self._handlers.get(token)

    def faults(self, token: str, inputs: Properties) -> list[tuple[str, str]]:
        return sdk_types.faults(token, inputs)

    def config_replacements(self, old: Properties, new: Properties) -> list[str]:
        """Of the two clouds' providers, only AWS's is replaced for its region."""
        return ["region"] if self._name == "aws" and old.get("region") != new.get("region") else []


def stand_ins(context: Context) -> dict[str, Package]:
    handlers = {token: handler for simulator in context.simulators for token, handler in simulator.handlers().items()}
    packages: dict[str, Package] = {name: CloudPackage(name, handlers) for name in ("aws", "oci")}
    if context.control_plane:
        packages["kubernetes"] = KubernetesPackage(context.directory)
    return packages

"""What a simulator writes to serve one resource type of a stand-in plugin."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

Properties = dict[str, Any]

# Stands for a value that a preview does not know yet. Only `check` and `replacements` can meet it.
UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"


@dataclass(frozen=True)
class Resource:
    """Properties have the provider's camelCase names. Secrets are unwrapped, and whole numbers are `int`."""

    type: str
    name: str  # Pulumi's name for it
    id: str = ""  # empty until it is created
    inputs: Properties = field(default_factory=dict)  # in `read` and `delete`, the last that were applied
    old_inputs: Properties = field(default_factory=dict)  # in `check`, `replacements` and `update`
    state: Properties = field(default_factory=dict)  # the last outputs
    config: Properties = field(default_factory=dict)  # the provider's, such as `region`
    timeout: float | None = None  # seconds, from `custom_timeouts`
    abandoned: threading.Event = field(default_factory=threading.Event)  # set when the engine has gone


class ProviderError(Exception):
    """Fails the step with this message. With an `id`, the half-made resource is kept in state."""

    def __init__(self, message: str, id: str | None = None, outputs: Properties | None = None) -> None:
        super().__init__(message)
        self.id = id
        self.outputs = outputs or {}


class Handler(ABC):
    """Inputs have been checked against the SDK's types. Outputs are laid over the inputs, so return only the rest."""

    # Dotted paths, without list indexes, at or under which a change forces a new resource. "*" is every path.
    replace_on: Collection[str] = ()
    delete_before_replace = False
    secret_outputs: Collection[str] = ()
    volatile_outputs: Collection[str] = ()  # unknown in the preview of an update

    def check(self, resource: Resource) -> Properties:
        """The inputs with the provider's defaults. Raise `ProviderError` for what it refuses at preview."""
        return resource.inputs

    def replacements(self, resource: Resource, changed: Collection[str]) -> list[str]:
        """Which of the changed paths force a new resource."""
        return [path for path in changed if any(_overlaps(path, fixed) for fixed in self.replace_on)]

    def deletes_first(self, resource: Resource) -> bool:
        return self.delete_before_replace

    @abstractmethod
    def create(self, resource: Resource) -> tuple[str, Properties]:
        """The id and the outputs. It may block, as the real provider does while it waits."""

    def read(self, resource: Resource) -> Properties | None:
        """The live outputs, or None when the resource is gone."""
        return resource.state

    def update(self, resource: Resource) -> Properties:
        raise ProviderError(f"The stand-in for {resource.type} cannot update it in place.")

    @abstractmethod
    def delete(self, resource: Resource) -> None: ...


Handlers = Mapping[str, Handler]  # by type token, such as `oci:Core/clusterNetwork:ClusterNetwork`


class Package(ABC):
    """One provider plugin."""

    @abstractmethod
    def handler(self, token: str) -> Handler | None: ...

    @abstractmethod
    def config_replacements(self, old: Properties, new: Properties) -> list[str]:
        """The changed settings that replace the provider, and with it all of its resources."""

    def faults(self, token: str, inputs: Properties) -> list[tuple[str, str]]:
        """The path of each ill-typed input, and what is wrong with it."""
        return []


def _overlaps(changed: str, fixed: str) -> bool:
    return fixed == "*" or f"{changed}.".startswith(f"{fixed}.") or fixed.startswith(f"{changed}.")

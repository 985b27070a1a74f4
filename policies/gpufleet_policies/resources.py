"""The plain record of a Pulumi resource that rules read, whether it came from the engine or from mocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final


class Unknown(Enum):
    """A value that no one knows until the update runs, such as the id of a resource yet to be made."""

    VALUE = "[unknown]"

    def __str__(self) -> str:
        return self.value


UNKNOWN: Final = Unknown.VALUE
SECRET_MASK = "[secret]"
Path = tuple[str | int, ...]

# How Pulumi's protocol spells unknowns (one marker for each type) and wrapped values.
_UNKNOWN_MARKERS = frozenset(
    {
        "04da6b54-80e4-46f7-96ec-b56ff0331ba9",
        "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7",
        "3eeb2bf0-c639-47a8-9e75-3b44932eb421",
        "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2",
        "dd056dcd-154b-4c76-9bd3-c8f88648b5ff",
        "030794c1-ac77-496b-92df-f27374a8bd58",
        "e48ece36-62e2-4504-bad9-02848725956a",
    }
)
_SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270"


@dataclass(frozen=True)
class Options:
    """Resource options. Only an offline plan fills them in, so no rule reads them."""

    protect: bool = False
    retain_on_delete: bool = False
    delete_before_replace: bool = False
    ignore_changes: tuple[str, ...] = ()
    replace_on_changes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()  # former names
    secret_outputs: tuple[str, ...] = ()
    timeouts: Mapping[str, str] = field(default_factory=dict)
    import_id: str | None = None


@dataclass(frozen=True)
class Resource:
    """`inputs` are named as the provider names them. Secrets are in the clear, and whole numbers are `int`."""

    urn: str
    type: str
    name: str
    inputs: Mapping[str, Any] = field(repr=False)
    parent: str | None = None  # this and the three links below hold URNs
    provider: str | None = None
    dependencies: tuple[str, ...] = ()
    input_dependencies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    secrets: frozenset[Path] = frozenset()  # where in `inputs` they are; CrossGuard does not tell
    options: Options = field(default_factory=Options)

    def get(self, *path: str | int) -> Any:
        return dig(self.inputs, *path)

    def masked_inputs(self) -> dict[str, Any]:
        """Fit to print as JSON."""
        return dict(self._masked(self.inputs, ()))

    def _masked(self, value: Any, path: Path) -> Any:
        if path in self.secrets:
            return SECRET_MASK
        if isinstance(value, Mapping):
            return {key: self._masked(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item, (*path, index)) for index, item in enumerate(value)]
        return UNKNOWN.value if value is UNKNOWN else value


def dig(value: Any, *path: str | int) -> Any:
    """The value at `path`: None where it is absent, and UNKNOWN where it or anything above it is unknown."""
    for step in path:
        if value is UNKNOWN:
            break
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def from_wire(properties: Mapping[str, Any]) -> tuple[dict[str, Any], frozenset[Path]]:
    """Plain inputs, and the paths of their secrets, from properties as Pulumi's protocol carries them."""
    secrets: set[Path] = set()

    def plain(value: Any, path: Path) -> Any:
        if isinstance(value, Mapping):
            if value.get(_SIGNATURE) == _SECRET_SIGNATURE:
                secrets.add(path)
                return plain(value.get("value"), path)
            # `__provider` is a dynamic resource's pickle, and `__defaults` a provider's own bookkeeping.
            keys = sorted(key for key in value if key not in ("__provider", "__defaults", _SIGNATURE))
            return {key: plain(value[key], (*path, key)) for key in keys}
        if isinstance(value, list):
            return [plain(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return UNKNOWN if isinstance(value, str) and value in _UNKNOWN_MARKERS else value

    return plain(properties, ()), frozenset(secrets)

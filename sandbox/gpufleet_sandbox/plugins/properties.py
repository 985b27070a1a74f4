"""Resource properties as plain values: to and from the wire, and what differs between two sets."""

from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf.struct_pb2 import Struct

from gpufleet_sandbox.plugins.handler import UNKNOWN, Properties

_SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET = "1b47061264138c4ac30d75fd1eb44270"


def decode(struct: Struct) -> Properties:
    return {name: _plain(value) for name, value in struct.fields.items()}


def _plain(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            fields = decode(value.struct_value)
            return fields["value"] if fields.get(_SIGNATURE) == _SECRET else fields
        case "list_value":
            return [_plain(item) for item in value.list_value.values]
        case "number_value":
            return int(value.number_value) if value.number_value.is_integer() else value.number_value
        case "null_value" | None:
            return None
        case kind:
            return getattr(value, kind)


def encode(properties: Properties, secret: Collection[str] = ()) -> Struct:
    struct = Struct()
    for name, value in properties.items():
        if value is not None:
            struct[name] = {_SIGNATURE: _SECRET, "value": value} if name in secret else value
    return struct


def has_unknowns(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_unknowns, value.values() if isinstance(value, dict) else value))
    return bool(value == UNKNOWN)


def changed_paths(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """The dotted paths of the leaves that differ, without list indexes. Empty is the same as absent."""
    if new == UNKNOWN:
        yield path
    elif isinstance(old, dict | None) and isinstance(new, dict | None):
        old, new = old or {}, new or {}
        for key in sorted({*old, *new}):
            yield from changed_paths(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list | None) and isinstance(new, list | None):
        old, new = old or [], new or []
        for index in range(max(len(old), len(new))):
            yield from changed_paths(next(iter(old[index:]), None), next(iter(new[index:]), None), path)
    elif old != new:
        yield path


def drifted(inputs: Any, before: Any, live: Any) -> Any:
    """The inputs after a refresh: each takes its live value where that has moved since `before`."""
    if before == live:
        return inputs
    if all(isinstance(value, dict) for value in (inputs, before, live)):
        return {key: drifted(value, before.get(key), live.get(key)) for key, value in inputs.items()}
    if all(isinstance(value, list) and len(value) == len(inputs) for value in (inputs, before, live)):
        return list(map(drifted, inputs, before, live))
    return live

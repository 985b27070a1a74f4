"""How large a stack may be. Past these, it is refused before any work is done on it."""

from collections.abc import Mapping
from typing import Any

from gpufleet.findings import Finding, error
from gpufleet.spec.base import squash

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 20
MAX_POOLS = 500
MAX_VALUES = 100_000  # with aliases expanded

TOO_LARGE = error("stack-limits", "", "The stack is larger than 1 MiB.", "Split it into several stacks.")
TOO_DEEP = error("stack-limits", "", f"The stack nests more than {MAX_DEPTH} levels deep.", "Flatten it.")
TOO_MANY_VALUES = error(
    "stack-limits",
    "",
    f"With its YAML aliases expanded, the stack holds more than {MAX_VALUES:,} values or 1 MiB of text.",
    "Remove aliases that repeat other aliases, or split the stack.",
)


def exceeded(fleet: Any) -> Finding | None:
    """The first limit that the value of `gpufleet:fleet` is past."""
    values = characters = 0
    pending = [(fleet, 1)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, str):
            characters += len(value)
        elif isinstance(value, Mapping | list):
            if depth > MAX_DEPTH:
                return TOO_DEEP
            values += len(value)
            children = [*value, *value.values()] if isinstance(value, Mapping) else value
            pending += [(child, depth + 1) for child in children]
        if values > MAX_VALUES or characters > MAX_BYTES:
            return TOO_MANY_VALUES
    for key, pools in fleet.items() if isinstance(fleet, Mapping) else ():
        if squash(str(key)) == "pools" and isinstance(pools, Mapping) and len(pools) > MAX_POOLS:
            message = f"Got {len(pools)} pools, and a stack may have {MAX_POOLS}."
            return error("stack-limits", "pools", message, "Split them over several stacks.")
    return None

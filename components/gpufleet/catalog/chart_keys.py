"""The keys that each pinned chart, and each custom resource that takes `values`, knows.

`scripts/chart_keys.py` writes the data. A key maps to its own keys, or to 0 where anything may follow.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def _trees() -> dict[str, dict[str, Any]]:
    return dict(json.loads(files(__package__).joinpath("chart_keys.json").read_text(encoding="utf-8")))


def known_keys(name: str) -> Mapping[str, Any]:
    """`name` is `<chart>@<version>` or a kind. Empty when we do not have its keys."""
    return _trees().get(name, {})


def unknown_keys(
    values: Mapping[str, Any], known: Mapping[str, Any], path: str = ""
) -> Iterator[tuple[str, list[str]]]:
    """The path of each, with the keys that could have stood there."""
    for key, value in values.items():
        if key not in known:
            yield f"{path}{key}", list(known)
        elif known[key] and isinstance(value, Mapping):
            yield from unknown_keys(value, known[key], f"{path}{key}.")


def flattened_keys(
    values: Mapping[str, Any], known: Mapping[str, Any], path: str = ""
) -> Iterator[tuple[str, list[str]]]:
    """The path of each key that has keys of its own and was given a plain value or a list, with those keys."""
    for key, value in values.items():
        if known.get(key) and isinstance(value, Mapping):
            yield from flattened_keys(value, known[key], f"{path}{key}.")
        elif known.get(key) and value is not None:
            yield f"{path}{key}", list(known[key])

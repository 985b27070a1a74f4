"""Prints docs/stack-reference.md from the spec's models. `make docs` writes it."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from gpufleet.spec.base import Block
from gpufleet.spec.config import NAMESPACE, SECRETS
from gpufleet.spec.fleet import FleetSpec

HEADER = """\
# Stack reference

Every key under `gpufleet:fleet`. [Stack files](stack-files.md) explains how values are read.
This page is generated from `gpufleet.spec` by `make docs`.
"""


def page() -> str:
    secrets = [f"| `{NAMESPACE}{name}` | {meaning} |" for name, meaning in SECRETS.items()]
    lines = [HEADER, *_sections(FleetSpec, "", {}), "## Secrets", ""]
    lines += ["These stand beside `gpufleet:fleet`. Set each with `pulumi config set --secret KEY`.", ""]
    return "\n".join([*lines, "| Key | Meaning |", "|---|---|", *secrets, ""])


def _sections(block: type[Block], path: str, described: dict[type[Block], str]) -> Iterator[str]:
    yield from (f"## `{path}`" if path else "## Top level", "", "| Key | Default | Meaning |", "|---|---|---|")
    below = []
    for name, field in block.model_fields.items():
        key = field.alias or name
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        parts = list(_parts(field.annotation))
        if choices := [f"`{choice}`" for part in parts if get_origin(part) is Literal for choice in get_args(part)]:
            meaning += f" One of {', '.join(choices)}."
        for inner in (part for part in parts if isinstance(part, type) and issubclass(part, Block)):
            origins = set(map(get_origin, parts))
            suffix = ".<name>" if dict in origins else "[]" if origins & {tuple, list} else ""
            if inner in described:
                meaning += f" It has the keys of `{described[inner]}`."
            else:
                described[inner] = f"{path}.{key}{suffix}".lstrip(".")
                below.append(inner)
        yield f"| `{key}` | {_default(field)} | {meaning} |"
    yield ""
    for inner in below:
        yield from _sections(inner, described[inner], described)


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, bool | int | float):
        return f"`{json.dumps(field.default)}`"
    return f"`{field.default}`" if isinstance(field.default, str) and field.default else ""


if __name__ == "__main__":
    print(page(), end="")

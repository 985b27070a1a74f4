"""A policy's settings as JSON Schema, in the plain form that the engine takes: no references, and no defaults."""

from typing import Any

from gpufleet_policies.config import Section


def options_schema(kind: type[Section]) -> dict[str, dict[str, Any]]:
    """The schema of each setting, by its name."""
    schema = kind.model_json_schema()

    def plain(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "anyOf" in node:  # only ever "this, or null"
            node = {**node, **node["anyOf"][0]}
        if "$ref" in node:
            node = {**node, **schema["$defs"][node["$ref"].rpartition("/")[2]]}
        return {key: plain(item) for key, item in node.items() if key not in ("anyOf", "$ref", "default", "title")}

    return dict(plain(schema["properties"]))

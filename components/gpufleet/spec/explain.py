"""Turns pydantic's errors into findings that give the path, the value received and the fix."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpufleet.findings import Finding, error
from gpufleet.spec.base import Invalid, StrayKey

_MAPPING = ("is not a mapping", "Write `key: value` lines, indented under it, with a space after each colon.")
_LIST = ("is not a list", "Write `[a, b]`, or one `- item` a line.")
_PROBLEMS = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": _LIST,
    "list_type": _LIST,
    "greater_than": ("is too small", "Write a number above {gt}."),
    "greater_than_equal": ("is too small", "Write {ge} or more."),
    "less_than": ("is too large", "Write a number below {lt}."),
    "less_than_equal": ("is too large", "Write {le} or less."),
}


def explain(invalid: ValidationError) -> list[Finding]:
    """Findings for any `Block` that failed to validate."""
    return [_finding(details) for details in invalid.errors()]


def key_path(details: ErrorDetails) -> list[str]:
    return [str(part).strip() for part in details["loc"] if part != "[key]"]


def _finding(details: ErrorDetails) -> Finding:
    path = ".".join(key_path(details)).encode("utf-8", "replace").decode()
    received, context = details["input"], details.get("ctx", {})
    if isinstance(received, StrayKey):
        return error("stack-format", path, received.message, received.fix)
    if details["type"] == "missing":
        return error("stack-format", path, "This key is required.", f"Add `{details['loc'][-1]}`.")
    if isinstance(cause := context.get("error"), Invalid):
        problem, fix = cause.problem, cause.fix
    elif details["type"] in _PROBLEMS:
        problem, template = _PROBLEMS[details["type"]]
        fix = template.format(**context)
    else:
        problem, fix = "does not fit here", f"{details['msg']}."
    return error("stack-format", path, f"Got {_shown(received)}, which {problem}.", fix)


def _shown(value: Any) -> str:
    # A block's contents are left out, because a credential may be among them.
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    if value is None:
        return "an empty value"
    shown = json.dumps(value, default=str, ensure_ascii=not str(value).isprintable())
    return shown if len(shown) <= 80 else f"{shown[:79]}…"

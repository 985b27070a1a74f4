"""Checks a resource's inputs against the types of its Pulumi SDK, which come from the real provider's schema."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from importlib import import_module
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pulumi import _types

from gpufleet.spec.base import suggestion
from gpufleet_sandbox.plugins.handler import UNKNOWN, Properties

Fault = tuple[str, str]  # a property's path, and what is wrong with it

_SCALARS: dict[Any, tuple[type, ...]] = {str: (str,), bool: (bool,), int: (int,), float: (int, float)}


def faults(token: str, inputs: Properties) -> list[Fault]:
    return list(_check(inputs, _arguments(token), ""))


@cache
def _arguments(token: str) -> type:
    package, module, name = token.split(":")
    sdk = import_module(f"pulumi_{package}.{module.partition('/')[0].lower()}")
    # A resource's arguments are `…InitArgs` when a nested type already has the plain name.
    found: type = getattr(sdk, f"{name}InitArgs", None) or getattr(sdk, f"{name}Args")
    return found


@cache
def _fields(kind: type) -> tuple[dict[str, Any], list[str]]:
    names = _types.input_type_py_to_pulumi_names(kind)
    parameters = inspect.signature(kind).parameters
    required = [names[name] for name, parameter in parameters.items() if parameter.default is parameter.empty]
    return _types.input_type_types(kind), required


def _check(value: Any, kind: Any, path: str) -> Iterator[Fault]:
    kind = _types.unwrap_type(kind)
    origin = get_origin(kind)
    if value is None or value == UNKNOWN:
        return
    if origin in (Union, UnionType):
        choices = [choice for choice in get_args(kind) if _is_plain(choice)]
        yield from min((list(_check(value, choice, path)) for choice in choices), key=len, default=[])
    elif origin in (Sequence, list):
        if not isinstance(value, list):
            yield path, "expected a list"
            return
        for index, item in enumerate(value):
            yield from _check(item, get_args(kind)[0], f"{path}[{index}]")
    elif origin in (Mapping, dict) or _types.is_input_type(kind):
        if not isinstance(value, dict):
            yield path, "expected an object"
        elif origin:
            for key, item in value.items():
                yield from _check(item, get_args(kind)[1], f"{path}.{key}")
        else:
            yield from _check_object(value, kind, f"{path}." if path else "")
    elif kind in _SCALARS and type(value) not in _SCALARS[kind]:
        yield path, f"expected {kind.__name__}, got {type(value).__name__}"
    elif isinstance(kind, type) and issubclass(kind, Enum) and value not in [member.value for member in kind]:
        yield path, f"expected a {kind.__name__}"


def _is_plain(choice: Any) -> bool:
    """False for the `Awaitable[T]`, `Output[T]` and None that `Input[T]` adds to a union."""
    return (get_origin(choice) or choice).__name__ not in ("Awaitable", "Output", "NoneType")


def _check_object(value: Properties, kind: type, prefix: str) -> Iterator[Fault]:
    fields, required = _fields(kind)
    for name in required:
        if value.get(name) is None:
            yield f"{prefix}{name}", "missing required argument"
    for name, item in value.items():
        if name in fields:
            yield from _check(item, fields[name], f"{prefix}{name}")
        else:
            close = suggestion(name, fields)
            yield f"{prefix}{name}", "invalid or unknown key" + (f"; did you mean {close}?" if close else "")

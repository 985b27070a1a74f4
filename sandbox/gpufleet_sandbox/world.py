"""The world file: what the simulated clouds are like, and what goes wrong in them."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, ValidationError, create_model
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gpufleet.findings import Refusal, error
from gpufleet.spec.base import Block, Invalid, suggestion
from gpufleet.spec.parse import explain
from gpufleet.spec.values import Count, Line, Number, OneOrMany

# Each section of the file belongs to a simulator's package, whose module `world` has `SECTION` and `FAULTS`.
PACKAGES = {"rosa": "ocm", "ec2": "aws", "oci": "oci", "cluster": "cluster", "hosts": "hosts"}
_RULE = "world-format"
_MAX_BYTES = 1 << 20

Section = TypeVar("Section", bound=Block)


def known_faults() -> dict[str, str]:
    return {name: text for module in _modules().values() for name, text in module.FAULTS.items()}


def _fault(name: str) -> str:
    faults = known_faults()
    if name not in faults:
        close = suggestion(name, faults)
        hint = f"Did you mean `{close}`? " if close else ""
        raise Invalid("is not a fault", f"{hint}The faults are: {', '.join(sorted(faults))}.")
    return name


class Transient(Block):
    rate: Annotated[Number, Field(ge=0, le=1)] = 0
    """The share of cloud API calls that are throttled, fail with a 5xx, or take effect and lose their reply."""
    seed: Count = 0
    """Picks which calls."""


class World(Block):
    faults: Annotated[tuple[Annotated[Line, AfterValidator(_fault)], ...], OneOrMany] = ()
    """What is broken."""
    seconds_per_minute: Annotated[Number, Field(ge=0, le=60)] = 0
    """Real seconds for each simulated minute. At 0, everything is instant."""
    transient: Transient = Field(default_factory=Transient)
    """Passing failures of the clouds' APIs."""

    def section(self, kind: type[Section]) -> Section:
        return next(value for _, value in self if isinstance(value, kind))


def parse_world(raw: Any) -> World:
    """Raises `Refusal` with every fault in it."""
    try:
        return _model().model_validate({} if raw is None else raw)
    except ValidationError as invalid:
        found = explain(invalid)
        raise Refusal(*(error(_RULE, f"world.{f.path}".rstrip("."), f.message, f.fix) for f in found)) from None


def read_world(path: Path) -> World:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise Refusal(error(_RULE, "", f"{path} is larger than 1 MiB.", "Name a world file."))
        return parse_world(YAML(typ="safe").load(path.read_text(encoding="utf-8-sig")))
    except (YAMLError, ValueError, TypeError, RecursionError) as failure:
        raise Refusal(error(_RULE, "", f"{path} is not valid YAML: {failure}", "Correct the file.")) from None


@cache
def _modules() -> dict[str, ModuleType]:
    return {section: import_module(f"{__package__}.{package}.world") for section, package in PACKAGES.items()}


@cache
def _model() -> type[World]:
    sections: dict[str, Any] = {
        name: (module.SECTION, Field(default_factory=module.SECTION)) for name, module in _modules().items()
    }
    return create_model("World", __base__=World, **sections)

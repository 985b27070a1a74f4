"""From the value of `gpufleet:fleet` to a spec, or to every fault in it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpufleet.findings import Finding, Refusal, error, errors
from gpufleet.spec.base import Invalid, StrayKey
from gpufleet.spec.fleet import FleetSpec
from gpufleet.spec.rules import common, hosts, oke, operators, rosa


@dataclass(frozen=True)
class Parsed:
    """`spec` is None when a finding is an error."""

    spec: FleetSpec | None
    findings: list[Finding]

    def require(self) -> FleetSpec:
        if self.spec is None:
            raise Refusal(*errors(self.findings))
        return self.spec


def parse(raw: Any) -> Parsed:
    try:
        spec = FleetSpec.model_validate(raw)
    except ValidationError as invalid:
        return Parsed(None, explain(invalid))
    findings = list(judge(spec))
    return Parsed(None if errors(findings) else spec, findings)


def judge(spec: FleetSpec) -> Iterator[Finding]:
    if sum(target is not None for target in (spec.rosa, spec.oke, spec.hosts)) != 1:
        yield error("stack-format", "", "A stack has one target.", "Set exactly one of `rosa`, `oke` and `hosts`.")
        return
    yield from common.check(spec)
    yield from {"rosa": rosa, "oke": oke, "hosts": hosts}[spec.target].check(spec)
    if spec.target != "hosts":
        yield from operators.check(spec)


def explain(invalid: ValidationError) -> list[Finding]:
    """Findings for any `Block` that failed to validate."""
    return [_finding(details) for details in invalid.errors()]


def _finding(details: ErrorDetails) -> Finding:
    path = ".".join(str(part).strip() for part in details["loc"] if part != "[key]")
    received, cause = details["input"], details.get("ctx", {}).get("error")
    if isinstance(received, StrayKey):
        return error("stack-format", path, received.message, received.fix)
    if details["type"] == "missing":
        return error("stack-format", path, "This key is required.", f"Add `{details['loc'][-1]}`.")
    got = json.dumps(received, default=str)[:80]
    if isinstance(cause, Invalid):
        return error("stack-format", path, f"Got {got}, which {cause.problem}.", cause.fix)
    return error("stack-format", path, f"Got {got}.", f"{details['msg']}.")

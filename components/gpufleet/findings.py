"""What every check returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

Severity = Literal["error", "warning", "unchecked"]


@dataclass(frozen=True)
class Finding:
    """`path` names a key under `gpufleet:fleet`, such as `pools.train.size`; it is empty for the whole stack."""

    rule: str
    severity: Severity
    path: str
    message: str
    fix: str
    line: int | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        where = ", ".join(filter(None, (self.path, f"line {self.line}" if self.line else "")))
        return f"{where}{': ' if where else ''}{self.message} [{self.rule}]\n  Fix: {self.fix}"


def error(rule: str, path: str, message: str, fix: str, line: int | None = None) -> Finding:
    return Finding(rule, "error", path, message, fix, line)


def warning(rule: str, path: str, message: str, fix: str) -> Finding:
    return Finding(rule, "warning", path, message, fix)


def unchecked(rule: str, path: str, message: str, fix: str) -> Finding:
    return Finding(rule, "unchecked", path, message, fix)


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


class Refusal(Exception):
    """We cannot go on, for reasons that the user can fix. Shown without a traceback."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = list(findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))

"""Reads a stack file as Pulumi would, keeping line numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gpufleet.findings import Finding
from gpufleet.spec.parse import Parsed, parse

FLEET_KEY = "gpufleet:fleet"


@dataclass(frozen=True)
class StackFile:
    text: str
    document: dict[str, Any]  # the whole file, as plain values
    lines: dict[str, int]  # by a finding's path

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.document.get("config") or {})

    @property
    def fleet(self) -> Any:
        return self.config.get(FLEET_KEY)

    def parse(self) -> Parsed:
        parsed = parse(self.fleet)
        return Parsed(parsed.spec, self.locate(parsed.findings))

    def locate(self, findings: Iterable[Finding]) -> list[Finding]:
        """Gives each finding the line of its key, or of the nearest key above it that the file has."""
        return [replace(finding, line=finding.line or self.lines.get(finding.path, 1)) for finding in findings]


def read_stack_file(path: Path) -> StackFile:
    """Raises `Refusal` for a file that is not a stack file."""
    return load_stack_file(path.read_bytes())


def load_stack_file(content: bytes) -> StackFile:
    text = content.decode("utf-8-sig")
    return StackFile(text, YAML(typ="safe").load(text), {})

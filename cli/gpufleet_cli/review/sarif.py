"""The report as SARIF 2.1.0, for code scanning and editors."""

import json
import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpufleet.findings import Finding
from gpufleet_cli.review.review import Review
from gpufleet_cli.review.wording import visible
from gpufleet_policies.registry import RULES

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"error": "error", "warning": "warning", "unchecked": "note"}


def render(review: Review) -> str:
    findings, uri = review.all_findings, _uri(review.ref.path)
    rules = [_rule(rule_id) for rule_id in sorted({finding.rule for finding in findings})]
    run = {
        "tool": {"driver": {"name": "gpufleet", "version": version("gpufleet"), "rules": rules}},
        # Code scanning takes one run of each category, and the part before the last slash is the category.
        "automationDetails": {"id": f"gpufleet/{review.ref.name}/"},
        "results": [_result(finding, uri) for finding in findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _uri(path: Path) -> str:
    """From the root of the repository, where code scanning looks, or else from here."""
    path = path.parent.resolve() / path.name
    root = next((folder for folder in path.parents if (folder / ".git").exists()), Path.cwd().resolve())
    return quote(os.fsencode(path.relative_to(root).as_posix())) if path.is_relative_to(root) else path.as_uri()


def _rule(rule_id: str) -> dict[str, Any]:
    rule = RULES.get(rule_id)
    if rule is None:
        return {"id": rule_id}
    described = {"shortDescription": rule.summary, "fullDescription": rule.reason, "help": rule.fix}
    return {"id": rule_id, **{key: _message(text) for key, text in described.items()}}


def _result(finding: Finding, uri: str) -> dict[str, Any]:
    lead = "Not checked: " if finding.severity == "unchecked" else ""
    where = f"{finding.path}: " if finding.path else ""
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line or 1}}
    return {
        "ruleId": finding.rule,
        "level": _LEVELS[finding.severity],
        "message": _message(f"{lead}{where}{finding.message} Fix: {finding.fix}"),
        "locations": [{"physicalLocation": location}],
    }


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF reads `[a](b)` as a link and `{0}` as a placeholder."""
    return {"text": re.sub(r"[\[\]\\]", r"\\\g<0>", visible(text)).replace("{", "{{").replace("}", "}}")}

"""Findings, as the Pulumi engine shows them."""

from collections.abc import Sequence

import pulumi

from gpufleet.findings import Finding, Refusal, errors


def report(findings: Sequence[Finding]) -> None:
    """Logs warnings and what went unchecked, then raises `Refusal` if there is an error."""
    for finding in findings:
        if finding.severity != "error":
            pulumi.log.warn(f"Not checked: {finding}" if finding.severity == "unchecked" else str(finding))
    if refused := errors(findings):
        raise Refusal(*refused)

"""Validation, preflight, policy, cost and the comparison with a base, gathered into one review."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpufleet.findings import Finding, Refusal, Severity, errors, unchecked
from gpufleet.spec.fleet import FleetSpec
from gpufleet.spec.parse import NO_FLEET, ONE_TARGET
from gpufleet.spec.stackfile import StackFile, load_stack_file, read_stack_file
from gpufleet.stack import Stack
from gpufleet_cli.review.inputs import Base, opened_by_pulumi
from gpufleet_cli.stacks import StackRef
from gpufleet_policies.changes import Comparison, Version, compare
from gpufleet_policies.config import PolicyConfig, Prices
from gpufleet_policies.cost import Cost, cost_of
from gpufleet_policies.judge import judge
from gpufleet_policies.resources import Resource

if TYPE_CHECKING:
    from gpufleet.survey import Survey

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "unchecked")
_IMPORTED = unchecked(
    "imported-config",
    "",
    "The stack imports a Pulumi environment, whose config is not in this file.",
    "Run `gpufleet check --live`, which asks Pulumi for it.",
)
_NO_RULES = unchecked(
    "policy",
    "",
    "The policy rules did not run, as the stack would be refused first.",
    "Fix the errors, and check again.",
)


@dataclass
class Review:
    ref: StackRef
    policy_config: Path | None
    file: StackFile = field(default_factory=lambda: StackFile("", {}, {}))
    findings: list[Finding] = field(default_factory=list)  # the gravest first; the comparison has its own
    resources: list[Resource] = field(default_factory=list)
    cost: Cost | None = None
    comparison: Comparison | None = None

    @property
    def all_findings(self) -> list[Finding]:
        return [*(self.comparison.findings if self.comparison else ()), *self.findings]

    def as_json(self) -> dict[str, Any]:
        return {
            "findings": [finding.as_json() for finding in self.all_findings],
            "resources": [{"type": r.type, "name": r.name, "inputs": r.masked_inputs()} for r in self.resources],
            "cost": self.cost.as_json() if self.cost else None,
            "changes": self.comparison.as_json() if self.comparison else None,
        }


def review_stack(
    ref: StackRef, config: PolicyConfig, config_path: Path | None = None, base: Base | None = None, live: bool = False
) -> Review:
    review = Review(ref, config_path)
    try:
        _examine(review, config, base, live)
    except Refusal as refusal:
        review.findings += refusal.findings
    located = dict.fromkeys(review.file.locate(review.findings))
    review.findings = sorted(located, key=lambda finding: (SEVERITIES.index(finding.severity), finding.line))
    return review


def _examine(review: Review, config: PolicyConfig, base: Base | None, live: bool) -> None:
    file = review.file = read_stack_file(review.ref.path)
    stack = review.ref.stack(file)
    if live and (file.document.get("environment") or "kubeconfig" in stack.secrets):
        try:
            file, stack = opened_by_pulumi(review.ref, file)
        except Refusal as refusal:
            review.findings += refusal.findings
    spec, found = _parse(file)
    review.findings += found
    if spec is None:
        return
    review.cost = cost_of(spec, config.section(Prices))
    review.findings += review.cost.findings()

    # Imported late, so that a bad stack is refused before Pulumi's SDK loads.
    from gpufleet.survey import assume

    assumed = assume(spec, stack)
    survey = _survey(spec, stack, assumed) if live else assumed
    review.findings += survey.findings
    if errors(assumed.findings):
        raise Refusal(*errors(assumed.findings), _NO_RULES)
    # Facts that the preflight refused may not be fit to build on.
    basis = assumed if errors(survey.findings) else survey
    review.resources = _plan(spec, stack, basis)
    review.findings += judge(review.resources, config)
    if base:
        offline = review.resources if basis is assumed else _plan(spec, stack, assumed)
        _compare(review, base, Version(spec, offline, review.cost), config)


def _parse(file: StackFile) -> tuple[FleetSpec | None, list[Finding]]:
    parsed = file.parse()
    if not file.document.get("environment"):
        return parsed.spec, parsed.findings
    supplied = "The environment may supply it."
    found = [
        replace(one, severity="unchecked", message=f"{one.message} {supplied}") if _is_absence(one, file) else one
        for one in parsed.findings
    ]
    return parsed.spec, [_IMPORTED, *found]


def _is_absence(finding: Finding, file: StackFile) -> bool:
    if finding.message == ONE_TARGET.message:
        return not any(file.fleet.get(target) for target in ("rosa", "oke", "hosts"))
    return finding.message in (NO_FLEET.message, "This key is required.")


def _survey(spec: FleetSpec, stack: Stack, assumed: "Survey") -> "Survey":
    from gpufleet.survey import survey

    try:
        return survey(spec, stack)
    except Refusal as refusal:
        return replace(assumed, findings=[*refusal.findings, *assumed.findings])


def _plan(spec: FleetSpec, stack: Stack, survey: "Survey") -> list[Resource]:
    from gpufleet_policies.planning import plan_fleet

    try:
        return plan_fleet(spec, stack, survey)
    except Refusal as refusal:
        raise Refusal(*refusal.findings, _NO_RULES) from None


def _compare(review: Review, base: Base, after: Version, config: PolicyConfig) -> None:
    try:
        before = None if base.content is None else _version(load_stack_file(base.content), review.ref, after, config)
    except Refusal as refusal:
        message = f"Nothing was compared, as the stack at {base.label} is refused by `{refusal.findings[0].rule}`."
        review.findings.append(unchecked("base", "", message, "Read `pulumi preview` for what would be replaced."))
        return
    comparison = compare(base.label, before, after)
    review.comparison = replace(comparison, findings=review.file.locate(comparison.findings))


def _version(file: StackFile, ref: StackRef, after: Version, config: PolicyConfig) -> Version:
    from gpufleet.survey import assume

    spec, stack = file.parse().require(), ref.stack(file)
    if spec == after.spec:
        return after
    survey = assume(spec, stack)
    if refused := errors(survey.findings):
        raise Refusal(*refused)
    return Version(spec, _plan(spec, stack, survey), cost_of(spec, config.section(Prices)))

"""The rules as a CrossGuard policy pack.

The engine first shows each resource alone, with its inputs, and at the end the whole stack, with links but with outputs
in place of inputs. A policy sees only its own settings, and has one level. So the policies share one `_Session`, which
joins inputs to links, pools the settings, and hands what a rule could not decide to the policy `not-checked`.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pulumi_policy as crossguard
from pulumi_policy.proxy import UnknownValueError

from gpufleet.findings import Finding, Refusal
from gpufleet_policies.config import SHARED_SECTIONS, PolicyConfig
from gpufleet_policies.judge import Judge, Verdict
from gpufleet_policies.options_schema import options_schema
from gpufleet_policies.registry import NOT_CHECKED, POLICIES, RULES, STALE_EXEMPTION, read_options
from gpufleet_policies.resources import Resource, from_wire
from gpufleet_policies.rule import Program


def serve() -> None:
    crossguard.PolicyPack("gpufleet", policies())


def policies() -> list[Any]:
    session = _Session()
    on_each = {*SHARED_SECTIONS, *(rule.id for rule in RULES.values() if rule.early)}
    return [(_EachAndWhole if name in on_each else _Whole)(name, session) for name in POLICIES]


class _Whole(crossguard.StackValidationPolicy):
    def __init__(self, name: str, session: "_Session") -> None:
        policy = POLICIES[name]
        schema = crossguard.PolicyConfigSchema(options_schema(policy.options)) if policy.options.model_fields else None
        # The constructors in between pass their arguments on by position, and so cannot be combined.
        crossguard.Policy.__init__(self, name, policy.summary, crossguard.EnforcementLevel(policy.level), schema)
        self._session = session

    def validate(self, args: Any, report_violation: Any) -> None:
        for finding in self._session.findings(self.name, args):
            text = f"Not checked: {finding}" if finding.severity == "unchecked" else str(finding)
            report_violation(text, (finding.urn or None) if isinstance(finding, Verdict) else None)


class _EachAndWhole(_Whole, crossguard.ResourceValidationPolicy):
    """The SDK picks policies for each stage by their class, so one that is both runs in both."""

    def has_validation(self) -> bool:
        return True

    def has_remediation(self) -> bool:
        return False


class _Session:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._config = PolicyConfig()
        self._judge = Judge(self._config)
        self._configured: set[str] = set()
        self._seen: dict[str, Resource] = {}
        self._whole: Program | None = None
        self._reported: set[Verdict] = set()
        self._undecided: list[Verdict] = []

    def findings(self, policy: str, args: Any) -> list[Finding]:
        with self._lock:
            if policy not in self._configured:
                self._configured.add(policy)
                try:
                    section = read_options(policy, args.get_config())
                except Refusal as refusal:
                    return refusal.findings
                self._config.sections[type(section)] = section
            alone = isinstance(args, crossguard.ResourceValidationArgs)
            verdicts = self._on_one(policy, args) if alone else self._on_whole(policy, args.resources)
            fresh = [verdict for verdict in verdicts if verdict not in self._reported]
            self._reported.update(fresh)
            return list(fresh)

    def _on_one(self, policy: str, args: Any) -> list[Verdict]:
        self._whole = None
        for shown in filter(None, (args.provider, args)):
            if shown.urn not in self._seen:
                self._seen[shown.urn] = _record(shown)
        if policy not in RULES:
            return []
        provider = [self._seen[args.provider.urn]] if args.provider else []
        resource = replace(self._seen[args.urn], provider=provider[0].urn if provider else None)
        verdicts = self._judge.run(RULES[policy], Program([resource, *provider], self._config, alone=True))
        # What cannot be told from one resource may yet be told from its links.
        return [verdict for verdict in verdicts if verdict.severity == "error"]

    def _on_whole(self, policy: str, resources: Sequence[Any]) -> Iterator[Verdict]:
        self._whole = self._whole or Program(self._linked(resources), self._config)
        if policy == NOT_CHECKED:
            yield from self._undecided
        elif policy == STALE_EXEMPTION:
            yield from self._judge.stale_exemptions(self._whole)
        elif policy in RULES:
            verdicts = self._judge.run(RULES[policy], self._whole)
            self._undecided += [verdict for verdict in verdicts if verdict.severity == "unchecked"]
            yield from (verdict for verdict in verdicts if verdict.severity == "error")

    def _linked(self, resources: Sequence[Any]) -> Iterator[Resource]:
        for shown in resources:
            if shown.provider:
                yield self._seen.get(shown.provider.urn) or _record(shown.provider)
            yield replace(
                self._seen.get(shown.urn) or _record(shown),
                parent=shown.parent.urn if shown.parent else None,
                provider=shown.provider.urn if shown.provider else None,
                input_dependencies={
                    key: tuple(on.urn for on in ons) for key, ons in shown.property_dependencies.items()
                },
            )


def _record(shown: Any) -> Resource:
    return Resource(shown.urn, shown.resource_type, shown.name, from_wire(_unwrapped(shown.props))[0])


def _unwrapped(value: Any) -> Any:
    """The SDK's proxies raise on reading an unknown, which would end the rule and turn it advisory."""
    if isinstance(value, Mapping):
        return {key: _item(value, key) for key in value}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_item(value, index) for index in range(len(value))]
    return value


def _item(container: Any, key: str | int) -> Any:
    try:
        return _unwrapped(container[key])
    except UnknownValueError as unknown:
        return unknown.unknown_type_sentinel

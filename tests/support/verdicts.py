"""The policy verdicts of CrossGuard and of `gpufleet check`, each as a set of (rule, severity, path)."""

import re

# The engine's heading, the policy's description, then the finding as `Finding.__str__` prints it.
_VIOLATION = re.compile(
    r"\[(?P<level>mandatory|advisory)\] +(?:\[severity: \w+\] +)?(?P<policy>[\w-]+)\b.*\n.*\n"
    r" *(?:Not checked: )?(?:(?P<path>[a-z]\S*): )?.* \[(?P<rule>[\w-]+)\] *$",
    re.MULTILINE,
)


def crossguard_verdicts(output):
    """`output` is what `pulumi preview` or `up` printed, without colours."""
    found = list(_VIOLATION.finditer(output))
    assert len(found) == len(re.findall(r"\[(?:mandatory|advisory)\]", output)), f"unread violations in:\n{output}"
    return {(match["rule"], _severity(match), match["path"] or "") for match in found}


def check_verdicts(report):
    """`report` is the parsed output of `gpufleet check --format json`. Only a policy's findings name a resource."""
    return {(one["rule"], one["severity"], one["path"]) for one in report["findings"] if "resource" in one}


def disagreements(report, output):
    """An update knows ids and facts that an offline check lacks, so it may pass what the check left unchecked."""
    offline, engine = check_verdicts(report), crossguard_verdicts(output)
    return (engine - offline) | {verdict for verdict in offline - engine if verdict[1] != "unchecked"}


def _severity(match):
    if match["level"] == "mandatory":
        return "error"
    return "unchecked" if match["policy"] == "not-checked" else "warning"

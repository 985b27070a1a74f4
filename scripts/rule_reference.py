"""Prints docs/rules.md from the rules themselves. `make docs` writes it."""

from collections.abc import Iterator

from gpufleet_policies.config import SHARED_SECTIONS, Exemption, Section
from gpufleet_policies.options_schema import options_schema
from gpufleet_policies.registry import GROUPS, NOT_CHECKED, POLICIES, STALE_EXEMPTION

HEADER = """\
# Policy rules

The rules of the CrossGuard pack and of `gpufleet check`. A mandatory rule gives an error, an advisory one a warning.
[Checks](checks.md) explains the policy config. This page is generated from `gpufleet_policies` by `make docs`.
"""


def page() -> str:
    lines = [HEADER, "| Rule | Level | What must hold |", "|---|---|---|"]
    lines += [f"| [`{r.id}`](#{r.id}) | {r.level} | {r.summary} |" for rules in GROUPS.values() for r in rules]
    for title, rules in GROUPS.items():
        lines += ["", f"## {title}"]
        for rule in rules:
            lines += ["", f"### {rule.id}", "", f"{rule.summary} {rule.reason}", "", f"**Fix:** {rule.fix}"]
            lines += _settings(rule.options)
    lines += ["", "## Sections that all rules share"]
    for name, section in SHARED_SECTIONS.items():
        lines += ["", f"### {name}", "", POLICIES[name].summary, *_settings(section)]
    lines += [*_settings(Exemption, "allow[]."), "", "## Reports on the rules"]
    for name in (NOT_CHECKED, STALE_EXEMPTION):
        lines += [
            "",
            f"### {name}",
            "",
            f"{POLICIES[name].summary} Make this policy mandatory to turn them into errors.",
        ]
    return "\n".join([*lines, ""])


def _settings(section: type[Section], prefix: str = "") -> Iterator[str]:
    if section.model_fields:
        yield from ("", "| Setting | Meaning |", "|---|---|")
    for name, schema in options_schema(section).items():
        choices = f" One of {', '.join(f'`{choice}`' for choice in schema['enum'])}." if "enum" in schema else ""
        yield f"| `{prefix}{name}` | {' '.join(schema['description'].split())}{choices} |"


if __name__ == "__main__":
    print(page(), end="")

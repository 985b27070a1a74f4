"""The report for a pull request's comment."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpufleet.findings import Finding
from gpufleet_cli.review import wording
from gpufleet_cli.review.review import Review
from gpufleet_cli.review.wording import Entry, Table, visible

# GitHub refuses a comment of more than 65,536 characters, so each of the five lists has a share.
_LIST_CHARACTERS = 10_000
_LONGEST_TEXT = 1500
_MARKS = {"error": "❌", "warning": "⚠️", "unchecked": "❔"}


def render(review: Review) -> str:
    quoted = wording.source_lines(review)
    worst = next((mark for kind, mark in _MARKS.items() if kind != "unchecked" and _has(review, kind)), "✅")
    lines = [f"## {worst} {_code(review.ref.name)}: {wording.tally(review)}", ""]
    if comparison := review.comparison:
        lines += [f"### Changes from {_code(comparison.base)}", "", *_findings(comparison.findings, quoted)]
        lines += _table(wording.changes_table(comparison)) if comparison.pools else []
        lines += [_prose(wording.changes_note(comparison)), ""]
    if decided := [finding for finding in review.findings if finding.severity != "unchecked"]:
        lines += ["### Findings", "", *_findings(decided, quoted)]
    if review.cost:
        notes = " ".join((*review.cost.notes, wording.policy_note(review)))
        lines += ["### Cost", "", *_table(wording.cost_table(review.cost)), _plain(notes), ""]
    if undecided := [finding for finding in review.findings if finding.severity == "unchecked"]:
        lines += ["<details><summary>Not checked</summary>", "", *_findings(undecided, {}), "</details>", ""]
    return "\n".join(lines)


def _has(review: Review, severity: str) -> bool:
    return any(finding.severity == severity for finding in review.all_findings)


def _findings(findings: Iterable[Finding], quoted: Mapping[int, str]) -> list[str]:
    items, left_out = _as_many_as_fit([_item(entry, quoted) for entry in wording.entries(findings)])
    return [*items, *([f"- and {left_out} more, which `gpufleet check` lists"] if left_out else []), ""]


def _item(entry: Entry, quoted: Mapping[int, str]) -> str:
    first = entry.first
    where = f" {_code(entry.where)}, line {first.line}:" if entry.where else ""
    lines = [f"- {_MARKS[first.severity]} **{first.rule}**{where} {_prose(first.message)}"]
    if first.line and first.line in quoted:
        lines.append(f"  - {_code(quoted[first.line])}")
    return "\n".join([*lines, f"  - Fix: {_prose(first.fix)}"])


def _table(table: Table) -> Iterator[str]:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield row(table.header)
    yield row("---" if index < table.text_columns else "--:" for index in range(len(table.header)))
    rows, left_out = _as_many_as_fit([row(map(_plain, cells)) for cells in table.rows])
    yield from rows
    if left_out:
        yield row([f"and {left_out} more"])
    yield from (row(f"**{_plain(cell)}**" if cell else "" for cell in table.total), "")


def _as_many_as_fit(items: Sequence[str]) -> tuple[Sequence[str], int]:
    used = 0
    for index, item in enumerate(items):
        used += len(item) + 1
        if used > _LIST_CHARACTERS:
            return items[:index], len(items) - index
    return items, 0


def _prose(text: str) -> str:
    """Keeps the `code` of our own sentences. A user's backtick can only move where code starts and ends."""
    parts = re.split(r"`([^`]+)`(?!`)", _shortened(text))
    return "".join(_code(part) if index % 2 else _plain(part) for index, part in enumerate(parts))


def _code(text: str) -> str:
    shown = visible(_shortened(text))
    fence = "`" * (1 + max(map(len, re.findall(r"`+", shown)), default=0))
    return f"{fence} {shown} {fence}" if len(fence) > 1 or not shown else f"`{shown}`"


def _plain(text: str) -> str:
    escaped = re.sub(
        r"[\\`*_\[\]<>|~&$]|:(?=\S)|(?<=www)\.", r"\\\g<0>", visible(_shortened(text)), flags=re.IGNORECASE
    )
    # GitHub finds mentions, addresses and issue numbers after it has read the escapes.
    return re.sub(r"[@#]", r"\g<0>&#8203;", escaped)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"

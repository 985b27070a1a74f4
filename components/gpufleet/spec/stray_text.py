"""What a paste or a merge leaves in a stack file, which YAML's own errors do not name."""

import re

from gpufleet.findings import Finding, error

_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u3000]"
# Only where YAML needs a plain space. Inside a value, these are the user's text.
_MISPLACED_SPACE = re.compile(rf"^ *{_ODD_SPACE}|^ *-{_ODD_SPACE}|^[^#\"':]*(:\w+)?:{_ODD_SPACE}")
_SPACE_CAUSE = (
    "This line holds a no-break or other special space, which YAML reads as a letter.",
    "Retype the line's spaces. They often come with text that is copied from a web page or a chat.",
)
_CAUSES = {
    re.compile(r"^```"): ("This line is a Markdown code fence.", "Delete it, and the one that pairs with it."),
    re.compile(r"^<{7} "): ("A merge conflict starts here.", "Keep one side, and delete the marker lines."),
    _MISPLACED_SPACE: _SPACE_CAUSE,
}


def before_syntax_error(text: str, last_line: int) -> Finding | None:
    """The first stray text, up to the line at which the parser gave up."""
    for number, line in enumerate(text.split("\n")[:last_line], 1):
        for pattern, cause in _CAUSES.items():
            if pattern.match(line):
                return error("stack-file", "", *cause, number)
    return None


def in_key(key: str, line: int) -> Finding | None:
    """The file is valid YAML then, but the key has lost its place or its value."""
    return error("stack-file", "", *_SPACE_CAUSE, line) if _MISPLACED_SPACE.match(key) else None

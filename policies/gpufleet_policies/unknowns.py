"""Reading inputs that may be unknown. A rule that needs one is reported as not checked, never as passed."""

from collections.abc import Mapping
from typing import Any

from gpufleet_policies.resources import UNKNOWN

ONCE_KNOWN = "Make it a plain value, or rely on the policy pack during `pulumi up`, when it is known."


class CannotTell(Exception):
    """Ends a rule's work on one subject. What the rule had already decided stands."""

    def __init__(self, message: str, fix: str = ONCE_KNOWN) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


def known(value: Any, what: str) -> Any:
    if value is UNKNOWN:
        raise CannotTell(f"The value of {what} is not known at preview.")
    return value


def entries(value: Any, what: str) -> list[Any]:
    """A list that may be absent. Its items may still be unknown."""
    return value if isinstance(known(value, what), list) else []


def mapping(value: Any, what: str) -> Mapping[str, Any]:
    """A mapping that may be absent. Its values may still be unknown."""
    return value if isinstance(known(value, what), Mapping) else {}


def flag(value: Any, what: str) -> bool | None:
    """Providers spell a switch as a boolean in one resource and as text in the next. None when it is not set."""
    return None if known(value, what) in (None, "") else str(value).lower() == "true"


def count(value: Any, what: str) -> int | None:
    """A whole number, which may be written as text. None when it is not set or is no number."""
    written = str(known(value, what))
    return int(written) if written.isdecimal() and len(written) < 16 else None

"""Scalar types of the stack format. Pulumi has parsed the YAML before we see it, so `1.30` arrives as 1.3."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from gpufleet.spec.base import Invalid, squash, suggestion


def text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        raise Invalid("YAML read as a number, dropping any zeros at either end", "Put the value in quotes.")
    if not isinstance(value, str):
        raise Invalid("is not text", 'Write one value, in quotes if it holds `:` or `#`; "" is empty text.')
    if re.search(r"[\x00\ud800-\udfff]", value):
        raise Invalid("holds a character that no service accepts", "Remove it.")
    # Pulumi spells an unquoted date or time in its own way.
    if moment := re.fullmatch(r"([0-9]{4}-[0-9]{2}-[0-9]{2}) ([0-9:]{8}) \+0000 UTC", value):
        return moment[1] if moment[2] == "00:00:00" else f"{moment[1]}T{moment[2]}Z"
    return value


def line(value: Any) -> str:
    stripped = text(value).strip()
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", stripped):
        raise Invalid("holds a line break or a control character", "Write it on one line.")
    return stripped


def number(value: Any) -> float:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", value.strip()):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > 1e15 or math.isnan(value):
        raise Invalid("is not a plain number", "Write digits alone, with no unit.")
    return float(value)


def whole_number(value: Any) -> int:
    if not number(value).is_integer():
        raise Invalid("is not a whole number", "Write a whole number, such as 2.")
    return int(number(value))


def switch(value: Any) -> bool:
    word = str(value).strip().lower() if isinstance(value, bool | str) else ""
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise Invalid("is neither true nor false", "Write `true` or `false`.")
    return word in ("true", "yes", "on")


def seconds(value: Any) -> int:
    """Reads `90s`, `30m`, `2h`, `1h30m` or `7d`."""
    written = value.strip().lower().replace(" ", "") if isinstance(value, str) else ""
    if not re.fullmatch(r"([0-9]{1,6}[dhms])+", written):
        raise Invalid("is not a length of time", "Give a unit, such as `90s`, `45m` or `2h`.")
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    total = sum(int(count) * units[unit] for count, unit in re.findall(r"([0-9]+)([dhms])", written))
    if total == 0:
        raise Invalid("is no time at all", "Give a length above zero, such as `45m`.")
    return total


def _duration(value: Any) -> str:
    seconds(value)
    return str(value).strip().lower().replace(" ", "")


def one_of(*choices: str) -> BeforeValidator:
    """For a `Literal` field: `Annotated[Literal["a", "b"], one_of("a", "b")]` accepts any letter case."""

    def choose(value: Any) -> str:
        for choice in choices:
            if isinstance(value, str) and squash(value) == squash(choice):
                return choice
        close = suggestion(str(value), choices)
        hint = f"Did you mean `{close}`? " if close else ""
        raise Invalid("is not one of the choices", f"{hint}Write one of: {', '.join(choices)}.")

    return BeforeValidator(choose)


def matching(pattern: str, what: str, fix: str) -> AfterValidator:
    """For a text field; `what` is a noun, such as "a subnet id"."""

    def match(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise Invalid(f"is not {what}", fix)
        return value

    return AfterValidator(match)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


Text = Annotated[str, BeforeValidator(text)]
Line = Annotated[str, BeforeValidator(line)]
LineOrEmpty = Annotated[str, BeforeValidator(lambda value: "" if value is None else line(value))]
Number = Annotated[float, BeforeValidator(number)]
Count = Annotated[int, Field(ge=0), BeforeValidator(whole_number)]
Positive = Annotated[int, Field(ge=1), BeforeValidator(whole_number)]
Switch = Annotated[bool, BeforeValidator(switch)]
Duration = Annotated[str, BeforeValidator(_duration)]  # `seconds` reads it
OneOrMany = BeforeValidator(_listed)  # for a tuple field: a lone item needs no brackets
Lines = Annotated[tuple[Line, ...], OneOrMany]

_LABEL_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_HELP = "Use at most 63 ASCII letters, digits, `-`, `_` and `.`, with a letter or digit at each end"
_DOMAIN = r"(?=[^/]{1,253}/)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
LabelKey = Annotated[
    Line,
    matching(f"({_DOMAIN}/)?{_LABEL_NAME}", "a Kubernetes label key", f"{_LABEL_HELP}, after any `domain/` prefix."),
]
LabelValue = Annotated[LineOrEmpty, matching(f"({_LABEL_NAME})?", "a Kubernetes label value", f"{_LABEL_HELP}.")]
Key = Annotated[Line, matching(_LABEL_NAME, "usable as a name", f"{_LABEL_HELP}.")]

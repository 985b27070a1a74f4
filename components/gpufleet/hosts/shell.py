"""Writes shell text in which every value stays a value."""

import shlex
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import PurePosixPath

Value = str | int | Sequence[str] | Mapping[str, str | int]


def packaged(path: str) -> str:
    """The text of a file that ships beside this module."""
    return files(__package__).joinpath(path).read_text(encoding="utf-8")


def variables(values: Mapping[str, Value]) -> str:
    """Bash assignments. A sequence becomes an array, and a mapping an associative one."""
    lines = ["# shellcheck shell=bash disable=SC2016,SC2034"]
    for name, value in values.items():
        if isinstance(value, str | int):
            lines.append(f"{name}={_quoted(value)}")
        elif isinstance(value, Mapping):
            pairs = " ".join(f"[{_quoted(key)}]={_quoted(item)}" for key, item in value.items())
            lines.append(f"declare -A {name}=({pairs})")
        else:
            lines.append(f"{name}=({' '.join(map(_quoted, value))})")
    return "\n".join(lines) + "\n"


def writing(contents: Mapping[str, str]) -> str:
    """Commands that write these files, by path. Each gets a final line break."""
    folders = sorted({str(PurePosixPath(path).parent) for path in contents} - {"."})
    commands = [f"mkdir -p {shlex.join(folders)}\n"] if folders else []
    for path, content in contents.items():
        end = "END_OF_FILE"
        while end in content:
            end += "_"
        body = content if content.endswith("\n") or not content else content + "\n"
        commands.append(f"cat >{shlex.quote(path)} <<'{end}'\n{body}{end}\n")
    return "".join(commands)


def _quoted(value: str | int) -> str:
    # Always in quotes, or ShellCheck takes a value such as `head` for a command.
    return "'" + str(value).replace("'", "'\\''") + "'"

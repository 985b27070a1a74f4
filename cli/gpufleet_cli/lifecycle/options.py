"""The arguments that `ephemeral`, `reap` and `recover` share."""

import re
from pathlib import Path

import typer

from gpufleet.spec.project import Project
from gpufleet_cli.stacks import StackRef


def checked_id(run_id: str | None) -> str | None:
    """It becomes part of a stack's name, a label and a namespace's name."""
    if run_id is None:
        return None
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?", run_id.lower()):
        problem = f"Got {run_id!r}. Use at most 32 letters, digits and inner hyphens, such as pr-123."
        raise typer.BadParameter(problem, param_hint="--id")
    return run_id.lower()


def project_of(found: StackRef) -> Project:
    if found.project is None:
        raise typer.BadParameter(
            f"{found.path} is in no Pulumi project. `gpufleet init` starts one.", param_hint="STACK"
        )
    return found.project


def pulumi_name(argument: str | None, found: StackRef) -> str:
    """With the organisation, if the argument names one."""
    return argument if argument and not Path(argument).is_file() else found.name

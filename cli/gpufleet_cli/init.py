"""`gpufleet init`."""

import re
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"


class Target(StrEnum):
    ROSA = "rosa"
    OKE = "oke"
    HOSTS = "hosts"


class Cloud(StrEnum):
    AWS = "aws"
    OCI = "oci"
    NONE = "none"


class System(StrEnum):
    HTCONDOR = "htcondor"
    DETERMINED = "determined"
    TENSOROPERA = "tensoropera"


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="Where the project goes.")],
    target: Annotated[Target, typer.Option(case_sensitive=False, help="What the pools join.")],
    new_cluster: Annotated[
        bool, typer.Option("--new-cluster", help="With oke: build the network and the cluster too.")
    ] = False,
    cloud: Annotated[
        Cloud | None,
        typer.Option(case_sensitive=False, help="With hosts: aws (the default), oci, or none for your own machines."),
    ] = None,
    system: Annotated[System | None, typer.Option(case_sensitive=False, help="With hosts: what they run.")] = None,
    name: Annotated[str | None, typer.Option(help="The Pulumi project's name. By default, the folder's.")] = None,
    stack: Annotated[str, typer.Option(help="The first stack's name.")] = "dev",
) -> None:
    """Start a project: a program, a stack, a policy config, editor schemas and GitHub workflows."""
    from importlib.metadata import distribution

    from gpufleet_cli.scaffold.dependency import dependency_on
    from gpufleet_cli.scaffold.project import Choices, project_files, write_project

    for option, given, wanted in (
        ("--new-cluster", new_cluster, Target.OKE),
        ("--cloud", cloud, Target.HOSTS),
        ("--system", system, Target.HOSTS),
    ):
        if given and target is not wanted:
            raise typer.BadParameter(f"It goes with `--target {wanted}`.", param_hint=option)
    name = name or re.sub(r"[^A-Za-z0-9_.-]+", "-", folder.resolve().name).strip("-_.")[:100] or "gpus"
    for option, word in (("--name", name), ("--stack", stack)):
        if not re.fullmatch(_NAME, word):
            problem = f"Got {word!r}. Use up to 100 letters, digits, `-`, `_` and `.`, starting with a letter or digit."
            raise typer.BadParameter(problem, param_hint=option)

    dependency = dependency_on(distribution("gpufleet"))
    cloud = cloud or (Cloud.OCI if target is Target.OKE else Cloud.AWS)
    try:
        contents = project_files(Choices(name, stack, target, cloud, system, new_cluster), dependency)
        # A new repository often has these already.
        kept = [path for path in ("README.md", ".gitignore", ".vscode/settings.json") if (folder / path).exists()]
        contents = {path: content for path, content in contents.items() if path not in kept}
        if taken := [path for path in contents if (folder / path).exists()]:
            raise typer.BadParameter(f"{folder} already has {', '.join(taken)}. Nothing was written.", param_hint="DIR")
        write_project(folder, contents)
    except OSError as failure:
        problem = f"Cannot write {failure.filename or folder}: {failure.strerror}. Nothing was written."
        raise typer.BadParameter(problem, param_hint="DIR") from None

    typer.echo(f"Wrote {len(contents)} files to {folder}. Put your own values in stacks/Pulumi.{stack}.yaml, then:\n")
    steps = (
        f"cd {shlex.quote(str(folder))}",
        "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        f".venv/bin/gpufleet check {stack}",
        f"pulumi stack init {stack}",
        "pulumi up --policy-pack policies --policy-pack-config policy-config.json",
    )
    typer.echo("\n".join(f"  {step}" for step in steps))
    for note in filter(None, (dependency.caveat, kept and f"Kept your own {', '.join(kept)}.", _below_root(folder))):
        typer.echo(f"\n{note}")


def _below_root(folder: Path) -> str | None:
    folder = folder.resolve()
    root = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), folder)
    if root == folder:
        return None
    return (
        f"GitHub runs workflows only from a repository's root. Move .github to {root}, and set "
        f"`defaults.run.working-directory` in each workflow to {folder.relative_to(root)}."
    )

"""`gpufleet schema`."""

from typing import Annotated

import typer


def command(
    policy_config: Annotated[
        bool, typer.Option("--policy-config", help="Print the policy config's schema instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of a stack file, for an editor."""
    from gpufleet_cli.scaffold.schemas import as_text, policy_config_schema, stack_schema

    typer.echo(as_text(policy_config_schema() if policy_config else stack_schema()), nl=False)

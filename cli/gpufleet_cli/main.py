"""The `gpufleet` command. Each subcommand's module imports what it needs only when it runs."""

import sys
import traceback
from importlib import import_module

import typer

from gpufleet.collector import collect_seldom
from gpufleet.findings import Refusal

COMMANDS = ("check", "doctor", "sandbox", "ephemeral", "reap", "recover", "init", "catalog", "schema", "bootstrap")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _root() -> None:
    """Does what Pulumi does not. To deploy, run `pulumi up`."""


for _name in COMMANDS:
    app.command(_name)(import_module(f"gpufleet_cli.{_name}").command)


def main() -> None:
    collect_seldom()
    try:
        app()
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(1)
    except Exception:  # a bug of ours must not look like a finding, which exits with 1
        traceback.print_exc()
        sys.exit(2)

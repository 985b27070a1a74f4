"""The Pulumi program: read the stack, build a GpuFleet."""

import json
from typing import Any

import pulumi

from gpufleet.findings import Refusal
from gpufleet.report import report
from gpufleet.spec.parse import parse
from gpufleet.stack import Stack


def run() -> None:
    try:
        parsed = parse(_fleet_config())
        report(parsed.findings)
        # Imported late, so that a bad stack is refused before any cloud's SDK loads.
        from gpufleet.fleet import GpuFleet

        fleet = GpuFleet("gpufleet", parsed.require(), Stack(pulumi.get_project(), pulumi.get_stack(), _secrets()))
    except Refusal as refusal:
        raise pulumi.RunError(f"gpufleet refused this stack, and changed nothing.\n{refusal}") from None
    for name, value in fleet.outputs.items():
        pulumi.export(name, value)


def _fleet_config() -> Any:
    written = pulumi.runtime.get_config("gpufleet:fleet")
    try:
        return json.loads(written) if written else None
    except ValueError:
        return written


def _secrets() -> dict[str, str]:
    config = pulumi.runtime.config.get_config_env()
    names = [key for key in config if key.startswith("gpufleet:") and key != "gpufleet:fleet"]
    return {name.removeprefix("gpufleet:"): config[name] for name in names}

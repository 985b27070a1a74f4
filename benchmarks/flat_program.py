"""The baseline for `pulumi preview`: gpufleet's imports and lookups, then a deployed state's resources in one loop."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime.rpc import _special_secret_sig as SECRET
from pulumi.runtime.rpc import _special_sig_key as SIGNATURE

from gpufleet.collector import collect_seldom


def revived(value: Any) -> Any:
    if isinstance(value, list):
        return [revived(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(SIGNATURE) == SECRET:
        return pulumi.Output.secret(json.loads(value["plaintext"]))
    return {key: revived(item) for key, item in value.items()}


def look_up() -> None:
    from gpufleet.spec.fleet import FleetSpec
    from gpufleet.stack import Stack
    from gpufleet.survey import survey

    spec = FleetSpec.model_validate(pulumi.Config("gpufleet").require_object("fleet"))
    survey(spec, Stack(pulumi.get_project(), pulumi.get_stack()))


def register(record: dict[str, Any], made: dict[str, Any]) -> pulumi.Resource:
    token, name, inputs = record["type"], record["urn"].rpartition("::")[2], revived(record.get("inputs", {}))
    options = pulumi.ResourceOptions(
        parent=made.get(record.get("parent", "")),
        provider=made.get(record.get("provider", "").rpartition("::")[0]),
        depends_on=[made[urn] for urn in record.get("dependencies", ())],
        protect=record.get("protect"),
        retain_on_delete=record.get("retainOnDelete"),
        additional_secret_outputs=record.get("additionalSecretOutputs"),
    )
    if token.startswith("pulumi:providers:"):
        options.version = inputs.pop("version", None)
        return pulumi.ProviderResource(token.rpartition(":")[2], name, inputs, options)
    if record["custom"]:
        return pulumi.CustomResource(token, name, inputs, options)
    component = pulumi.ComponentResource(token, name, inputs, options)
    component.register_outputs(revived(record.get("outputs", {})))
    return component


def main() -> None:
    collect_seldom()
    for module in json.loads(Path("modules.json").read_text()):
        import_module(module)
    look_up()
    root, *records = json.loads(Path("state.json").read_text())["deployment"]["resources"]
    made: dict[str, Any] = {}
    for record in records:
        if not (record["type"].startswith("pulumi:providers:") and "::default" in record["urn"]):
            made[record["urn"]] = register(record, made)
    for name, value in revived(root["outputs"]).items():
        pulumi.export(name, value)

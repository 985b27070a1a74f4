"""The provider of `GpuGate`. Stacks' state holds this class's import path: it can never move."""

import hashlib
import json
from importlib import import_module

from pulumi.dynamic import CreateResult, DiffResult, ResourceProvider, UpdateResult
from pulumi.output import contains_unknowns

from gpufleet.health.gate import Props, open_api
from gpufleet.health.proving import prove
from gpufleet.health.vigil import Inspect
from gpufleet.health.wanted import WantedPool
from gpufleet.spec.fleet import FleetSpec
from gpufleet.stack import Stack

_NOT_GUARDED = ("timeout",)


class GpuGateProvider(ResourceProvider):
    serialize_as_secret_always = False

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        # At a preview, and before a pool is replaced, what the gate guards may not be known yet.
        unknown = contains_unknowns([news["pools"], news["software"]])
        return DiffResult(changes=unknown or olds["fingerprints"] != fingerprints(news))

    def create(self, props: Props) -> CreateResult:
        return CreateResult(props["namespace"], _proven(props, {}))

    def update(self, _id: str, olds: Props, news: Props) -> UpdateResult:
        same = olds["fingerprints"].items() & fingerprints(news).items()
        return UpdateResult(_proven(news, {key: olds["proven"][key] for key, _ in same}))


def fingerprints(props: Props) -> dict[str, str]:
    """By key, a digest of all that calls for the pool to be proven again."""
    found = {}
    for pool in props["pools"]:
        guarded = {key: value for key, value in pool.items() if key not in _NOT_GUARDED}
        text = json.dumps([guarded, props["software"]], sort_keys=True)
        found[pool["key"]] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return found


def cloud_spec(spec: FleetSpec) -> str:
    """The spec as the gate takes it, to ask the cloud about a pool that stalls."""
    return spec.model_dump_json(by_alias=True, exclude_unset=True)


def _proven(props: Props, earlier: Props) -> Props:
    pools = [WantedPool.model_validate(pool) for pool in props["pools"]]
    proven = prove(open_api(props), props["namespace"], pools, earlier, _inspector(props))
    return {"proven": proven, "fingerprints": fingerprints(props)}


def _inspector(props: Props) -> Inspect | None:
    if not (cloud := props.get("cloud")):
        return None
    kubeconfig = props["locator"].get("kubeconfig")
    stack = Stack(cloud["project"], cloud["stack"], {"kubeconfig": kubeconfig} if kubeconfig else {})
    # The target is a layer above, so it is named by an input. Its SDK loads only if a pool stalls.
    return lambda: import_module(cloud["target"]).TARGET.inspect(FleetSpec.model_validate_json(cloud["spec"]), stack)

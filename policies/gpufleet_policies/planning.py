"""Runs a Pulumi program with no engine, and returns what it registers."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import mocks, settings
from pulumi.runtime.proto import resource_pb2
from pulumi.runtime.stack import wait_for_rpcs

from gpufleet.spec.fleet import FleetSpec
from gpufleet.stack import Stack
from gpufleet.survey import Survey
from gpufleet_policies.resources import Options, Resource, from_wire

ROOT_TYPE = "pulumi:pulumi:Stack"
# What the program says through `pulumi.log` arrives here.
PROGRAM_LOG = logging.getLogger("gpufleet.plan")
PROGRAM_LOG.addHandler(logging.NullHandler())

Outputs = Callable[[Resource], Mapping[str, Any] | None]


def plan_fleet(spec: FleetSpec, stack: Stack, survey: Survey, outputs: Outputs | None = None) -> list[Resource]:
    from gpufleet.fleet import GpuFleet

    return plan_program(lambda: GpuFleet("gpufleet", spec, stack, survey), stack, outputs)


def plan_program(program: Callable[[], object], stack: Stack, outputs: Outputs | None = None) -> list[Resource]:
    """The resources of a first preview, in which ids and computed outputs are unknown, sorted by URN.

    With `outputs` it is an update instead: each id is `<name>-id`, and `outputs` supplies what the cloud computes.
    """
    monitor = _Recorder(stack, outputs)

    async def run() -> None:
        settings.reset_options()
        mocks.set_mocks(monitor.mocks, stack.project, stack.name, outputs is None, PROGRAM_LOG, monitor)
        try:
            program()
        finally:
            # The SDK's wait for outputs scans them all whenever one ends, so let the registrations finish first.
            await asyncio.sleep(0)
            await wait_for_rpcs(await_all_outstanding_tasks=False)
            await wait_for_rpcs()

    # Pulumi keeps its state in context variables, so an empty context leaves the caller's as it was.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(run(), context=contextvars.Context())
    return [monitor.recorded[urn] for urn in sorted(monitor.recorded)]


class _NoCloud(mocks.Mocks):
    def call(self, args: mocks.MockCallArgs) -> Any:
        raise RuntimeError(f"The program calls {args.token}, which an offline plan cannot answer.")

    def new_resource(self, args: mocks.MockResourceArgs) -> Any:
        """Reached only by `Resource.get`, as `_Recorder` answers registrations itself."""
        return args.resource_id, args.inputs


class _Recorder(mocks.MockMonitor):
    """Plain mocks see neither options nor links; a monitor does."""

    def __init__(self, stack: Stack, outputs: Outputs | None) -> None:
        super().__init__(_NoCloud())
        self.recorded: dict[str, Resource] = {}
        self._stack = stack
        self._outputs = outputs

    def make_urn(self, parent: str, type_: str, name: str) -> str:
        """The engine's URN, which names the type of every ancestor."""
        ancestors = parent.split("::")[2] if parent else ROOT_TYPE
        qualified = type_ if ancestors == ROOT_TYPE else f"{ancestors}${type_}"
        return f"urn:pulumi:{self._stack.name}::{self._stack.project}::{qualified}::{name}"

    def RegisterResource(self, request: Any) -> Any:
        urn = self.make_urn(request.parent, request.type, request.name)
        if request.type == ROOT_TYPE:
            return resource_pb2.RegisterResourceResponse(urn=urn)
        resource = _record(urn, request)
        if self.recorded.setdefault(urn, resource) is not resource:
            raise RuntimeError(f"Two resources have the URN {urn}.")
        state = Struct()
        state.CopyFrom(request.object)
        if self._outputs is None:
            return resource_pb2.RegisterResourceResponse(urn=urn, object=state)
        state.update(self._outputs(resource) or {})
        return resource_pb2.RegisterResourceResponse(urn=urn, id=f"{request.name}-id", object=state)


def _record(urn: str, request: Any) -> Resource:
    inputs, secrets = from_wire(MessageToDict(request.object))
    aliased = [alias.spec.name or alias.urn.rpartition("::")[2] for alias in request.aliases]
    return Resource(
        urn=urn,
        type=request.type,
        name=request.name,
        inputs=inputs,
        parent=request.parent if request.parent and f"::{ROOT_TYPE}::" not in request.parent else None,
        provider=request.provider.rpartition("::")[0] or None,
        dependencies=tuple(sorted(request.dependencies)),
        input_dependencies={key: tuple(sorted(on.urns)) for key, on in request.propertyDependencies.items() if on.urns},
        secrets=secrets,
        options=Options(
            protect=request.protect,
            retain_on_delete=request.retainOnDelete,
            delete_before_replace=request.deleteBeforeReplace,
            ignore_changes=tuple(request.ignoreChanges),
            replace_on_changes=tuple(request.replaceOnChanges),
            aliases=tuple(name for name in aliased if name),
            secret_outputs=tuple(request.additionalSecretOutputs),
            timeouts=MessageToDict(request.customTimeouts),
            import_id=request.importId or None,
        ),
    )

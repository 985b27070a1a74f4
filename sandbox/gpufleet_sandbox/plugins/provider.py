"""The gRPC side of a stand-in plugin: one instance of a provider, as the engine sees it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from google.rpc.status_pb2 import Status
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc

from gpufleet_sandbox.plugins.handler import Handler, Package, Properties, ProviderError, Resource
from gpufleet_sandbox.plugins.properties import changed_paths, decode, drifted, encode

_NO_CHANGES = provider_pb2.DiffResponse(changes=provider_pb2.DiffResponse.DIFF_NONE)


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    """It takes no secrets, so the engine unwraps them, and marks as secret each output whose input was."""

    def __init__(self, package: Package, version: str, record_crash: Callable[[], None]) -> None:
        self._package = package
        self._version = version
        self._record_crash = record_crash
        self._config: Properties = {}
        self.abandoned = threading.Event()

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=self._version)

    def Handshake(self, request: Any, context: Any) -> Any:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "Configure says what this provider supports.")

    def GetSchema(self, request: Any, context: Any) -> Any:
        return provider_pb2.GetSchemaResponse(schema="{}")

    def CheckConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(self, request: Any, context: Any) -> Any:
        old, new = decode(request.old_inputs), decode(request.news)
        changed = [path for path in changed_paths(old, new) if not path.startswith("__")]
        return _difference(changed, self._package.config_replacements(old, new))

    def Configure(self, request: Any, context: Any) -> Any:
        self._config = decode(request.args)
        return provider_pb2.ConfigureResponse(supportsPreview=True)

    def Cancel(self, request: Any, context: Any) -> Any:
        self.abandoned.set()
        return Empty()

    def Check(self, request: Any, context: Any) -> Any:
        with self._step(request, context, inputs=request.news, old_inputs=request.olds) as (handler, resource):
            faults = self._package.faults(resource.type, resource.inputs)
            failures = [provider_pb2.CheckFailure(property=path, reason=f"{path}: {why}") for path, why in faults]
            inputs = resource.inputs if faults else handler.check(resource)
            return provider_pb2.CheckResponse(inputs=encode(inputs, handler.secret_outputs), failures=failures)

    def Diff(self, request: Any, context: Any) -> Any:
        given = {"inputs": request.news, "old_inputs": request.old_inputs, "state": request.olds}
        with self._step(request, context, **given) as (handler, resource):
            changed = list(changed_paths(resource.old_inputs, resource.inputs))
            replaces = handler.replacements(resource, changed)
            return _difference(changed, replaces, bool(replaces) and handler.deletes_first(resource))

    def Create(self, request: Any, context: Any) -> Any:
        with self._step(request, context, inputs=request.properties) as (handler, resource):
            id, outputs = ("", {}) if request.preview else handler.create(resource)
            return provider_pb2.CreateResponse(id=id, properties=_state(handler, resource.inputs, outputs))

    def Read(self, request: Any, context: Any) -> Any:
        with self._step(request, context, inputs=request.inputs, state=request.properties) as (handler, resource):
            live = handler.read(resource)
            if live is None:
                return provider_pb2.ReadResponse()
            state = {**resource.state, **live}
            inputs = encode(drifted(resource.inputs, resource.state, state), handler.secret_outputs)
            return provider_pb2.ReadResponse(id=request.id, properties=_state(handler, state), inputs=inputs)

    def Update(self, request: Any, context: Any) -> Any:
        given = {"inputs": request.news, "old_inputs": request.old_inputs, "state": request.olds}
        with self._step(request, context, **given) as (handler, resource):
            stale = {*resource.old_inputs, *handler.volatile_outputs}
            computed = {name: value for name, value in resource.state.items() if name not in stale}
            outputs = {} if request.preview else handler.update(resource)
            return provider_pb2.UpdateResponse(properties=_state(handler, computed, resource.inputs, outputs))

    def Delete(self, request: Any, context: Any) -> Any:
        with self._step(request, context, inputs=request.old_inputs, state=request.properties) as (handler, resource):
            handler.delete(resource)
            return Empty()

    @contextmanager
    def _step(self, request: Any, context: Any, **properties: Any) -> Iterator[tuple[Handler, Resource]]:
        _, _, types, name = request.urn.split("::", 3)
        token = types.rpartition("$")[2]
        handler = self._package.handler(token)
        if handler is None:
            raise context.abort(grpc.StatusCode.UNKNOWN, f"The sandbox does not simulate {token}.")
        decoded: dict[str, Any] = {field: decode(struct) for field, struct in properties.items()}
        resource = Resource(token, name, getattr(request, "id", ""), config=self._config, **decoded)
        try:
            yield handler, replace(resource, timeout=getattr(request, "timeout", 0) or None, abandoned=self.abandoned)
        except ProviderError as failure:
            if failure.id:
                _attach_partial_state(context, handler, resource, failure)
            context.abort(grpc.StatusCode.UNKNOWN, str(failure))
        except Exception as crash:
            if not self.abandoned.is_set():
                self._record_crash()
            context.abort(grpc.StatusCode.UNKNOWN, f"The sandbox's stand-in for {token} crashed: {crash!r}")


def _state(handler: Handler, *layers: Properties) -> Any:
    return encode({name: value for layer in layers for name, value in layer.items()}, handler.secret_outputs)


def _difference(changed: list[str], replaces: list[str], delete_first: bool = False) -> Any:
    if not changed:
        return _NO_CHANGES
    return provider_pb2.DiffResponse(
        changes=provider_pb2.DiffResponse.DIFF_SOME,
        diffs=sorted({path.partition(".")[0] for path in changed}),
        replaces=sorted({path.partition(".")[0] for path in replaces}),
        deleteBeforeReplace=delete_first,
    )


def _attach_partial_state(context: Any, handler: Handler, resource: Resource, failure: ProviderError) -> None:
    half_made = provider_pb2.ErrorResourceInitFailed(
        id=failure.id or "",
        properties=_state(handler, resource.state, resource.inputs, failure.outputs),
        inputs=_state(handler, resource.inputs),
        reasons=[str(failure)],
    )
    status = Status(code=grpc.StatusCode.UNKNOWN.value[0], message=str(failure))
    status.details.add().Pack(half_made)
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])

"""A live copy of the cluster's objects, kept by watches, and the writes that change them."""

import json
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from gpufleet.kube.api import CRD, Kind, KubeError, Object
from gpufleet_sandbox.cluster.kinds import crd_name, group_of
from gpufleet_sandbox.cluster.objects import dig, digest, labels_of, name_of, namespace_of, now
from gpufleet_sandbox.simulation import ClusterApi

_DIGEST = "gpufleet/simulated"
# The object or its namespace has gone or changed since we looked. The next pass sees how things stand.
_OVERTAKEN = (403, 404, 405, 409)


@dataclass
class _Watch:
    objects: dict[tuple[str, str], Object] = field(default_factory=dict)
    version: int = 0  # the watch has told of everything up to here
    connection: HTTPSConnection | None = None


class Store:
    """A kind is watched from the first time that it is read. `changed` is called on any news, and to retry."""

    def __init__(self, api: ClusterApi, changed: Callable[[], None]) -> None:
        self._api = api
        self._changed = changed
        self._tls = ssl.create_default_context(cafile=api.ca_file)
        self._watches: dict[Kind, _Watch] = {}
        self._lock = threading.Lock()
        self._calling = threading.Lock()
        self._connection = self._connect(timeout=60)
        self._stopping = threading.Event()
        self.overtaken = False

    def all(self, kind: Kind, namespace: str | None = None) -> list[Object]:
        watch = self._watch(kind)
        with self._lock:
            return [found for key, found in watch.objects.items() if namespace in (None, key[0])]

    def get(self, kind: Kind, name: str, namespace: str = "") -> Object | None:
        return self._watch(kind).objects.get((namespace, name))

    def fetch(self, kind: Kind) -> list[Object]:
        """From the API server itself."""
        return self._list(kind)[0]

    def knows(self, kind: Kind) -> bool:
        if "." not in group_of(kind) or group_of(kind) in ("apiextensions.k8s.io", "networking.k8s.io"):
            return True
        conditions = dig(self.get(CRD, crd_name(kind)), "status", "conditions") or ()
        return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)

    def is_current(self) -> bool:
        """Asks the API server whether any news is still on its way."""
        return all(
            {(found["metadata"]["uid"], _version(found)) for found in self.fetch(kind)}
            == {(found["metadata"]["uid"], _version(found)) for found in self.all(kind)}
            for kind in list(self._watches)
        )

    def apply(self, kind: Kind, body: Object) -> Object | None:
        """Makes or updates the object, unless this is what it was last given."""
        live, stamp = self.get(kind, name_of(body), namespace_of(body)), digest(body)
        if dig(live, "metadata", "annotations", _DIGEST) == stamp:
            return live
        metadata = {**body["metadata"], "annotations": {**body["metadata"].get("annotations", {}), _DIGEST: stamp}}
        path = f"{_path(kind, body)}?fieldManager=simulator&force=true"
        return self._write(kind, "PATCH", path, {**body, "metadata": metadata}, "apply-patch+yaml")

    def create(self, kind: Kind, body: Object) -> Object | None:
        return self._write(kind, "POST", _path(kind, body).rpartition("/")[0], body, "json")

    def patch(self, kind: Kind, found: Object, changes: Object, subresource: str = "") -> None:
        guarded = {**changes, "metadata": {**changes.get("metadata", {}), "uid": found["metadata"]["uid"]}}
        self._write(kind, "PATCH", _path(kind, found) + subresource, guarded, "merge-patch+json")

    def label(self, kind: Kind, found: Object, labels: Mapping[str, str | None]) -> None:
        """None removes a label."""
        live = self.get(kind, name_of(found), namespace_of(found)) or found
        if changes := {key: value for key, value in labels.items() if labels_of(live).get(key) != value}:
            self.patch(kind, live, {"metadata": {"labels": changes}})

    def report(self, kind: Kind, found: Object, **status: object) -> None:
        """Sets these fields of the status, if any differs. Conditions are given their time here."""
        live = dict(found.get("status") or {})
        live["conditions"] = [
            {key: value for key, value in each.items() if not key.endswith("Time")}
            for each in live.get("conditions") or ()
        ]
        if any(live.get(key) != value for key, value in status.items()):
            if isinstance(conditions := status.get("conditions"), list):
                status["conditions"] = [{**each, "lastTransitionTime": now()} for each in conditions]
            self.patch(kind, found, {"status": status}, "/status")

    def finalize(self, kind: Kind, found: Object, finalizer: str, hold: bool) -> None:
        held = found["metadata"].get("finalizers") or []
        if (finalizer in held) != hold:
            wanted = [*held, finalizer] if hold else [each for each in held if each != finalizer]
            self.patch(kind, found, {"metadata": {"finalizers": wanted, "resourceVersion": str(_version(found))}})

    def delete(self, kind: Kind, found: Object, at_once: bool = False) -> None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": found["metadata"]["uid"]}}
        self._write(
            kind, "DELETE", _path(kind, found), options | ({"gracePeriodSeconds": 0} if at_once else {}), "json"
        )

    def stop(self) -> None:
        self._stopping.set()
        for watch in list(self._watches.values()):
            if stream := watch.connection and watch.connection.sock:
                with suppress(OSError):
                    socket.socket.shutdown(stream, socket.SHUT_RDWR)  # beneath TLS, which another thread is reading
        self._connection.close()

    def _write(self, kind: Kind, method: str, path: str, body: Object, content_type: str) -> Object | None:
        try:
            answer = self._call(method, path, body, content_type)
        except KubeError as failure:
            if failure.status not in _OVERTAKEN and "metadata.uid" not in str(failure):
                raise
            self.overtaken = True
            return None
        if (watch := self._watches.get(kind)) and method != "DELETE":
            with self._lock:
                if _version(answer) > watch.version:
                    _keep(watch, answer)
        self._changed()
        return answer

    def _call(self, method: str, path: str, body: Object | None = None, content_type: str = "json") -> Object:
        with self._calling:
            # The server may have closed a connection that sat idle, so a used one earns a second try.
            for fresh in (self._connection.sock is None, True):
                try:
                    self._send(self._connection, method, path, json.dumps(body) if body else None, content_type)
                    response = self._connection.getresponse()
                    text = response.read().decode()
                    break
                except (OSError, HTTPException) as failure:
                    self._connection.close()
                    if fresh:
                        raise KubeError(f"{method} {path}: {failure!r}") from None
        if response.status >= 400:
            raise KubeError(json.loads(text)["message"] if text.startswith("{") else text, response.status)
        return dict(json.loads(text))

    def _send(self, connection: HTTPSConnection, method: str, path: str, body: str | None, content_type: str) -> None:
        headers = {"Authorization": f"Bearer {self._api.token}", "Content-Type": f"application/{content_type}"}
        connection.request(method, path, body, headers)

    def _connect(self, timeout: float | None) -> HTTPSConnection:
        return HTTPSConnection(urlsplit(self._api.url).netloc, timeout=timeout, context=self._tls)

    def _list(self, kind: Kind) -> tuple[list[Object], int]:
        try:
            page = self._call("GET", f"{_root(kind)}/{kind.plural}")
        except KubeError as failure:
            if failure.status == 404:
                return [], 0
            raise
        return [{"apiVersion": kind.api_version, "kind": kind.kind, **item} for item in page["items"]], _version(page)

    def _watch(self, kind: Kind) -> _Watch:
        if watch := self._watches.get(kind):
            return watch
        if not self.knows(kind):
            return _Watch()
        watch = _Watch()
        self._reload(kind, watch)
        if self._watches.setdefault(kind, watch) is watch:
            threading.Thread(target=self._follow, args=(kind, watch), daemon=True).start()
        return self._watches[kind]

    def _reload(self, kind: Kind, watch: _Watch) -> None:
        items, version = self._list(kind)
        if not version and self.knows(kind):
            return  # a server that is starting does not serve the kind yet, which does not mean that it is empty
        with self._lock:
            before = watch.objects
            watch.objects, watch.version = {_key(item): item for item in items}, version
        if before or items:
            self._changed()

    def _follow(self, kind: Kind, watch: _Watch) -> None:
        """A watch ends when the API server restarts or its kind is removed; a new list then fills the gap."""
        while not self._stopping.is_set():
            with suppress(OSError, HTTPException, ValueError), closing(self._connect(timeout=None)) as connection:
                watch.connection = connection
                path = f"{_root(kind)}/{kind.plural}?watch=true&resourceVersion={watch.version}"
                self._send(connection, "GET", path, None, "json")
                response = connection.getresponse()
                while response.status == 200 and not self._stopping.is_set() and (line := response.readline()):
                    if (event := json.loads(line))["type"] == "ERROR":
                        break
                    self._hear(watch, event["type"], event["object"])
            while not self._stopping.wait(0.3):
                with suppress(KubeError):
                    self._reload(kind, watch)
                    if self.knows(kind):
                        break

    def _hear(self, watch: _Watch, change: str, found: Object) -> None:
        with self._lock:
            watch.version = _version(found)
            known = watch.objects.get(_key(found))
            if known and _version(known) >= watch.version and change != "DELETED":
                return
            if change != "DELETED":
                _keep(watch, found)
            elif known and known["metadata"]["uid"] == found["metadata"]["uid"]:
                del watch.objects[_key(found)]
        self._changed()


def _keep(watch: _Watch, found: Object) -> None:
    found["metadata"].pop("managedFields", None)
    watch.objects[_key(found)] = found


def _key(found: Object) -> tuple[str, str]:
    return namespace_of(found), name_of(found)


def _version(found: Object) -> int:
    return int(found["metadata"]["resourceVersion"])


def _root(kind: Kind) -> str:
    return f"/apis/{kind.api_version}" if group_of(kind) else f"/api/{kind.api_version}"


def _path(kind: Kind, found: Object) -> str:
    scope = f"/namespaces/{namespace_of(found)}" if kind.namespaced else ""
    return f"{_root(kind)}{scope}/{kind.plural}/{name_of(found)}"

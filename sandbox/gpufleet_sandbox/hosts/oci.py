"""What a host on OCI can reach, and Object Storage."""

import re
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from werkzeug.wrappers import Request, Response

from gpufleet.catalog.machines import find_machine_type
from gpufleet_sandbox.hosts.oci_handlers import LUSTRE_ADDRESS, MOUNT_TARGET_ADDRESS, host_handlers
from gpufleet_sandbox.hosts.premises import Host, Premises
from gpufleet_sandbox.oci import compute
from gpufleet_sandbox.oci.simulator import OciSimulator
from gpufleet_sandbox.oci.tenancy import Object, ServiceError, not_found
from gpufleet_sandbox.plugins.handler import Handlers
from gpufleet_sandbox.simulation import Context

_NAMESPACE = "sandbox"
_PAGE = 2
_LISTS = {
    "/20160918/volumes": "volume",
    "/20160918/volumeAttachments": "volumeattachment",
    "/20171215/fileSystems": "filesystem",
    "/20171215/mountTargets": "mounttarget",
    "/20171215/exports": "export",
    "/20180608/secrets": "vaultsecret",
    "/20180608/vaults": "vault",
    "/20250228/lustreFileSystems": "lustrefilesystem",
}
_STATEMENT = re.compile(
    r"Allow dynamic-group id (\S+) to (read|manage) (\S+) in (?:tenancy|compartment id \S+) where (.*)"
)


class OciPremises(Premises):
    def __init__(self, context: Context) -> None:
        oci = context.simulator(OciSimulator)
        self._compute, self._tenancy = oci.compute, oci.tenancy
        self.objects: dict[str, dict[str, str]] = {}  # by bucket and name
        self._handlers = host_handlers(oci.compute, self.objects)
        oci.api.route("GET", "/n", "objectstorage-namespaces", lambda request: _NAMESPACE)
        oci.api.route("GET", f"/n/{_NAMESPACE}/b/<bucket>/o", "objects", self._list)
        oci.api.route("GET", f"/n/{_NAMESPACE}/b/<bucket>", "buckets", self._describe_bucket)
        for path, kind in _LISTS.items():
            oci.api.route("GET", path, path.rpartition("/")[2], partial(self._list_all, kind))
        for method in ("GET", "PUT", "DELETE"):
            oci.api.route(method, f"/n/{_NAMESPACE}/b/<bucket>/o/<path:name>", "objects", self._object)

    def handlers(self) -> Handlers:
        return self._handlers

    def hosts(self) -> list[Host]:
        with self._tenancy.lock:
            return list(map(_seen_from_inside, self._compute.hosts.values()))

    def get(self, host: Host, bucket: str, key: str) -> str | None:
        with self._tenancy.lock:
            allowed = self._may(host, "read", "objects", {"bucket.name": bucket, "object.name": key})
            return self.objects.get(bucket, {}).get(key) if allowed else None

    def put(self, host: Host, bucket: str, key: str, text: str) -> None:
        with self._tenancy.lock:
            if bucket in self.objects and self._may(
                host, "manage", "objects", {"bucket.name": bucket, "object.name": key}
            ):
                self.objects[bucket][key] = text

    def has_secret(self, host: Host, reference: str) -> bool:
        with self._tenancy.lock:
            exists = self._tenancy.find(reference) is not None
            return exists and self._may(host, "read", "secret-bundles", {"secret.id": reference})

    def file_system(self, source: str) -> frozenset[str] | None:
        served = {f"{LUSTRE_ADDRESS}@tcp:/{one['fileSystemName']}": one for one in self._all("lustrefilesystem")}
        for target in self._all("mounttarget"):
            served |= {f"{MOUNT_TARGET_ADDRESS}:{export['path']}": target for export in self._all("export")}
        return frozenset(served[source]["nsgIds"]) if source in served else None

    def has_disk(self, host: Host, device: str) -> bool:
        return any((one["instanceId"], one["device"]) == (host.id, device) for one in self._all("volumeattachment"))

    def admits_members(self, firewall: str) -> bool:
        rules = (rule for rule in self._all("securityrule") if rule["networkSecurityGroupId"] == firewall)
        return any((rule.get("source"), rule["protocol"]) == (firewall, "all") for rule in rules)

    def leftovers(self) -> list[str]:
        return []  # the tenancy lists them

    def _all(self, kind: str) -> list[Object]:
        with self._tenancy.lock:
            return self._tenancy.all(kind)

    def _may(self, host: Host, verb: str, kind: str, target: dict[str, str]) -> bool:
        if host.id not in self._compute.hosts:
            return False
        itself = (f"instance.id = '{host.id}'", f"instance.compartment.id = '{self._tenancy.compartment}'")
        groups = {one["id"] for one in self._all("dynamicgroup") if any(rule in one["matchingRule"] for rule in itself)}
        statements = (_STATEMENT.fullmatch(text) for policy in self._all("policy") for text in policy["statements"])
        return any(
            found[1] in groups
            and (found[2], found[3]) == (verb, kind)
            and all(
                fnmatchcase(target.get(name, ""), pattern)
                for name, pattern in re.findall(r"target\.(\S+) = '([^']*)'", found[4])
            )
            for found in statements
            if found
        )

    def _bucket(self, name: str) -> dict[str, str]:
        if name not in self.objects:
            raise not_found()
        return self.objects[name]

    def _describe_bucket(self, request: Request, bucket: str) -> Object:
        return self._tenancy.get(f"n/{_NAMESPACE}/b/{bucket}")

    def _list_all(self, kind: str, request: Request) -> list[Object] | Object:
        wanted = {
            key: request.args[key] for key in ("availabilityDomain", "fileSystemId", "volumeId") if key in request.args
        }
        found = [one for one in self._tenancy.all(kind) if wanted.items() <= one.items()]
        return {"items": found} if kind == "lustrefilesystem" else found

    def _list(self, request: Request, bucket: str) -> dict[str, Any]:
        names = sorted(name for name in self._bucket(bucket) if name >= request.args.get("start", ""))
        return {"objects": [{"name": name} for name in names[:_PAGE]], "nextStartWith": [*names[_PAGE:], None][0]}

    def _object(self, request: Request, bucket: str, name: str) -> Response:
        objects = self._bucket(bucket)
        if request.method == "PUT":
            objects[name] = request.get_data(as_text=True)
            return Response()
        if name not in objects:
            raise ServiceError(404, "ObjectNotFound", f"The object {name} was not found.")
        if request.method == "GET":
            return Response(objects[name])
        del objects[name]
        return Response(status=204)


def _seen_from_inside(host: compute.Host) -> Host:
    machine, known = host.machine, find_machine_type(host.machine.type)
    cabled = known is not None and machine.fabric is not None and machine.rdma_ready
    return Host(
        machine.id,
        machine.type,
        machine.node_name,
        host.details["metadata"].get("user_data", ""),
        frozenset(host.details["createVnicDetails"].get("nsgIds") or ()),
        machine.launched_at,
        own_image=host.image.hpc,
        fabric_ports=known.fabric_ports or 0 if known and cabled else 0,
    )

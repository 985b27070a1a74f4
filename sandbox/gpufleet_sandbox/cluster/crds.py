"""Stand-in CRDs. They hold the rules that people trip over, and let every other field through."""

from typing import Any

from gpufleet.kube.api import CLUSTER_POLICY, CRD, CSV, NVIDIA_DRIVER, SUBSCRIPTION, Kind, Object
from gpufleet_sandbox.cluster import kinds
from gpufleet_sandbox.cluster.objects import make


def _open(*required: str, **properties: Object) -> Object:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": properties}
    return {**schema, "required": list(required)}


def _text(*choices: str, **more: Any) -> Object:
    return {"type": "string", **({"enum": list(choices)} if choices else {}), **more}


def _list(items: Object, most: int) -> Object:
    return {"type": "array", "items": items, "maxItems": most}


_SWITCH = {"type": "boolean"}
_LABELS = {"type": "object", "additionalProperties": _text()}
_TOLERATIONS = _list(_open(key=_text(), operator=_text(), value=_text(), effect=_text()), 100)
POLICY_SECTIONS = [
    "daemonsets",
    "dcgm",
    "dcgmExporter",
    "devicePlugin",
    "driver",
    "gfd",
    "nodeStatusExporter",
    "operator",
    "toolkit",
]
_MODULES = _text("auto", "open", "proprietary")
_POLICY = _open(
    *POLICY_SECTIONS,
    driver=_open(enabled=_SWITCH, version=_text(), kernelModuleType=_MODULES, useNvidiaDriverCRD=_SWITCH),
    daemonsets=_open(tolerations=_TOLERATIONS),
    mig=_open(strategy=_text("none", "single", "mixed")),
    migManager=_open(config=_open(default=_text("all-disabled", ""))),
)
_DRIVER = _open(
    "driverType",
    "image",
    default={**_SWITCH, "default": False},
    driverType=_text("gpu", "vgpu", "vgpu-host-manager", default="gpu"),
    image=_text(default="nvcr.io/nvidia/driver"),
    version=_text(),
    kernelModuleType=_MODULES,
    nodeSelector=_LABELS,
    tolerations=_TOLERATIONS,
) | {
    "x-kubernetes-validations": [
        {
            "rule": "!self.default || !has(self.nodeSelector) || size(self.nodeSelector) == 0",
            "message": "a default NVIDIADriver takes no nodeSelector",
        }
    ]
}
_QUOTAS = _list(_open("name", "resources", resources=_list(_open("name", "nominalQuota"), 64)), 64)
_QUEUE = _open(resourceGroups=_list(_open("coveredResources", "flavors", flavors=_QUOTAS), 16))
_FLAVOR = _open(nodeLabels={**_LABELS, "maxProperties": 8}, tolerations=_list(_open(), 8), nodeTaints=_list(_open(), 8))
_OLD_OPERAND = {
    "type": "object",
    "properties": {"image": _text(), "imagePullPolicy": _text(), "servicePort": {"type": "integer"}},
}

_BY_OWNER: dict[str, dict[Kind, Object]] = {
    "gpu-operator": {CLUSTER_POLICY: _POLICY, NVIDIA_DRIVER: _DRIVER},
    "node-feature-discovery": {kinds.FEATURE_RULE: _open("rules")},
    "nfd-operator": {kinds.FEATURE_DISCOVERY: _open(operand=_open(workerTolerations=_TOLERATIONS))},
    "old-nfd-operator": {kinds.FEATURE_DISCOVERY: _open(operand=_OLD_OPERAND)},
    "network-operator": {
        kinds.NIC_POLICY: _open(tolerations=_TOLERATIONS, rdmaSharedDevicePlugin=_open(config=_text()))
    },
    "kueue": {kinds.FLAVOR: _FLAVOR, kinds.CLUSTER_QUEUE: _QUEUE, kinds.LOCAL_QUEUE: _open()},
    "kube-prometheus-stack": {
        kinds.PROMETHEUS: _open(),
        kinds.PROMETHEUS_RULE: _open(),
        kinds.SERVICE_MONITOR: _open(),
    },
    "olm": {
        SUBSCRIPTION: _open("name", "source", "sourceNamespace"),
        **dict.fromkeys((CSV, kinds.OPERATOR_GROUP, kinds.INSTALL_PLAN, kinds.CATALOG_SOURCE), _open()),
        kinds.PACKAGE_MANIFEST: _open(),
    },
}
_SHORT_NAMES = {CSV: ["csv"], SUBSCRIPTION: ["sub"], kinds.OPERATOR_GROUP: ["og"], kinds.INSTALL_PLAN: ["ip"]}


def definitions(owner: str) -> list[Object]:
    return [_definition(kind, spec) for kind, spec in _BY_OWNER.get(owner, {}).items()]


def stale_policy_definition() -> Object:
    """As a release of 2022 left it. The API server drops or refuses every field that has come since."""
    driver = {"type": "object", "properties": {"enabled": _SWITCH, "version": _text(), "repository": _text()}}
    sections = {**dict.fromkeys((*POLICY_SECTIONS, "mig", "migManager", "validator"), _open()), "driver": driver}
    return _definition(CLUSTER_POLICY, {"type": "object", "properties": sections})


def _definition(kind: Kind, spec: Object) -> Object:
    version = {
        "name": kind.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": _open()}}},
    }
    names = {"kind": kind.kind, "plural": kind.plural, "shortNames": _SHORT_NAMES.get(kind, [])}
    scope = "Namespaced" if kind.namespaced else "Cluster"
    about = {"group": kinds.group_of(kind), "names": names, "scope": scope, "versions": [version]}
    return make(CRD, kinds.crd_name(kind), spec=about)

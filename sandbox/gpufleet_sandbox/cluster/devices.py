"""What the device plugins advertise on each node, and the labels of GPU feature discovery."""

import re

from gpufleet.catalog.versions import newest_cuda
from gpufleet.kube.api import NODE, Object
from gpufleet_sandbox.cluster.hardware import MELLANOX, Host, Running
from gpufleet_sandbox.cluster.objects import dig, labels_of
from gpufleet_sandbox.cluster.state import State, read_settings

_GPU = "nvidia.com/gpu"


def advertise(state: State) -> None:
    for host, node in state.nodes():
        # A kubelet never forgets a resource: when its plugin goes, the count drops to 0.
        counts = {name: 0 for name in node["status"]["allocatable"] if name.startswith(("nvidia.com/", "rdma/"))}
        # Of two plugins for one resource the last to register wins, and one that waits for no validator restarts last.
        plugins = sorted(host.running.get("nvidia-device-plugin", ()), key=lambda each: "MIG_STRATEGY" not in each.env)
        for plugin in plugins if host.containers_see_gpus else ():
            counts |= _gpu_resources(host, plugin, plugin_settings(state, plugin, node) or {})
        if plugin_or_none := host.runs("rdma-shared-dp"):
            counts |= _rdma_resources(host, read_settings(state.mounted(plugin_or_none.pod).get("config.json", "")))
        room = {name: _quantity(count) for name, count in counts.items()}
        if not room.items() <= node["status"]["allocatable"].items():
            state.store.patch(NODE, node, {"status": {"capacity": room, "allocatable": room}}, "/status")
        if (discovery := host.runs("gpu-feature-discovery")) and host.driver:
            settings = plugin_settings(state, discovery, node) or {}
            state.store.label(NODE, node, _gpu_labels(host, host.driver, discovery, settings))


def plugin_settings(state: State, plugin: Running, node: Object) -> Object | None:
    """The file that the node's label picks, or the default, or the only one. None when the plugin cannot start."""
    files = state.mounted(plugin.pod)
    name = labels_of(node).get("nvidia.com/device-plugin.config") or plugin.env.get("DEFAULT_CONFIG")
    if not files or not (name or "default" in files or len(files) == 1):
        return {}
    name = name or ("default" if "default" in files else next(iter(files)))
    settings = read_settings(files[name]) if name in files else None
    if not settings or settings.get("version", "v1") != "v1" or any(count < 2 for count in _slices(settings).values()):
        return None
    return settings


def _slices(settings: Object) -> dict[str, int]:
    shared = dig(settings, "sharing", "timeSlicing", "resources") or ()
    counts = {str(dig(each, "name")): dig(each, "replicas") for each in shared}
    return {name: count if isinstance(count, int) else 0 for name, count in counts.items()}


def _strategy(plugin: Running, settings: Object) -> str:
    return str(dig(settings, "flags", "migStrategy") or plugin.env.get("MIG_STRATEGY", "none"))


def _devices(host: Host, plugin: Running, settings: Object) -> tuple[str, int]:
    strategy = _strategy(plugin, settings)
    if host.mig_profile is None or strategy == "none":
        return _GPU, host.gpus
    count = host.gpus * ((host.model and host.model.mig) or {})[host.mig_profile]
    return (f"nvidia.com/mig-{host.mig_profile}" if strategy == "mixed" else _GPU), count


def _gpu_resources(host: Host, plugin: Running, settings: Object) -> dict[str, int]:
    resource, count = _devices(host, plugin, settings)
    slices = _slices(settings).get(resource, 1)
    renamed = slices > 1 and dig(settings, "sharing", "timeSlicing", "renameByDefault")
    return {f"{resource}.shared" if renamed else resource: count * slices}


def _gpu_labels(host: Host, driver: str, discovery: Running, settings: Object) -> dict[str, str]:
    resource, count = _devices(host, discovery, settings)
    slices = _slices(settings).get(resource, 1)
    product = f"NVIDIA {host.type and host.type.gpu}"
    if host.mig_profile and resource == _GPU:
        product += f" MIG {host.mig_profile}"
    labels = {
        "gpu.product": re.sub(r"[^\w.]", "-", product) + ("-SHARED" if slices > 1 else ""),
        "gpu.count": count if resource == _GPU else host.gpus,
        "gpu.memory": (host.type and host.type.gpu_memory_mib) or 0,
        "gpu.replicas": slices,
        "gpu.sharing-strategy": "time-slicing" if slices > 1 else "none",
        "mig.capable": str(bool(host.model and host.model.mig != {})).lower(),
        "mig.strategy": _strategy(discovery, settings),
        "cuda.driver-version.full": driver,
        "cuda.driver-version.major": driver.partition(".")[0],
        "cuda.driver.major": driver.partition(".")[0],
        "cuda.runtime-version.major": newest_cuda(driver),
    }
    return {f"nvidia.com/{key}": str(value) for key, value in labels.items()}


def _rdma_resources(host: Host, settings: Object | None) -> dict[str, int]:
    found = {}
    for entry in dig(settings, "configList") or ():
        matches = MELLANOX in (dig(entry, "selectors", "vendors") or (MELLANOX,)) and host.has_rdma_adapters
        found[f"rdma/{entry.get('resourceName')}"] = entry.get("rdmaHcaMax", 0) if matches else 0
    return found


def _quantity(count: int) -> str:
    """As the API server writes it back."""
    return f"{count // 1000}k" if count and count % 1000 == 0 else str(count)

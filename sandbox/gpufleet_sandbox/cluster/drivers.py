"""The GPU operator's driver DaemonSets: the ClusterPolicy's one, those of NVIDIADriver objects, and upgrades."""

from gpufleet.catalog.versions import NEWEST_SET, VERSION_SETS, release_of
from gpufleet.kube.api import NODE, NVIDIA_DRIVER, POD, Object
from gpufleet_sandbox.cluster.nfd import PREFIX
from gpufleet_sandbox.cluster.objects import (
    GPU_TOLERATION,
    condition,
    container,
    daemon_set,
    digest,
    is_deleting,
    is_ready,
    is_rolled_out,
    labels_of,
    name_of,
    owner_of,
)
from gpufleet_sandbox.cluster.state import State

DEFAULT_VERSION = VERSION_SETS[NEWEST_SET].operators[0].drivers[0]
_OWNER = "nvidia.com/gpu-operator.driver.owner"
_UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
_SYSTEM = (f"{PREFIX}system-os_release.ID", f"{PREFIX}system-os_release.VERSION_ID")


def image_of(section: Object, image: str, version: str = "latest") -> str:
    name = section.get("image") or image
    path = (
        name
        if "/" in name and not section.get("repository")
        else f"{section.get('repository') or 'nvcr.io/nvidia'}/{name}"
    )
    return f"{path}:{section.get('version') or version}"


def policy_driver(
    state: State, section: Object, namespace: str, tolerations: list[Object], gpu_nodes: list[Object]
) -> list[Object]:
    """One image serves every node, so the first node's OS decides it."""
    if section.get("enabled") is False or section.get("useNvidiaDriverCRD"):
        return []
    first = min(gpu_nodes, key=lambda node: (node["metadata"]["creationTimestamp"], name_of(node)))
    name = "nvidia-driver-daemonset" + ("-9.6.20260101-0" if state.openshift else "")
    return [_daemons(name, namespace, section, labels_of(first), {}, tolerations)]


def operate_custom_drivers(state: State, policy: Object, namespace: str, gpu_nodes: list[Object]) -> None:
    drivers = [driver for driver in state.store.all(NVIDIA_DRIVER) if not is_deleting(driver)]
    if not policy["driver"].get("useNvidiaDriverCRD"):
        for driver in drivers:
            _report(state, driver, "disabled", "Reconciled", "useNvidiaDriverCRD is not enabled in ClusterPolicy")
        return
    claims = {name_of(node): _claimants(drivers, node) for node in gpu_nodes}
    if contested := next((name for name, owners in claims.items() if len(owners) > 1), None):
        message = f"multiple NVIDIADrivers match the same node {contested}: [{' '.join(claims[contested])}]"
        for driver in drivers:
            _report(state, driver, "notReady", "ConflictingNodeSelector", message)
        return
    for node in gpu_nodes:
        state.store.label(NODE, node, {_OWNER: next(iter(claims[name_of(node)]), None)})
    for driver in drivers:
        spec, name = driver["spec"], name_of(driver)
        systems = {_system(labels_of(node)): labels_of(node) for node in gpu_nodes if claims[name_of(node)] == [name]}
        wanted = [
            _daemons(
                f"nvidia-gpu-driver-{system}-{digest(driver['metadata']['uid'])}",
                namespace,
                spec,
                labels,
                {_OWNER: name, **{key: labels[key] for key in _SYSTEM}},
                [GPU_TOLERATION, *(spec.get("tolerations") or ())],
            )
            for system, labels in systems.items()
        ]
        live = state.own(driver, wanted)
        for daemons in live:
            upgrade(state, daemons, _upgrade_policy(state, policy, spec))
        if all(map(is_rolled_out, live)):
            _report(state, driver, "ready", "Reconciled", "All resources have been successfully reconciled")
        else:
            _report(state, driver, "notReady", "DriverNotReady", "Waiting for driver pod to be ready")


def upgrade(state: State, daemons: Object, policy: Object) -> None:
    """The DaemonSet replaces no pod by itself. With `autoUpgrade` the operator does, a few nodes at a time."""
    if not policy.get("autoUpgrade"):
        return
    image = daemons["spec"]["template"]["spec"]["containers"][0]["image"]
    uid = daemons["metadata"].get("uid")
    outdated, busy = [], 0
    for host, node in state.nodes():
        pod = next((pod for pod in host.pods if uid and owner_of(pod).get("uid") == uid), None)
        if pod and pod["spec"]["containers"][0]["image"] != image:
            outdated.append((node, pod))
        elif pod and is_ready(pod):
            state.store.label(NODE, node, {_UPGRADE_STATE: "upgrade-done"})
        else:
            busy += labels_of(node).get(_UPGRADE_STATE) == "pod-restart-required"
    at_once = policy.get("maxParallelUpgrades", 1) or len(outdated) + busy
    for position, (node, pod) in enumerate(outdated, start=busy):
        state.store.label(
            NODE, node, {_UPGRADE_STATE: "pod-restart-required" if position < at_once else "upgrade-required"}
        )
        if position < at_once:
            state.store.delete(POD, pod)


def _upgrade_policy(state: State, policy: Object, driver: Object) -> Object:
    """Before 26.7 the ClusterPolicy's served every NVIDIADriver."""
    operator = state.running("gpu-operator")
    release = release_of(operator.container["image"].rpartition(":")[2]) if operator else None
    if release and release < (26, 7):
        return policy["driver"].get("upgradePolicy") or {}
    return {"autoUpgrade": True, **(driver.get("upgradePolicy") or {})}


def _claimants(drivers: list[Object], node: Object) -> list[str]:
    """A default driver takes only the nodes that no other selects."""
    labels = labels_of(node).items()
    matching = [driver for driver in drivers if (driver["spec"].get("nodeSelector") or {}).items() <= labels]
    return sorted(map(name_of, [driver for driver in matching if not driver["spec"].get("default")] or matching))


def _system(labels: dict[str, str]) -> str:
    return "".join(labels.get(key, "") for key in _SYSTEM)


def _daemons(
    name: str, namespace: str, spec: Object, node_labels: dict[str, str], selector: Object, tolerations: list[Object]
) -> Object:
    version = spec.get("version") or DEFAULT_VERSION
    kernel = f"-{node_labels.get(f'{PREFIX}kernel-version.full')}" if spec.get("usePrecompiled") else ""
    image = f"{image_of(spec, 'driver', version)}{kernel}-{_system(node_labels)}"
    env = {"DRIVER_VERSION": version, "KERNEL_MODULE_TYPE": spec.get("kernelModuleType") or "auto"}
    manager = image_of(spec.get("manager") or {}, "k8s-driver-manager")
    daemons = daemon_set(
        name,
        namespace,
        {"app.kubernetes.io/component": "nvidia-driver"},
        initContainers=[container("k8s-driver-manager", manager, **env)],
        containers=[container("nvidia-driver-ctr", image, **env)],
        nodeSelector={"nvidia.com/gpu.deploy.driver": "true", **selector},
        tolerations=tolerations,
        priorityClassName="system-node-critical",
    )
    daemons["spec"]["updateStrategy"] = {"type": "OnDelete"}
    return daemons


def _report(state: State, driver: Object, verdict: str, reason: str, message: str) -> None:
    conditions = [condition("Ready" if verdict == "ready" else "Error", True, reason, message)]
    state.store.report(NVIDIA_DRIVER, driver, state=verdict, conditions=conditions)

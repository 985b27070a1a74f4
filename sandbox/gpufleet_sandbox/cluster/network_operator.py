"""NVIDIA's network operator, as far as the shared RDMA device plugin."""

from gpufleet.kube.api import CONFIG_MAP, Object
from gpufleet_sandbox.cluster.drivers import image_of
from gpufleet_sandbox.cluster.hardware import MELLANOX
from gpufleet_sandbox.cluster.kinds import NIC_POLICY
from gpufleet_sandbox.cluster.nfd import PREFIX
from gpufleet_sandbox.cluster.objects import (
    GPU_TOLERATION,
    config_volume,
    container,
    daemon_set,
    is_deleting,
    is_rolled_out,
    make,
    name_of,
    namespace_of,
)
from gpufleet_sandbox.cluster.state import State

_NAME = "nic-cluster-policy"


def operate(state: State) -> None:
    operator = state.running("network-operator")
    for policy in state.store.all(NIC_POLICY) if operator else ():
        if name_of(policy) != _NAME:
            state.store.report(NIC_POLICY, policy, state="ignore", reason=f"Only the name {_NAME} is supported")
        elif operator and not is_deleting(policy):
            live = state.own(policy, _plugin(policy.get("spec") or {}, namespace_of(operator.pod)))
            verdict = "ready" if all(map(is_rolled_out, live)) else "notReady"
            parts = [{"name": "state-RDMA-device-plugin", "state": verdict if live else "ignore"}]
            state.store.report(NIC_POLICY, policy, state=verdict, appliedStates=parts)


def _plugin(spec: Object, namespace: str) -> list[Object]:
    plugin = spec.get("rdmaSharedDevicePlugin")
    if not plugin:
        return []
    daemons = daemon_set(
        "rdma-shared-dp-ds",
        namespace,
        {"app": "rdma-shared-dp"},
        containers=[container("rdma-shared-dp", image_of(plugin, "k8s-rdma-shared-dev-plugin"))],
        volumes=[config_volume("rdma-devices")],
        hostNetwork=True,
        nodeSelector={f"{PREFIX}pci-{MELLANOX}.present": "true"},
        tolerations=[GPU_TOLERATION, *(spec.get("tolerations") or ())],
    )
    return [make(CONFIG_MAP, "rdma-devices", namespace, data={"config.json": plugin.get("config", "")}), daemons]

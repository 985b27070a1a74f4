"""What an update would do to nodes that already run GPU jobs."""

from collections.abc import Iterator

from gpufleet.findings import Finding, error, warning
from gpufleet.health.objects import carries, counted, dig, labels_of, name_of
from gpufleet.kube.api import Object
from gpufleet.operators.drivers import OWNER_LABEL, Drivers, driver_name
from gpufleet.operators.setup import Setup
from gpufleet.operators.sharing import MIG_OFF
from gpufleet.pools import DRIVER_LABEL, MIG_LABEL, POOL_LABEL, PoolPlan

_ROLLING = "To accept that, set `operators.driverUpgrade: rolling` for this update."


def check(setup: Setup) -> Iterator[Finding]:
    for plan in setup.plans:
        yield from _mig(setup, plan)
    policy = setup.installed.cluster_policy
    if not setup.installs("gpu") or policy is None:
        return
    drivers, manual = Drivers(setup), setup.operators.driver_upgrade == "manual"
    served = [node for node in setup.installed.nodes if labels_of(node).get(DRIVER_LABEL) == "true"]
    was_per_pool = bool(dig(policy, "spec", "driver", "useNvidiaDriverCRD"))
    if manual and served and dig(policy, "spec", "driver", "enabled") is not False and was_per_pool != drivers.per_pool:
        value = "driver.useNvidiaDriverCRD" if setup.on_openshift else "driver.nvidiaDriverCRD.enabled"
        message = (
            f"Changing how drivers are managed restarts the driver on {counted(len(served), 'node')}, and their jobs."
        )
        fix = f"Keep it with `{value}: {str(was_per_pool).lower()}` in `operators.gpu.values`. {_ROLLING}"
        yield error("driver-restart", "operators.gpu", message, fix)
        return
    specs = drivers.specs()
    for plan in setup.plans:
        nodes = [node for node in served if carries(node, {POOL_LABEL: plan.labels[POOL_LABEL]})]
        name = driver_name(plan)
        moved = [node for node in nodes if name in specs and labels_of(node).get(OWNER_LABEL, name) != name]
        if manual and moved:
            count = counted(len(moved), "running node")
            message = f"A driver of the pool's own takes the present one off {count} at once, which ends their jobs."
            yield error("driver-restart", f"pools.{plan.key}.driver", message, f"Undo the change. {_ROLLING}")
        elif nodes and name in specs:
            yield from _new_version(setup, plan, nodes, name, specs[name]["version"])


def _new_version(setup: Setup, plan: PoolPlan, nodes: list[Object], name: str, version: str) -> Iterator[Finding]:
    live = next((dig(driver, "spec", "version") for driver in setup.installed.drivers if name_of(driver) == name), None)
    if live in (None, version):
        return
    path, change = f"pools.{plan.key}.driver", f"The driver goes from {live} to {version}"
    if setup.operators.driver_upgrade == "rolling":
        message = f"{change}. The operator evicts the GPU pods of {counted(len(nodes), 'node')}, one node at a time."
        yield warning("driver-upgrade", path, message, "With `operators.driverUpgrade: manual`, you choose when.")
    else:
        fix = (
            f"When a node is idle, run `kubectl delete pod -n {setup.namespace('gpu')} "
            f"-l app.kubernetes.io/component=nvidia-driver --field-selector spec.nodeName={name_of(nodes[0])}`."
        )
        yield warning("driver-upgrade", path, f"{change} on new nodes. The {len(nodes)} that run now keep theirs.", fix)


def _mig(setup: Setup, plan: PoolPlan) -> Iterator[Finding]:
    wanted = plan.labels.get(MIG_LABEL, MIG_OFF)
    nodes = [node for node in setup.installed.nodes if carries(node, plan.selector)]
    if changing := [node for node in nodes if labels_of(node).get(MIG_LABEL, MIG_OFF) != wanted]:
        message = f"A new MIG layout needs idle GPUs, and may reboot {counted(len(changing), 'running node')}."
        yield warning("mig-change", f"pools.{plan.key}.mig", message, "Drain the pool's GPU jobs before this update.")

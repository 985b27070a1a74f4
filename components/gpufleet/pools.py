"""A pool as Kubernetes sees it: what its nodes carry and advertise, whichever cloud makes them."""

from dataclasses import dataclass

from gpufleet.catalog.machines import MachineType, find_machine_type
from gpufleet.findings import Refusal, error
from gpufleet.spec.fleet import FleetSpec
from gpufleet.spec.pool import PoolSpec, Taint

POOL_LABEL = "gpufleet/pool"
GPU_RESOURCE = "nvidia.com/gpu"
GPU_TAINT = Taint(key=GPU_RESOURCE, value="present", effect="NoSchedule")


@dataclass(frozen=True)
class PoolPlan:
    key: str
    spec: PoolSpec
    name: str  # in the cloud
    machine: MachineType
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    resource: str  # what a pod asks for
    per_node: int  # how many of it each node advertises
    protect: bool

    @property
    def tolerations(self) -> list[dict[str, str]]:
        return [{"key": taint.key, "operator": "Exists", "effect": taint.effect} for taint in self.taints]


def plan_pool(key: str, pool: PoolSpec, fleet: FleetSpec | None = None) -> PoolPlan:
    """`fleet` supplies the stack's settings; a component that stands alone has none."""
    machine = find_machine_type(pool.type)
    if machine is None:
        message = f"{pool.type!r} is not a GPU type."
        raise Refusal(error("machine-type", f"pools.{key}.type", message, "`gpufleet catalog` lists the types."))
    own_gpu_taint = any((taint.key, taint.effect) == (GPU_TAINT.key, GPU_TAINT.effect) for taint in pool.taints)
    precious = (machine.bare_metal or pool.reservation is not None) and not (fleet and fleet.ephemeral)
    return PoolPlan(
        key=key,
        spec=pool,
        name=pool.name or key,
        machine=machine,
        labels={**pool.labels, POOL_LABEL: key},
        taints=(GPU_TAINT, *pool.taints) if pool.gpu_taint and not own_gpu_taint else pool.taints,
        resource=GPU_RESOURCE,
        per_node=machine.gpus,
        protect=precious if pool.protect is None else pool.protect,
    )


def plan_pools(spec: FleetSpec) -> list[PoolPlan]:
    return [plan_pool(key, pool, spec) for key, pool in spec.pools.items()]

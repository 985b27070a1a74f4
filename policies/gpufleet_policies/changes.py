"""What an edit of a stack file does to its pools, in GPUs and in dollars."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from gpufleet.catalog.machines import find_machine_type
from gpufleet.findings import Finding, unchecked, warning
from gpufleet.spec.base import Block
from gpufleet.spec.fleet import FleetSpec
from gpufleet_policies.cost import Cost, PoolCost, Span, figures_json
from gpufleet_policies.replacements import Replacements
from gpufleet_policies.resources import Resource
from gpufleet_policies.views.pools import MACHINE_HOLDERS

# The most harmful first. An adopted pool that leaves the file is released: it runs on, outside the stack.
Action = Literal["deleted", "replaced", "shrunk", "released", "added", "grown", "changed"]
_PROTECTED = "It is protected, so `pulumi up` will refuse."
_OCI_PLACEMENT = frozenset({"type", "zone", "subnet", "network", "managed"})


@dataclass(frozen=True)
class Version:
    """A stack file at one moment."""

    spec: FleetSpec
    resources: Sequence[Resource]
    cost: Cost


@dataclass(frozen=True)
class PoolChange:
    action: Action
    before: PoolCost | None
    after: PoolCost | None
    keys: tuple[str, ...] = ()  # the pool's keys that differ

    @property
    def pool(self) -> PoolCost:
        pool = self.after or self.before
        assert pool is not None
        return pool

    @property
    def gpus(self) -> Span | None:
        return _difference(*(side.gpus if side else Span() for side in (self.before, self.after)))

    @property
    def usd_per_hour(self) -> Span | None:
        return _difference(*(side.usd_per_hour if side else Span() for side in (self.before, self.after)))


@dataclass(frozen=True)
class Comparison:
    base: str  # as the user named it
    pools: list[PoolChange]
    findings: list[Finding]  # one for each thing that is lost, or that bills on

    @property
    def gpus(self) -> Span:
        return sum((change.gpus or Span() for change in self.pools), Span())

    @property
    def usd_per_hour(self) -> Span:
        return sum((change.usd_per_hour or Span() for change in self.pools), Span())

    @property
    def unpriced(self) -> list[str]:
        """The pools whose change in dollars the total leaves out."""
        return [change.pool.key for change in self.pools if change.usd_per_hour is None]

    def as_json(self) -> dict[str, Any]:
        pools = [
            {"pool": one.pool.key, "action": one.action, "keys": one.keys, **figures_json(one.gpus, one.usd_per_hour)}
            for one in self.pools
        ]
        return {"base": self.base, **figures_json(self.gpus, self.usd_per_hour), "pools": pools}


def compare(label: str, before: Version | None, after: Version) -> Comparison:
    """`before` is None for a stack that the base does not have."""
    if before is None:
        return Comparison(label, [PoolChange("added", None, pool) for pool in after.cost.pools.values()], [])
    plans = Replacements(before.resources, after.resources)
    holders: dict[str, list[Resource]] = defaultdict(list)
    for resource in plans.before.of_type(*MACHINE_HOLDERS):
        if component := plans.before.pool_component(resource):
            holders[component.get("poolKey")].append(resource)

    shared = [key for key in _changed_keys(before.spec, after.spec) if key.partition(".")[0] == after.spec.target]
    changes, left = [], dict(before.cost.pools)
    for key, pool in after.cost.pools.items():
        old = left.pop(key, None) or left.pop(pool.spec.renamed_from or "", None)
        change = _change(old, pool, holders[old.key], plans, shared) if old else PoolChange("added", None, pool)
        changes += [change] if change else []
    changes += [PoolChange("released" if old.spec.adopt else "deleted", old, None) for old in left.values()]
    changes.sort(key=lambda change: get_args(Action).index(change.action))

    findings = []
    for change in changes if before.spec.cloud else ():  # an edit does nothing to machines that one owns
        protected = bool(change.before) and any(one.options.protect for one in holders[_former_key(change)])
        findings += [*_losses(change, protected, shared), *_still_billed(change), *_perhaps_moved(change)]
    return Comparison(label, changes, [*findings, *_other_losses(plans, after.spec)])


def _change(
    old: PoolCost, new: PoolCost, holders: list[Resource], plans: Replacements, shared: list[str]
) -> PoolChange | None:
    keys = tuple(_changed_keys(old.spec, new.spec, depth=1))
    action: Action
    # An OCI pool with no `zone` is where the first update put it, and the plans only assume where that is.
    assumed = _zone_is_open(old, new) and _OCI_PLACEMENT.intersection(keys) == {"zone"} and not shared
    # Even where the cloud keeps the pool, no machine can change its type, its cluster or its compartment.
    moved = "type" in keys or not {"oke.cluster", "oke.compartment"}.isdisjoint(shared)
    if holders and (moved or (not assumed and any(map(plans.ends, holders)))):
        action = "replaced"
    elif new.nodes.most < old.nodes.most or new.nodes.least < old.nodes.least:
        action = "shrunk"
    elif new.nodes != old.nodes:
        action = "grown"
    elif keys:
        action = "changed"
    else:
        return None
    return PoolChange(action, old, new, keys)


def _zone_is_open(old: PoolCost, new: PoolCost) -> bool:
    machine = find_machine_type(new.spec.type)
    return machine is not None and machine.cloud == "oci" and (old.spec.zone is None) != (new.spec.zone is None)


def _perhaps_moved(change: PoolChange) -> Iterator[Finding]:
    old, new = change.before, change.after
    if old and new and new.spec.zone and _zone_is_open(old, new) and change.action != "replaced":
        message = f"The pool {new.key} had no `zone`, so it is replaced unless it already runs in {new.spec.zone}."
        yield unchecked("pool-replaced", f"pools.{new.key}.zone", message, "Run `gpufleet check --live`.")


def _changed_keys(before: Block, after: Block, depth: int = 2) -> Iterator[str]:
    for name, field in type(after).model_fields.items():
        old, new = getattr(before, name), getattr(after, name)
        if old != new and depth > 1 and isinstance(old, Block) and isinstance(new, Block):
            yield from (f"{field.alias}.{key}" for key in _changed_keys(old, new, depth - 1))
        elif old != new:
            yield field.alias or name


def _former_key(change: PoolChange) -> str:
    return (change.before or change.pool).key


def _losses(change: PoolChange, protected: bool, shared: list[str]) -> Iterator[Finding]:
    if change.before is None:
        return
    key, old, new = change.pool.key, change.before.spec, change.pool.spec
    held = f"{_size(change.before)} × {old.type}"
    guard = f" {_PROTECTED}" if protected else ""
    if change.action == "deleted":
        fix = f"If it only has a new key, give the new pool `renamedFrom: {key}`."
        yield warning("pool-deleted", f"pools.{key}", f"The pool {key} ({held}) would be deleted.{guard}", fix)
    elif change.action == "replaced":
        edited = [name for name in change.keys if name != "size"]
        cause = ", ".join(f"`{name}`" for name in (*edited, *shared)) or "the stack's other settings"
        message = f"The pool {key} ({held}) would be replaced, which ends its jobs. Changed: {cause}.{guard}"
        fix = "Its capacity may not come back. Add a second pool under a new key, and move the work first."
        yield warning("pool-replaced", ".".join(("pools", key, *edited[:1])), message, fix)
    elif change.action == "shrunk":
        verb = "would shrink" if new.size.max < old.size.max else "may be scaled down"
        message = f"The pool {key} {verb}, from {held} to {_size(change.pool)}, which ends the jobs on nodes that go."
        yield warning("pool-shrinks", f"pools.{key}.size", message, "Check that you can get the machines back.")


def _still_billed(change: PoolChange) -> Iterator[Finding]:
    if change.before is None:
        return
    key, reservation = change.pool.key, change.before.spec.reservation
    if change.action == "released":
        message = f"The pool {key} was adopted, so it leaves the stack and goes on running, and billing."
        yield warning("pool-released", f"pools.{key}", message, "If you have no use for it, delete it in the cloud.")
    elif reservation and (change.action in ("deleted", "shrunk") or "reservation" in change.keys):
        message = (
            f"The reservation {reservation} bills even when its pool is empty, so this change alone saves nothing."
        )
        yield warning("reservation-bills", f"pools.{key}.reservation", message, "Shrink or cancel the reservation too.")


def _other_losses(plans: Replacements, spec: FleetSpec) -> Iterator[Finding]:
    """What is precious and no pool: a head node, a file system, a cluster."""
    for resource in plans.before.by_urn.values():
        if resource.options.protect and not plans.before.pool_component(resource) and plans.ends(resource):
            fate = "replaced" if plans.successor(resource) else "deleted"
            message = f"The {resource.type.rpartition(':')[2]} {resource.name} would be {fate}. {_PROTECTED}"
            yield warning("protected-resource", spec.target, message, "Undo the change, or save its data first.")


def _size(pool: PoolCost) -> str:
    size = pool.spec.size
    return f"{size.min}–{size.max}" if size.autoscaled else str(size.max)


def _difference(before: Span | None, after: Span | None) -> Span | None:
    return after - before if before and after else None

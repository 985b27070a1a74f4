"""What no target can do."""

from collections.abc import Iterator

from gpufleet.catalog.machines import find_machine_type, machine_types
from gpufleet.findings import Finding, error
from gpufleet.spec.base import suggestion
from gpufleet.spec.fleet import FleetSpec


def check(spec: FleetSpec) -> Iterator[Finding]:
    for key, pool in spec.pools.items():
        machine = find_machine_type(pool.type)
        if spec.cloud and (machine is None or machine.cloud != spec.cloud):
            close = suggestion(pool.type, (m.name for m in machine_types().values() if m.cloud == spec.cloud))
            hint = f"Did you mean `{close}`? " if close else ""
            message = f"{pool.type!r} is not a GPU type of {spec.cloud.upper()}."
            yield error("machine-type", f"pools.{key}.type", message, f"{hint}`gpufleet catalog` lists the types.")

"""What OKE cannot do."""

from collections.abc import Iterator

from gpufleet.findings import Finding
from gpufleet.spec.fleet import FleetSpec


def check(spec: FleetSpec) -> Iterator[Finding]:
    yield from ()

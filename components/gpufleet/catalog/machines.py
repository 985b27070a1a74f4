"""GPU instance types and shapes, with list prices. An empty cell in the tables means unknown, never zero.

`data/SOURCES.md` says where each column comes from, and `scripts/refresh_catalog.py` brings the tables up to date.
"""

import csv
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

Cloud = Literal["aws", "oci"]
CLOUDS: tuple[Cloud, ...] = ("aws", "oci")
PRICE_BASIS: Mapping[Cloud, str] = {"aws": "EC2's on-demand prices in us-east-1", "oci": "OCI's list prices"}


@dataclass(frozen=True)
class MachineType:
    cloud: Cloud
    name: str
    gpus: int  # 0 for a fraction of a GPU: see gpu_share
    gpu: str | None = None
    vendor: str = "nvidia"
    gpu_memory_mib: int | None = None
    gpu_share: float | None = None
    arch: str | None = None
    vcpus: int | None = None
    ocpus: int | None = None
    max_vnics: int | None = None
    fabric: str | None = None  # efa, roce or infiniband
    fabric_ports: int | None = None
    fabric_gbps: int | None = None
    networks: tuple[str, ...] = ()  # OCI's routes to the fabric
    networks_unconfirmed: bool = False  # Oracle's quickstart uses them, but its documentation does not list the shape
    markets: tuple[str, ...] = ()  # EC2's usage classes
    limit_name: str | None = None  # OCI's service limit, counted in GPUs
    usd_per_hour: float | None = None  # a whole machine, on demand; on AWS, in us-east-1
    price_date: str | None = None

    @property
    def gpu_count(self) -> float:
        """Whole GPUs, or the fraction of one."""
        return self.gpus or self.gpu_share or 0

    @property
    def bare_metal(self) -> bool:
        return self.name.startswith("BM.") or ".metal" in self.name


_COLUMN_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("gpus", "gpu_memory_mib", "vcpus", "ocpus", "max_vnics", "fabric_ports", "fabric_gbps"), int),
    **dict.fromkeys(("gpu_share", "usd_per_hour"), float),
    **dict.fromkeys(("networks", "markets"), lambda cell: tuple(cell.split())),
    "networks_unconfirmed": lambda cell: cell == "true",
}


@cache
def machine_types() -> Mapping[str, MachineType]:
    """Every type of both clouds, by its name in lower case."""
    found = {}
    for cloud in CLOUDS:
        table = files(__package__).joinpath("data", f"{cloud}.csv").read_text(encoding="utf-8")
        for row in csv.DictReader(table.splitlines()):
            cells = {column: _COLUMN_TYPES.get(column, str)(cell) for column, cell in row.items() if cell}
            found[row["name"].lower()] = MachineType(cloud=cloud, **cells)
    return found


def find_machine_type(name: str) -> MachineType | None:
    return machine_types().get(name.lower())

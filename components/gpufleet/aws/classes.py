"""Which vCPU quota an instance type counts against."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Quota:
    code: str
    name: str


# Some accounts have this quota beside the one for the other P types.
P5_SPOT = Quota("L-C4BD4855", "All P5 Spot Instance Requests")

_CLASSES = (
    ("G and VT", "g gr vt", "L-DB2E81BA", "L-3819A6DF"),
    ("P", "p", "L-417A185B", "L-7212CCBC"),
    ("DL", "dl", "L-6E869C2A", "L-85EED4F7"),
    ("Inf", "inf", "L-1945791B", "L-B5D1601B"),
    ("Trn", "trn", "L-2C3B7624", "L-6B0D517C"),
    ("F", "f", "L-74FC7D96", "L-88CF9481"),
    ("X", "x", "L-7295265B", "L-E3A00192"),
    ("HPC", "hpc", "L-F7808C92", None),
    ("High Memory", "u", "L-43DA4232", None),
    ("Standard", "a c d h i im is m r t z", "L-1216C47A", "L-34B43A08"),
)
_QUOTAS = {
    (prefix, spot): Quota(code, f"All {name} Spot Instance Requests" if spot else f"Running On-Demand {name} instances")
    for name, prefixes, *codes in _CLASSES
    for spot, code in zip((False, True), codes, strict=True)
    if code
    for prefix in prefixes.split()
}


def quota_of(instance_type: str, spot: bool = False, p5_apart: bool = False) -> Quota | None:
    """None for a family that has no vCPU quota, or that we do not know."""
    if spot and p5_apart and instance_type.startswith("p5"):
        return P5_SPOT
    return _QUOTAS.get((re.split(r"[^a-z]", instance_type, maxsplit=1)[0], spot))

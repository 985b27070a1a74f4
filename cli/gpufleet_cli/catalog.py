"""`gpufleet catalog`."""

import json
from collections.abc import Iterator, Sequence
from enum import StrEnum
from math import inf
from typing import Annotated, Any

import typer

from gpufleet.aws.classes import quota_of
from gpufleet.catalog.machines import CLOUDS, PRICE_BASIS, MachineType, machine_types
from gpufleet_cli.tables import aligned

_HEADER = ("Type", "Cloud", "GPU", "GPUs", "GiB/GPU", "Fabric", "Quota", "$/hour", "$/GPU-hour")
_FIGURES = (3, 4, 7, 8)
# EC2 reports the memory that is left after error correction: 22.4 GiB of a 24 GB card.
_USABLE_SHARE = 0.93


class Cloud(StrEnum):
    AWS = "aws"
    OCI = "oci"


class Order(StrEnum):
    GPU_PRICE = "gpu-price"
    PRICE = "price"
    MEMORY = "memory"
    NAME = "name"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORD]...", help="Keep types whose name or GPU holds one of these, such as h100 or g5."
        ),
    ] = None,
    cloud: Annotated[Cloud | None, typer.Option(case_sensitive=False, help="Keep one cloud's types.")] = None,
    min_memory: Annotated[int, typer.Option(min=0, metavar="GB", help="The least memory of each GPU.")] = 0,
    min_gpus: Annotated[int, typer.Option(min=0, metavar="N", help="The fewest GPUs in a machine.")] = 0,
    fabric: Annotated[bool, typer.Option("--fabric", help="Keep types that have an RDMA network.")] = False,
    sort: Annotated[Order, typer.Option(case_sensitive=False, help="Lowest first.")] = Order.GPU_PRICE,
    output: Annotated[Format, typer.Option("--format", case_sensitive=False, help="The list's form.")] = Format.TEXT,
) -> None:
    """Compare GPU types across AWS and OCI by memory, fabric, quota and price."""
    found = [
        machine
        for machine in machine_types().values()
        if (not words or any(word.lower() in f"{machine.name} {machine.gpu or ''}".lower() for word in words))
        and cloud in (None, machine.cloud)
        and (machine.gpu_memory_mib or 0) >= min_memory * 1024 * _USABLE_SHARE
        and machine.gpu_count >= min_gpus
        and (bool(_networks(machine)) or not fabric)
    ]
    found.sort(key=lambda machine: (_measure(machine, sort), machine.name))
    if output is Format.JSON:
        typer.echo(json.dumps({"types": list(map(_as_json, found))}, indent=2))
    elif found:
        typer.echo("\n".join([*aligned([_HEADER, *map(_row, found)], _FIGURES), "", *_notes(found)]))
    else:
        typer.echo("No type fits. `gpufleet catalog` alone lists them all.")


def _measure(machine: MachineType, order: Order) -> float:
    measures = {
        Order.GPU_PRICE: _gpu_price(machine),
        Order.PRICE: machine.usd_per_hour,
        Order.MEMORY: machine.gpu_memory_mib,
    }
    return measures.get(order) or inf


def _gpu_price(machine: MachineType) -> float | None:
    return None if machine.usd_per_hour is None else round(machine.usd_per_hour / machine.gpu_count, 6)


def _networks(machine: MachineType) -> tuple[str, ...]:
    return ("efa",) if machine.fabric == "efa" else machine.networks


def _quota(machine: MachineType) -> dict[str, Any] | None:
    """What one on-demand machine takes."""
    if machine.cloud == "oci":
        return {"name": machine.limit_name, "amount": machine.gpus, "unit": "GPU"} if machine.limit_name else None
    quota = quota_of(machine.name)
    return {"name": quota.code, "amount": machine.vcpus, "unit": "vCPU"} if quota else None


def _as_json(machine: MachineType) -> dict[str, Any]:
    return {
        "type": machine.name,
        "cloud": machine.cloud,
        "vendor": machine.vendor,
        "gpu": machine.gpu,
        "gpus": machine.gpu_count,
        "gpuMemoryMib": machine.gpu_memory_mib,
        "arch": machine.arch,
        "fabric": machine.fabric,
        "fabricPorts": machine.fabric_ports,
        "networks": _networks(machine),
        "quota": _quota(machine),
        "usdPerHour": machine.usd_per_hour,
        "usdPerGpuHour": _gpu_price(machine),
        "priceDate": machine.price_date,
    }


def _row(machine: MachineType) -> tuple[str, ...]:
    quota = _quota(machine)
    ports = f" ×{machine.fabric_ports}" if machine.fabric_ports else ""
    return (
        machine.name,
        machine.cloud,
        machine.gpu or "?",
        f"{machine.gpu_count:g}",
        f"{machine.gpu_memory_mib / 1024:.0f}" if machine.gpu_memory_mib else "?",
        f"{machine.fabric}{ports}{'*' if machine.networks_unconfirmed else ''}" if _networks(machine) else "",
        f"{quota['amount']} of {quota['name']}" if quota else "?",
        *("?" if price is None else f"{price:,.2f}" for price in (machine.usd_per_hour, _gpu_price(machine))),
    )


def _notes(machines: Sequence[MachineType]) -> Iterator[str]:
    for cloud in CLOUDS:
        if dates := sorted({one.price_date for one in machines if one.cloud == cloud and one.price_date}):
            yield f"{PRICE_BASIS[cloud]}, as of {' and '.join(dates)}."
    yield "Quota is what one machine takes: vCPUs in a region on AWS, GPUs in an availability domain on OCI."
    if any(machine.networks_unconfirmed for machine in machines):
        yield "* Oracle's quickstart uses this fabric, but its documentation does not list the shape."
    yield "? is not known. A type that is listed may still not be offered in your region, or by ROSA."

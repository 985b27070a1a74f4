"""Brings the catalog's prices and EC2 types up to date, and prints what changed. It needs no cloud account.

It reads checkouts of the two Karpenter providers, which publish their clouds' price lists:

    git clone --filter=blob:none https://github.com/aws/karpenter-provider-aws
    git clone --filter=blob:none https://github.com/oracle/karpenter-provider-oci
    python scripts/refresh_catalog.py --aws karpenter-provider-aws --oci karpenter-provider-oci
"""

import argparse
import csv
import gzip
import json
import re
import subprocess
import sys
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

DATA = Path(__file__).parent.parent / "components" / "gpufleet" / "catalog" / "data"
AWS_PRICES = "pkg/providers/pricing/zz_generated.pricing_aws.go"
OCI_PRICES = "chart/config/oci-shape-meta.json"
_GPU_NAMES = {"RTX PRO Server 6000": "RTX PRO 6000"}

Rows = dict[str, dict[str, str]]  # by name


class PriceList(NamedTuple):
    date: str
    prices: Mapping[str, float]


def aws_prices(checkout: Path) -> PriceList:
    text = (checkout / AWS_PRICES).read_text(encoding="utf-8")
    date = re.search(r"generated at (\d{4}-\d\d-\d\d)", text)
    region = re.search(r'"us-east-1": \{(.*?)\}', text, re.DOTALL)
    if not (date and region):
        raise ValueError(f"{AWS_PRICES} has no date, or no prices for us-east-1")
    return PriceList(date[1], {name: float(price) for name, price in re.findall(r'"([\w.-]+)": ([\d.]+)', region[1])})


def oci_prices(checkout: Path, rows: Rows) -> PriceList:
    """The file has no date of its own. For a GPU shape, what it calls an OCPU's price is one GPU's."""
    listed = json.loads((checkout / OCI_PRICES).read_text(encoding="utf-8"))["prices"]
    per_gpu = {entry["shapeName"].split()[0]: entry["ocpuUnitPrice"] for entry in listed}
    for name in sorted(name for name in per_gpu.keys() - rows.keys() if ".GPU" in name):
        print(f"{name}: a new shape; add its hardware to oci.csv by hand")
    log = ["git", "log", "-1", "--format=%as", "--", OCI_PRICES]
    date = subprocess.run(log, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    return PriceList(date, {name: per_gpu[name] * int(row["gpus"]) for name, row in rows.items() if name in per_gpu})


def ec2_types(described: Path | None) -> list[dict[str, Any]]:
    if described:
        return list(json.loads(described.read_text(encoding="utf-8"))["InstanceTypes"])
    recorded = files("moto").joinpath("ec2/resources/instance_types.json.gz").read_bytes()
    return list(json.loads(gzip.decompress(recorded)).values())


def with_hardware(rows: Rows, types: list[dict[str, Any]]) -> Rows:
    """A type is never removed, because a stack may still use it."""
    rows = dict(rows)
    for described in types:
        gpu = described.get("GpuInfo", {}).get("Gpus", [{}])[0]
        if gpu.get("Manufacturer") != "NVIDIA":
            continue
        name, efa = described["InstanceType"], described["NetworkInfo"].get("EfaInfo", {})
        rows[name] = rows.get(name, {}) | {
            "name": name,
            "arch": described["ProcessorInfo"]["SupportedArchitectures"][-1],
            "vcpus": str(described["VCpuInfo"]["DefaultVCpus"]),
            "gpu": _GPU_NAMES.get(gpu["Name"], gpu["Name"]),
            "gpus": str(gpu["Count"]),
            "gpu_memory_mib": str(gpu["MemoryInfo"]["SizeInMiB"]),
            "gpu_share": "" if gpu["Count"] else str(gpu["GpuPartitionSize"]),
            "fabric": "efa" if efa else "",
            "fabric_ports": str(efa.get("MaximumEfaInterfaces", "")),
            "markets": " ".join(sorted(described["SupportedUsageClasses"])),
        }
    return rows


def with_prices(rows: Rows, listed: PriceList) -> Rows:
    """A price gives way only to a later one, and keeps its own date when the list lacks it."""
    fresh = {name for name, row in rows.items() if listed.prices.get(name) and row.get("price_date", "") <= listed.date}
    if not any(map(listed.prices.get, rows)):
        raise ValueError("the price list has none of the catalog's types")
    return {
        name: row | {"usd_per_hour": str(round(float(listed.prices[name]), 6)), "price_date": listed.date}
        if name in fresh
        else row
        for name, row in rows.items()
    }


def read(table: Path) -> Rows:
    return {row["name"]: row for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines())}


def write(table: Path, rows: Rows) -> None:
    before = read(table)
    for name, row in rows.items():
        old = before.get(name, {})
        edits = [f"{key} {old.get(key) or '?'} → {cell}" for key, cell in row.items() if cell != old.get(key, "")]
        if edits := [edit for edit in edits if not edit.startswith("price_date")]:
            print(f"{name}: {', '.join(edits) if old else 'a new type; check that catalog/gpus.py knows its GPU'}")
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(next(iter(before.values()))), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--aws", type=Path, metavar="CHECKOUT", help="for EC2's prices")
    parser.add_argument("--oci", type=Path, metavar="CHECKOUT", help="for OCI's prices")
    types_help = "the output of `aws ec2 describe-instance-types`; by default, the installed moto's record of it"
    parser.add_argument("--ec2-types", type=Path, metavar="FILE", help=types_help)
    parser.add_argument("--data", type=Path, default=DATA, metavar="FOLDER", help="the tables to rewrite")
    given = parser.parse_args()
    try:
        aws = with_hardware(read(given.data / "aws.csv"), ec2_types(given.ec2_types))
        oci = read(given.data / "oci.csv")
        aws = with_prices(aws, aws_prices(given.aws)) if given.aws else aws
        oci = with_prices(oci, oci_prices(given.oci, oci)) if given.oci else oci
    except (OSError, ValueError, KeyError, subprocess.CalledProcessError) as failure:
        sys.exit(f"Nothing was changed, as a source is missing or has a new layout: {failure!r}")
    write(given.data / "aws.csv", aws)
    write(given.data / "oci.csv", oci)


if __name__ == "__main__":
    main()

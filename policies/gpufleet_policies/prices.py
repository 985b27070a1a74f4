"""What a machine costs: the organisation's price if it has one, or else the catalog's."""

from dataclasses import dataclass

from gpufleet.catalog.machines import find_machine_type
from gpufleet_policies.config import Prices

SUPPLY_A_PRICE = "Give one under `prices.usdPerHour` in the policy config."


@dataclass(frozen=True)
class Price:
    usd_per_hour: float
    date: str | None  # None for a negotiated price


def price_of(type_name: str, prices: Prices) -> Price | None:
    for name, negotiated in prices.usd_per_hour.items():
        if name.lower() == type_name.lower():
            return Price(negotiated, None)
    machine = find_machine_type(type_name)
    if machine is None or machine.usd_per_hour is None:
        return None
    return Price(machine.usd_per_hour, machine.price_date)

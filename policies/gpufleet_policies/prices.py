"""What a machine costs: the organisation's price if it has one, or else the catalog's."""

from dataclasses import dataclass

from gpufleet.catalog.machines import find_machine_type
from gpufleet_policies.config import Prices

SUPPLY_A_PRICE = "Give one under `prices.usdPerHour` in the policy config."


@dataclass(frozen=True)
class Price:
    usd_per_hour: float
    date: str | None  # None for a price that is not the catalog's


def price_of(type_name: str, prices: Prices, *, owned: bool = False) -> Price | None:
    """`owned` machines are no cloud's, so list prices do not apply to them."""
    for name, negotiated in prices.usd_per_hour.items():
        if name.lower() == type_name.lower():
            return Price(negotiated, None)
    if owned:
        return Price(0, None)
    machine = find_machine_type(type_name)
    if machine is None or machine.usd_per_hour is None:
        return None
    return Price(machine.usd_per_hour, machine.price_date)

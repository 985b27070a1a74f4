"""Time and money, in words."""

from gpufleet.spec.fleet import FleetSpec
from gpufleet.target import TaggedPool
from gpufleet_policies.config import Prices
from gpufleet_policies.cost import Cost, cost_of
from gpufleet_policies.prices import price_of


def describe_time(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours} h {minute} min" if hours else f"{minute} min {second} s" if minute else f"{second} s"


def describe_rate(spec: FleetSpec, prices: Prices) -> str:
    cost = cost_of(spec, prices)
    return f"{_dollars(cost, 1)} an hour{_left_out(cost)}"


def describe_cost(spec: FleetSpec, prices: Prices, seconds: float) -> str:
    """As if every pool ran for the whole time."""
    cost = cost_of(spec, prices)
    return f"about {_dollars(cost, seconds / 3600)} for the GPU pools, at {describe_rate(spec, prices)}"


def describe_pool(pool: TaggedPool, prices: Prices) -> str:
    price = price_of(pool.type, prices)
    rate = f"${price.usd_per_hour * pool.size:,.2f} an hour" if price else "price unknown"
    return f"{pool.name}: {pool.size} × {pool.type}, {rate} ({pool.id})"


def _dollars(cost: Cost, hours: float) -> str:
    least, most = (f"${rate * hours:,.2f}" for rate in (cost.usd_per_hour.least, cost.usd_per_hour.most))
    return least if least == most else f"{least} to {most}"


def _left_out(cost: Cost) -> str:
    return f", not counting {', '.join(cost.unpriced)}, which has no price" if cost.unpriced else ""

"""How much of an `up` is spent waiting, against the least that the simulated machines and operators allow."""

from collections.abc import Iterator

from benchmarks.measuring import TARGETS, Figure, Rehearse, ratio, timed

_SECONDS_PER_MINUTE = 3
_NODES, _OPERATORS, _DRIVERS = 12, 5, 10  # minutes
_CRITICAL_PATH = (max(_NODES, _OPERATORS) + _DRIVERS) * _SECONDS_PER_MINUTE
_ONE_AT_A_TIME = (_NODES + _OPERATORS + _DRIVERS) * _SECONDS_PER_MINUTE


def measure(rehearse: Rehearse) -> Iterator[Figure]:
    for name in TARGETS:
        instant, slow = (_up_seconds(rehearse, name, pace) for pace in (0, _SECONDS_PER_MINUTE))
        yield ratio(f"{name}: waiting in `up`, against the critical path", slow - instant, _CRITICAL_PATH, 1.10)
        yield ratio(f"{name}: waiting in `up`, against one step at a time", slow - instant, _ONE_AT_A_TIME, None)


def _up_seconds(rehearse: Rehearse, name: str, seconds_per_minute: int) -> float:
    run = rehearse(name, {"secondsPerMinute": seconds_per_minute})
    run.preview()  # makes the stack and warms the caches
    return timed(run.up)

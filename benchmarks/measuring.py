"""What every benchmark returns, and how commands are timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.support.rehearsal import Rehearsal

Rehearse = Callable[..., Rehearsal]
TARGETS = ("rosa", "oke")


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    unit: str
    limit: float | None  # None when it is only reported
    basis: str

    @property
    def missed(self) -> bool:
        return self.limit is not None and self.value > self.limit

    def __str__(self) -> str:
        target = "" if self.limit is None else f"≤ {self.limit:g}{self.unit}{' MISSED' if self.missed else ''}"
        return f"| {self.measure} | {round(self.value, 2):g}{self.unit} | {target} | {self.basis} |"


def ratio(measure: str, seconds: float, against: float, limit: float | None) -> Figure:
    return Figure(measure, seconds / against, "×", limit, f"{seconds:.2f} s against {against:.2f} s")


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def medians(*actions: Callable[[], object], rounds: int) -> list[float]:
    """The actions take turns, so that a change in the machine's load falls on all. The first round is a warm-up."""
    times = [[timed(action) for action in actions] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]
